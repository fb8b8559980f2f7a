"""Rulers and ROIs: drawn in any pane, shown in all, and saved with the review."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from numpy.typing import NDArray
from qtpy.QtWidgets import QComboBox, QWidget

from napari_scndb.data.result import Result
from napari_scndb.display.measures import ROLES, Measure, Shape
from napari_scndb.errors import InputError, describe
from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.tools import Tools
from napari_scndb.gui.common.widgets import button, column, fill_box, narrow, row
from napari_scndb.review.measurements import measures_of, remove_measure, save_measure

_KEYS: dict[Shape, str] = {"ruler": "D", "rectangle": "R", "ellipse": "O"}
_ROLE_TIP = (
    "SNR and CNR divide by the standard deviation of the slice's noise ROI, if it has one. "
    "CNR compares with its background ROI, or else with its first."
)


class Measuring(QWidget):
    """``reader`` gives the name under which they are kept."""

    def __init__(self, tools: Tools, reader: Callable[[], str]) -> None:
        super().__init__()
        self.tools, self.workspace, self.panes = tools, tools.workspace, tools.panes
        self.job, self._reader = Job(self), reader
        self._is_loaded = False
        self._draft: Measure | None = None
        self._draw = {shape: partial(self._drawn, shape) for shape in _KEYS}
        self.list = narrow(QComboBox(placeholderText="none"))
        self.list.activated.connect(lambda place: self.panes.go_to(self.all[place].slice))
        self.list.currentIndexChanged.connect(self._show_choice)
        self.role = narrow(QComboBox(toolTip=_ROLE_TIP))
        self.role.addItems(ROLES)
        self.role.textActivated.connect(self._set_role)
        self.remove_button = button("Remove", self.remove, "Delete")
        starts = [button(f"{s.title()} ({k})", partial(self.begin, s)) for s, k in _KEYS.items()]
        chooser = row(self.list, self.role, self.remove_button)
        chooser.setStretch(0, 1)
        self.setLayout(column(row(*starts), chooser))
        self.keys = {key: partial(self.begin, shape) for shape, key in _KEYS.items()}
        self.keys |= dict.fromkeys(("Del", "Backspace"), partial(self.remove))
        tools.with_shift = self._draw["rectangle"]
        tools.drag_ended.connect(self._drag_ended)
        self.workspace.opened.connect(self.reload)
        self.workspace.run_changed.connect(self._load)
        self.workspace.marks_changed.connect(self._show)
        self.panes.index_changed.connect(self._show)
        self._show_choice()

    @property
    def all(self) -> tuple[Measure, ...]:
        return self.panes.annotations.measures

    @property
    def chosen(self) -> Measure | None:
        """Always on the slice on screen."""
        place = self.list.currentIndex()
        return self.all[place] if 0 <= place < len(self.all) else None

    def begin(self, shape: Shape) -> None:
        """The next drag draws one. Asking twice takes that back."""
        draw = self._draw[shape]
        hint = f"Drag in any pane to draw the {shape}."
        self.tools.arm(None if self.tools.armed is draw else draw, hint)

    def add(self, measure: Measure) -> None:
        """Or replace the one with its number. What cannot be saved still shows, with a warning."""
        self._show_too(measure)
        self._write(save_measure, measure, f"Saved {measure.shape} {measure.number}.")

    def remove(self) -> None:
        if measure := self.chosen:
            self.workspace.set_measures(other for other in self.all if other is not measure)
            self._write(remove_measure, measure, f"Removed {measure.shape} {measure.number}.")

    def reload(self) -> None:
        """For another scan or another reader."""
        self.job.abandon()
        self._is_loaded = False
        self.workspace.set_measures(())
        self._load()

    def _load(self) -> None:
        """In the background, since it takes the scan's checksum."""

        def read(result: Result, reader: str) -> Iterator[list[Measure]]:
            yield measures_of(result).get(reader, [])

        if self.workspace.result and not self._is_loaded:
            self._is_loaded, work = True, read(self.workspace.result, self._reader())
            self.job.start(work, self.workspace.set_measures, self.workspace.report)

    def _drawn(self, shape: Shape, ends: NDArray) -> None:
        if self.job.is_running:
            self.workspace.failed.emit("The saved measurements are still being read; draw again.")
            return
        number = max((measure.number for measure in self.all), default=0) + 1
        (top, left), (bottom, right) = ends.tolist()
        new = Measure(number, shape, self.panes.index, ((top, left), (bottom, right)))
        self._draft = replace(self._draft, ends=new.ends) if self._draft else new
        self._show_too(self._draft)

    def _drag_ended(self) -> None:
        draft, self._draft = self._draft, None
        if draft and draft.ends[0] != draft.ends[1]:
            self.add(draft)
        elif draft:
            self.workspace.set_measures(other for other in self.all if other is not draft)

    def _set_role(self, role: str) -> None:
        if self.chosen:
            self.add(replace(self.chosen, role=role))

    def _write(
        self, write: Callable[[Result, str, Measure], None], measure: Measure, done: str
    ) -> None:
        try:
            if self.workspace.result is None:
                raise InputError("there is no reconstruction to keep it with")
            write(self.workspace.result, self._reader(), measure)
        except (InputError, OSError) as error:
            self.workspace.failed.emit(f"Not saved: {describe(error)}")
        else:
            self.workspace.said.emit(done)

    def _show_too(self, measure: Measure) -> None:
        self.workspace.set_measures([*(m for m in self.all if m.number != measure.number), measure])
        self.list.setCurrentIndex(self.all.index(measure))

    def _show(self) -> None:
        here, place = self.panes.measures_here, self.list.currentIndex()
        names = [f"{m.number}: {m.shape}, slice {m.slice + 1}" for m in self.all]
        if self.chosen not in here:
            place = self.all.index(here[-1]) if here else -1
        self.list.setPlaceholderText("none here" if names else "none")
        fill_box(self.list, names, place)
        self._show_choice()

    def _show_choice(self) -> None:
        measure = self.chosen
        self.remove_button.setEnabled(bool(measure))
        self.role.setEnabled(bool(measure and measure.is_roi))
        self.role.setCurrentText(measure.role if measure else ROLES[0])
