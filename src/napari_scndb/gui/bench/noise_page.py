"""The SNR and the g-factor of the run on screen, whatever its method, by pseudo-replicas."""

from collections.abc import Iterator

import numpy as np
from qtpy.QtWidgets import QSpinBox, QWidget

from napari_scndb.data.replica import why_no_replicas
from napari_scndb.display.acquisition import AMPLIFICATION_LIMITS
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.run_panes import pane_name, stamp_of
from napari_scndb.gui.common.widgets import (
    Message,
    as_sentence,
    button,
    column,
    form,
    row,
    text_label,
)
from napari_scndb.gui.workspace import Workspace
from napari_scndb.pipeline.replicas import DEFAULT_REPLICAS, MAX_REPLICAS, NoiseMaps

_ABOUT = (
    "Measure restores this slice again and again, with fresh noise like the scan's own. The SNR is "
    "the result over its noise. The g-factor is that noise over a full scan's, divided by the root "
    "of the true rate. A method that smooths has less noise, and need not be nearer the truth."
)


class NoisePage(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace, self.panes, self.job = workspace, workspace.panes, Job(self, in_turn=True)
        self.maps: NoiseMaps | None = None
        self.replicas = QSpinBox(minimum=2, maximum=MAX_REPLICAS, value=DEFAULT_REPLICAS)
        self.start_button = button("Measure", self._start_or_cancel)
        self.findings, about = Message(), text_label("color: #9aa0a6")
        about.setText(_ABOUT)
        fields = form({"Replicas": row(self.replicas, self.start_button)})
        self.setLayout(column(fields, self.findings, about, None))
        workspace.run_changed.connect(self._forget)
        for signal in (workspace.progressed, self.panes.index_changed):
            signal.connect(self._show)
        self._show()

    def layout_panes(self) -> dict[str, Pane] | None:
        if not (maps := self.maps):
            return None
        usual, result, snr = self.workspace.usual_panes(), maps.result, maps.snr
        panes = {role: pane for role, pane in usual.items() if role in ("reference", "result")}
        known = snr[np.isfinite(snr)]
        highest = float(np.percentile(known, 99)) if known.size else 1.0
        for role, title, pixels, limits in (
            ("snr", "SNR", snr, (0.0, highest or 1.0)),
            ("g_factor", "g-factor", maps.g_factor.copy(), AMPLIFICATION_LIMITS),
        ):
            name = pane_name(title, result.volume)
            panes[role] = Pane(name, pixels, limits, "viridis", stamp_of(result))
        return panes

    def _forget(self) -> None:
        self.job.abandon()
        self.maps = None
        self._show()

    def _start_or_cancel(self) -> None:
        run, index, count = self.workspace.run, self.panes.index, self.replicas.value()
        if self.job.is_running or not run:
            self.job.cancel()
            return
        if not (again := run.again()):
            self.workspace.failed.emit("This run cannot be made again, so it has no replicas.")
            return
        maps = self.maps or NoiseMaps(run.result)

        def work() -> Iterator[int | NoiseMaps | None]:
            yield from maps.measure(again, index, count)
            yield maps

        def advanced(news: int | NoiseMaps | None) -> None:
            if isinstance(news, NoiseMaps):
                self.maps = news
                self.workspace.rearrange()
            elif news:
                self.findings.show_text(f"Slice {index + 1}: replica {news} of {count}")

        self.job.start(work(), advanced, self._ended)
        self._show()

    def _ended(self, failure: str | None) -> None:
        self._show()
        self.workspace.report(failure)

    def _show(self) -> None:
        run, index, is_running = self.workspace.run, self.panes.index, self.job.is_running
        reason = why_no_replicas(run.scan) if run else None
        is_ready = bool(run and not reason and run.result.finished[index:][:1].any())
        self.start_button.setText("Cancel" if is_running else "Measure")
        self.start_button.setEnabled(is_running or is_ready)
        if is_running:
            return
        text = reason or ""
        if self.maps and np.isfinite(self.maps.noise[index]).any():
            text = f"slice {index + 1}: {self.maps.in_brief(index)}"
        self.findings.show_text(as_sentence(text) if text else "")
