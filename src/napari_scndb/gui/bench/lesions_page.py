"""Putting lesions into the open scan, and what the run on screen makes of them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QDoubleSpinBox, QMessageBox, QSpinBox, QWidget

from napari_scndb.data.lesion_scores import LesionScore, score_lesions
from napari_scndb.data.lesions import insert_lesions, lesion_unit, scatter_lesions
from napari_scndb.data.replica import why_no_replicas
from napari_scndb.errors import InputError
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.tools import Tools
from napari_scndb.gui.common.widgets import Message, button, column, form, row
from napari_scndb.gui.workspace import Workspace
from napari_scndb.physics.lesion import MAX_CONTRAST, Lesion
from napari_scndb.pipeline.replicas import Replicas
from napari_scndb.pipeline.run import Run

_MOST_LISTED = 10
_INTRODUCTION = (
    "A lesion is inserted before undersampling. Place one or scatter some, and this page tells "
    "how much of their contrast the run on screen keeps."
)


class LesionsPage(QWidget):
    volume_made = Signal(object)

    def __init__(self, workspace: Workspace, tools: Tools) -> None:
        super().__init__()
        self.workspace, self.panes = workspace, workspace.panes
        self.tools, self.job = tools, Job(self, in_turn=True)
        self.diameter = QDoubleSpinBox(decimals=1, minimum=0.1, maximum=99, value=Lesion.diameter)
        self.contrast = QSpinBox(minimum=-100, maximum=100 * MAX_CONTRAST, singleStep=10)
        self.contrast.setValue(round(100 * Lesion.contrast))
        self.contrast.setSuffix(" % brighter")
        self.contrast.setToolTip("A negative value makes it darker")
        self.place_button = button("Place", self._arm, "Then click in any pane")
        self.scatter_button = button(
            "Scatter", self._scatter, "Up to eight in this slice, bright and dark in turn"
        )
        self.undo_button = button("Undo", lambda: self._use(self._lesions[:-1]), "Remove the last")
        self.clear_button = button("Clear", lambda: self._use([]), "Back to the scan as it was")
        self.findings = Message()
        self._buttons = (
            self.place_button,
            self.scatter_button,
            self.undo_button,
            self.clear_button,
        )
        for widget in self._buttons:
            widget.setMinimumWidth(60)
        fields = form({"Diameter": self.diameter, "Contrast": self.contrast})
        self.setLayout(column(fields, row(*self._buttons), self.findings, None))

        self._scored: tuple[Run, int] | None = None
        self._pause = QTimer(self, singleShot=True, interval=100)
        self._pause.timeout.connect(self._catch_up)
        for signal in (workspace.progressed, self.panes.arranged):
            signal.connect(self._pause.start)
        workspace.run_changed.connect(self._forget)
        self.panes.index_changed.connect(self._slice_changed)
        self._forget()

    def layout_panes(self) -> dict[str, Pane]:
        """Lesions are numbered in the reference."""
        panes = self.workspace.usual_panes()
        numbers = [self._above(one.row, one.column, str(n)) for n, one in self._here().items()]
        if "reference" in panes:
            panes["reference"] = replace(panes["reference"], captions=numbers)
        return panes

    @property
    def _lesions(self) -> list[Lesion]:
        return list(self.workspace.volume.lesions) if self.workspace.volume else []

    def _here(self) -> dict[int, Lesion]:
        numbered = enumerate(self._lesions, 1)
        return {number: one for number, one in numbered if one.slice == self.panes.index}

    def _above(self, row: int, column: int, text: str) -> tuple[float, float, str]:
        y, x = self.panes.view.to_screen(np.array([(row, column)]), self.panes.shape[1:])[0]
        return y - 4, x, text

    def _arm(self) -> None:
        is_placed = False

        def place(ends: NDArray) -> None:
            nonlocal is_placed
            if not is_placed:  # the pointer may move before its button is let go
                is_placed, (row, column) = True, ends[0]
                index = self.panes.index
                add = partial(self._add, lambda: [Lesion(index, row, column, *self._kind())])
                QTimer.singleShot(0, add)

        self.tools.arm(place, "Click in any pane to place the lesion.")

    def _scatter(self) -> None:
        def scattered() -> list[Lesion]:
            assert self.workspace.volume
            (diameter, contrast), scan = self._kind(), self.workspace.scan
            lesions = scatter_lesions(
                self.workspace.volume,
                [diameter],
                [contrast, max(-contrast, -1)],
                slices=[self.panes.index],
                phase_axis=scan.phase_axis if scan else None,
                beside=self._lesions,
            )
            if not lesions:
                raise InputError("this slice has no room for another lesion of that size")
            return lesions

        self._add(scattered)

    def _kind(self) -> tuple[float, float]:
        return self.diameter.value(), self.contrast.value() / 100

    def _add(self, make: Callable[[], list[Lesion]]) -> None:
        try:
            self._use([*self._lesions, *make()])
        except InputError as error:
            self.workspace.failed.emit(str(error))

    def _use(self, lesions: list[Lesion]) -> None:
        assert self.workspace.volume
        volume = insert_lesions(self.workspace.volume, lesions)
        if self.workspace.runs:
            question = "The kept runs are of the scan as it is now. Close them?"
            if QMessageBox.question(self, "Lesions", question) != QMessageBox.StandardButton.Yes:
                return
        self.volume_made.emit(volume)

    def _forget(self) -> None:
        self.job.abandon()
        volume, self._scored = self.workspace.volume, None
        can_insert = self.workspace.is_simulating
        for widget, needs_lesions in zip(self._buttons, (False, False, True, True), strict=True):
            widget.setEnabled(bool(self._lesions) if needs_lesions else can_insert)
        self.diameter.setSuffix(f" {lesion_unit(volume)}" if volume else "")
        if self._lesions:
            slices = ", ".join(str(index + 1) for index in sorted({o.slice for o in self._lesions}))
            self.findings.show_text(
                f"{len(self._lesions)} inserted; slices with lesions: {slices}."
            )
        else:
            self.findings.show_text(
                _INTRODUCTION if can_insert else "Lesions need the choice “Simulate a faster scan”."
            )

    def _slice_changed(self) -> None:
        self._forget()
        if self._lesions and self.isVisible():
            self.workspace.rearrange()

    def _catch_up(self) -> None:
        run, index = self.workspace.run, self.panes.index
        is_ready = run and run.result.finished[index] and self._here() and self.isVisible()
        if run and is_ready and self._scored != (run, index):
            self._scored = run, index
            self.job.start(_scores(run, index), self._show, self.workspace.report)

    def _show(self, scores: list[LesionScore] | None) -> None:
        result = self.workspace.result
        if not (scores and result):
            return
        lines = [f"Contrast that {result.method} keeps (and zero-filled), and d' (a full scan's):"]
        for number, score in list(zip(self._here(), scores, strict=True))[:_MOST_LISTED]:
            lesion = f"{score.lesion.diameter:g} {lesion_unit(result.volume)}"
            ours, full = score.detectability, score.full_scan_detectability
            seen = "" if ours is None or full is None else f"d' {ours:.1f} ({full:.1f}), "
            lines.append(
                f"{number}. {lesion}, {score.lesion.contrast:+.0%}: {score.kept:.0%} "
                f"({score.zero_filled_kept:.0%}), {seen}ghost {score.ghost:.0%}"
            )
        if len(scores) > _MOST_LISTED:
            lines.append(f"and {len(scores) - _MOST_LISTED} more")
        self.findings.show_text(
            "\n".join([*lines, "These few prove no rate safe; a sweep pools many."])
        )


def _scores(run: Run, index: int) -> Iterator[list[LesionScore] | None]:
    clean, spare = (run.again(with_lesions=False) for _ in range(2))
    if not (clean and spare):
        return
    for _ in clean.restore(index):
        yield None
    noise = None
    if not why_no_replicas(clean.scan):
        noise = yield from Replicas(spare, index).sample(clean.result.image[index])
    yield score_lesions(run.result, clean.result, index, noise)
