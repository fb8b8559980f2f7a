"""Takes the guides' screenshots of today's product, in one napari window the size of the screen.

xvfb-run -a -s "-screen 0 1366x768x24" python docs/screenshots.py [SCENE ...] [-o FOLDER]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari import settings
from qtpy.QtWidgets import QApplication

from napari_scndb import Lesion, Mask, acquire, insert_lesions, open_sample
from napari_scndb.display.measures import Measure
from napari_scndb.display.view import View
from napari_scndb.gui.bench import sweep_page
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.layers import layer_settings
from napari_scndb.gui.launch import dock_study, fill_screen
from napari_scndb.gui.subbands.tab import OVERLAY
from napari_scndb.io import RAW_SAMPLE_PATH, SAMPLE_PATH
from napari_scndb.methods.packaged import PACKAGED
from napari_scndb.review.journal import read_json
from napari_scndb.study.blinded import Study, key_beside

_QUIET_SECONDS = 0.6
_GREEN = {1: "green", None: "transparent"}
_EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
# Where the sample's larger tumour lies in its middle slice.
_TUMOUR = (slice(84, 118), slice(184, 212))


class Stage:
    def __init__(self, output: Path, scratch: Path) -> None:
        self.output, self.scratch = output, scratch
        self.viewer = napari.Viewer()
        self.window = self.viewer.window._qt_window
        self.window.setGeometry(self.window.screen().availableGeometry())
        self.panel: Any = None

    def dock(self, fills_screen: bool = True) -> Any:
        """A fresh panel, in place of any earlier one."""
        self.clear()
        _, self.panel = self.viewer.window.add_plugin_dock_widget("napari-scndb", "Reconstruct")
        if fills_screen:
            fill_screen(self.viewer, self.panel)
        return self.panel

    def sample(self) -> Any:
        """A fresh panel that shows the sample."""
        self.dock().source.sample_button.click()
        self.wait_idle()
        return self.panel

    def clear(self) -> None:
        if self.panel:
            self.viewer.window.remove_dock_widget(self.panel.parent())
        self.panel = None
        self.viewer.layers.clear()

    def wait_idle(self) -> None:
        quiet_since = time.monotonic()
        while time.monotonic() - quiet_since < _QUIET_SECONDS:
            time.sleep(0.02)
            QApplication.processEvents()
            if any(job.is_running for job in self.window.findChildren(Job)):
                quiet_since = time.monotonic()

    def point_at(self, role: str, pixel: tuple[int, int]) -> None:
        """As if the pointer were over this pixel of the volume."""
        panes, cursor = self.panel.panes, self.viewer.cursor
        shown = panes.view.to_screen(np.array([pixel]), panes.shape[1:])[0]
        cursor.viewbox = next(place for place, other in panes.places().items() if other == role)
        cursor.position = panes.layers[role].data_to_world((panes.index, *shown))

    def shoot(self, name: str) -> None:
        self.wait_idle()
        self.window.grab().save(str(self.output / f"{name}.png"))


def guest(stage: Stage) -> None:
    """First, while napari's own docks are still on show."""
    panel, sample = stage.dock(fills_screen=False), open_sample()
    view, placing = View.of(sample.geometry), layer_settings(sample)
    labels = np.zeros(sample.shape, np.uint8)
    tumour = (len(labels) // 2, *_TUMOUR)
    labels[tumour] = sample.image[tumour] > np.percentile(sample.image[tumour], 65)
    image = stage.viewer.add_image(view(sample.image), name="My scan", **placing)
    stage.viewer.add_labels(view(labels), name="My labels", colormap=_GREEN, **placing)
    stage.viewer.add_points([(12, 112, 200)], name="My points", face_color="red", **placing)
    panel.source.open_layer(image)
    stage.shoot("guest")


def viewer(stage: Stage) -> None:
    panel = stage.sample()
    panel.all_button.click()
    stage.shoot("viewer")
    panel.show_tab(panel.compare)
    index, measuring = panel.panes.index, panel.review.measuring
    measuring.add(Measure(1, "ellipse", index, ((150, 75), (175, 100))))
    measuring.add(Measure(2, "rectangle", index, ((92, 192), (108, 206))))
    measuring.add(Measure(3, "ruler", index, ((72, 100), (72, 152))))
    stage.shoot("compare")
    while measuring.chosen:  # or they would come back with the sample in later scenes
        measuring.remove()
    panel.workspace.show_error("signed")
    panel.show_tab(panel.review)
    stage.point_at("result", (141, 196))
    panel.review.mark()
    panel.review.score(3)
    panel.review.flag("lost structure")
    stage.shoot("review")


def bound(stage: Stage) -> None:
    panel, sample = stage.dock(), open_sample()
    scan = acquire(sample, Mask("regular", 3))
    image = np.stack([scan.zero_filled(index) for index in range(len(scan))])
    panel.source.offer([replace(sample, name="aliased.nii.gz", load=image.view)], [])
    stage.shoot("bound")


def restore(stage: Stage) -> None:
    """The radiologist's tutorial."""
    panel, folder = stage.dock(), stage.scratch / "tutorial"
    subprocess.run([sys.executable, _EXAMPLES / "restore_dicom.py", folder], check=True)
    panel.open(folder / "exam")
    stage.wait_idle()
    panel.source.picker.setCurrentIndex(0)
    panel.source.picker.activated.emit(0)
    stage.wait_idle()
    panel.source.purpose.restore_button.click()
    stage.shoot("restore")
    panel.source.open_reference([])
    stage.wait_idle()
    panel.all_button.click()
    panel.show_tab(panel.compare)
    stage.wait_idle()
    panel.review.outlines.jump()
    stage.shoot("tutorial-check")


def steps(stage: Stage) -> None:
    panel = stage.sample()
    panel.show_tab(panel.steps)
    panel.run_tab.method_form.checkpoint.value = PACKAGED["paper"]
    stage.wait_idle()
    panel.playback.go_to(19)
    stage.shoot("bridge")


def subbands(stage: Stage) -> None:
    panel = stage.sample()
    panel.show_tab(panel.subbands)
    stage.shoot("subbands")
    panel.subbands.view.value = OVERLAY
    stage.shoot("subbands-overlay")


def bench(stage: Stage) -> None:
    panel = stage.dock()
    pages, sweep = panel.bench.pages, panel.bench.sweep
    panel.open(RAW_SAMPLE_PATH)
    stage.wait_idle()
    panel.run_tab.mask_form.kind.value = "regular"
    panel.show_tab(panel.bench)
    pages.setCurrentWidget(panel.bench.acquisition)
    stage.shoot("bench-acquisition")
    pages.setCurrentWidget(sweep)
    sweep.start_button.click()
    stage.wait_idle()
    at_four = [row["id"] for row in sweep.rows if row["acceleration"] == 4]
    for key in reversed(at_four):
        sweep.plot.picked.emit(key)
    stage.shoot("bench-sweep")
    if shutil.which("bart"):
        panel.run_tab.method_form.method.value = "bart"
        panel.keep_button.click()
    pages.setCurrentWidget(panel.bench.runs)
    panel.workspace.set_measures([Measure(1, "rectangle", 0, ((130, 62), (169, 101)))])
    stage.shoot("bench-runs")


def lesions_and_noise(stage: Stage) -> None:
    panel = stage.dock()
    pages, masks = panel.bench.pages, panel.run_tab.mask_form
    panel.open(RAW_SAMPLE_PATH)
    stage.wait_idle()
    masks.acceleration.value = 6
    panel.show_tab(panel.compare)
    stage.wait_idle()
    panel.review.outlines.jump()
    stage.shoot("outlines")
    scan, masks.kind.value, masks.acceleration.value = panel.workspace.volume, "regular", 4
    panel.show_tab(panel.bench)
    pages.setCurrentWidget(panel.bench.lesions)
    lesions = [Lesion(0, 150, 80), Lesion(0, 95, 135, contrast=-0.5)]
    panel.source.substitute(insert_lesions(scan, lesions))
    stage.shoot("bench-lesions")
    panel.run_tab.method_form.method.value, masks.acceleration.value = "sense", 3
    panel.source.substitute(scan)
    pages.setCurrentWidget(panel.bench.noise)
    stage.wait_idle()
    panel.bench.noise.start_button.click()
    stage.shoot("bench-noise")


def study(stage: Stage) -> None:
    """Last, because the reader's panel stays."""
    cases, folder = stage.scratch / "cases", stage.scratch / "study"
    cases.mkdir()
    for name in "ab":
        shutil.copy(SAMPLE_PATH, cases / f"{name}.nii.gz")
    stage.clear()
    _, stage.panel = stage.viewer.window.add_plugin_dock_widget("napari-scndb", "Studies")
    form = stage.panel.create_page
    form.questions.rows[0].text.setText("Overall quality?")
    second = form.questions.add()
    second.text.setText("Diagnostic?")
    second.scale.setCurrentText("no, yes")
    form.slices.setValue(3)
    form.margin.setValue(0.5)
    stage.wait_idle()
    stage.panel.grab().save(str(stage.output / "study-create.png"))
    form.cases.line.setText(str(cases))
    form.folder.line.setText(str(folder))
    form.marks.setChecked(True)
    form.inserted.setValue(1)
    form.sizes.setText("6")
    form.bar.start_button.click()
    stage.wait_idle()
    stage.clear()
    panel = stage.panel = dock_study(stage.viewer, Study(folder), "reader 1")
    case = next(case for case in read_json(key_beside(folder))["cases"] if case["lesions"])
    image = next(name for name, made in case["images"].items() if made["condition"] == "SC-NDB")
    panel.show_trial([trial.images[0] for trial in panel.trials].index(image))
    (lesion,) = case["lesions"]
    panel.panes.go_to(lesion["slice"])
    stage.point_at("", (lesion["row"], lesion["column"]))
    panel.mark()
    panel.rate(3)
    stage.shoot("study")


SCENES: list[Callable[[Stage], None]] = [
    guest,
    viewer,
    bound,
    restore,
    steps,
    subbands,
    bench,
    lesions_and_noise,
    study,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", help=", ".join(scene.__name__ for scene in SCENES))
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent / "images")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenes) - {scene.__name__ for scene in SCENES}:
        parser.error(f"there is no scene {unknown.pop()}")
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        # Neither the user's reviews and sweeps nor their napari settings are read or changed.
        os.environ["SCNDB_REVIEWS"] = str(Path(scratch, "reviews"))
        sweep_page.sweeps_folder = lambda: Path(scratch, "sweeps")
        settings.get_settings(Path(scratch, "napari.yaml"))
        stage = Stage(arguments.output, Path(scratch))
        for scene in SCENES:
            if scene.__name__ in arguments.scenes or not arguments.scenes:
                scene(stage)
        stage.viewer.close()


if __name__ == "__main__":
    main()
