"""The dock that lists unfinished reviews and studies. A click resumes one."""

from collections.abc import Iterator
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QListWidget, QListWidgetItem, QSizePolicy, QWidget

from napari_scndb.errors import InputError, describe
from napari_scndb.gui.common.docks import dock_of, share_place
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.widgets import StatusLine, column
from napari_scndb.gui.launch import open_reading
from napari_scndb.review.findings import Review
from napari_scndb.review.journal import moment_text
from napari_scndb.study.unfinished import Unfinished, unfinished


class UnfinishedList(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(minimumWidth=350)
        self.viewer, self.job = napari_viewer, Job(self)
        self.entries: list[Unfinished] = []
        self.list, self.status = QListWidget(wordWrap=True, spacing=4), StatusLine()
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.itemClicked.connect(self._resume)
        self.setLayout(column(self.status, self.list))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def showEvent(self, event: Any) -> None:
        share_place(self)
        self.refresh()

    def enterEvent(self, event: Any) -> None:
        self.refresh()  # the user may be back from another dock or window

    def refresh(self) -> None:
        def read() -> Iterator[list[Unfinished]]:
            yield unfinished()

        self.job.start(read(), self._show, self._ended)

    def _ended(self, failure: str | None) -> None:
        if failure:
            self.status.fail(failure)

    def _show(self, entries: list[Unfinished]) -> None:
        texts = [
            f"{e.title}\n{e.reader or 'No reader yet'}: {e.state}\n{moment_text(e.last_used)}"
            for e in entries
        ]
        self.entries = entries
        if texts != [self.list.item(place).text() for place in range(self.list.count())]:
            self.list.clear()
            self.list.addItems(texts)
        self.status.say("Click one to go on." if entries else "Nothing is unfinished.")

    def _resume(self, item: QListWidgetItem) -> None:
        entry = self.entries[self.list.row(item)]
        if isinstance(entry.work, Review):
            self._dock("Reconstruct").resume(entry.work, entry.reader)
        elif not entry.reader:
            studies = self._dock("Studies")
            studies.use(entry.work.folder)
            studies.setCurrentWidget(studies.read_page)
        else:
            try:
                open_reading(entry.work, entry.reader)
            except (InputError, OSError) as error:
                self.status.fail(describe(error))

    def _dock(self, name: str) -> Any:
        """The one that is open, or a new one. napari's menu and its API name them differently."""
        window = getattr(self.viewer, "__wrapped__", self.viewer).window
        titles = (f"{name} (SC-NDB)", f"{name} (napari-scndb)")
        widget = next((window.dock_widgets[t] for t in titles if t in window.dock_widgets), None)
        widget = widget or window.add_plugin_dock_widget("napari-scndb", name)[1]
        dock = dock_of(widget)
        dock.show()
        dock.raise_()
        return widget
