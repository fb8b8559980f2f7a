"""The viewer on the packaged sample: slice changes, responsiveness and memory. Linux only."""

import gc
import resource
import time
from pathlib import Path
from typing import Any

import napari
import numpy as np
from qtpy.QtWidgets import QApplication, QWidget

from napari_scndb import open_sample
from napari_scndb.display.measures import Measure
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.launch import fill_screen

_N_RUNS = 20


def wait_idle(panel: QWidget) -> list[float]:
    """Run the event loop until the panel is idle, and return how long each turn took."""
    turns: list[float] = []
    while any(job.is_running for job in panel.findChildren(Job)) or len(turns) < 10:
        started = time.perf_counter()
        QApplication.processEvents()
        turns.append(time.perf_counter() - started)
        time.sleep(0.01)
    return turns


def slice_change_seconds(viewer: Any) -> float:
    """The median CPU time from asking for a slice until it is drawn, and none of it is pending."""
    times = []
    for index in [*range(25)] * 2:
        started = time.process_time()
        viewer.dims.set_current_step(0, index)
        while any(np.isnan(layer.data[index][0, 0]) for layer in viewer.layers):
            QApplication.processEvents()
            time.sleep(0.001)
        QApplication.processEvents()
        times.append(time.process_time() - started)
    return float(np.median(times))


def bare_napari_seconds() -> float:
    viewer, filler = napari.Viewer(show=False), QWidget(minimumWidth=350)
    viewer.window.add_dock_widget(filler)
    fill_screen(viewer, filler)
    for _ in range(4):
        viewer.add_image(open_sample().image)
    viewer.canvas.grid.enabled = True
    viewer.reset_view()
    wait_idle(filler)
    seconds = slice_change_seconds(viewer)
    viewer.close()
    return seconds


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main() -> None:
    bare = bare_napari_seconds()
    viewer = napari.Viewer(show=False)
    _, panel = viewer.window.add_plugin_dock_widget("napari-scndb", "Reconstruct")
    fill_screen(viewer, panel)
    panel.source.offer([open_sample()], [])
    wait_idle(panel)
    panel.workspace.reconstruct()
    print(f"longest pause of the window during a run: {max(wait_idle(panel)):.2f} s")

    rois = (
        Measure(n + 1, "rectangle", n, ((80, 80), (159, 159))) for n in range(panel.panes.shape[0])
    )
    panel.workspace.set_measures(rois)
    seconds = {}
    for place in range(panel.tabs.count()):
        if panel.tabs.tabText(place) == "Steps":
            continue  # it samples each slice again, so its time is the network's
        panel.tabs.setCurrentIndex(place)
        wait_idle(panel)
        seconds[panel.tabs.tabText(place)] = slice_change_seconds(viewer)
    for tab, ours in seconds.items():
        ratios = f"{ours / bare:.2f} × bare napari's, {ours / seconds['Run']:.2f} × the Run tab's"
        print(f"slice change, {tab} tab: {1e3 * ours:.0f} ms, {ratios}")
    panel.show_tab(panel.run_tab)

    sizes = []
    for seed in range(1, _N_RUNS + 1):
        panel.source.offer([open_sample()], [])
        wait_idle(panel)
        panel.run_tab.mask_form.seed.value = seed
        panel.workspace.keep()
        wait_idle(panel)
        panel.compare.run_closed.emit()
        wait_idle(panel)
        sizes.append(resident_megabytes())
    listed = ", ".join(f"{sizes[run - 1]:.0f} MB after {run}" for run in (1, 5, 10, 15, _N_RUNS))
    print(f"memory as runs are opened and closed: {listed}")
    viewer.close()


if __name__ == "__main__":
    main()
