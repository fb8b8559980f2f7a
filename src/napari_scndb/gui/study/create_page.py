"""The form of a new study."""

from pathlib import Path
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLineEdit, QWidget

from napari_scndb.gui.common.widgets import column, form, narrow, scrolling, text_label
from napari_scndb.gui.study.fields import OptionalNumber, PathField, RowList, ask_file, ask_folder
from napari_scndb.gui.study.rows import ConditionRow, QuestionRow, SteadyBox
from napari_scndb.gui.study.task_bar import Reporter, TaskBar, Work
from napari_scndb.physics.masks import MAX_SEED
from napari_scndb.pipeline.grid import numbers
from napari_scndb.study.blinded import Study, key_beside
from napari_scndb.study.case_list import MAX_CASES, read_cases
from napari_scndb.study.conditions import parse_conditions
from napari_scndb.study.create import MAX_WASHOUT_DAYS, Design, create_study
from napari_scndb.study.lesions import MAX_LESIONS_PER_CASE, LesionPlan
from napari_scndb.study.margins import Margins
from napari_scndb.study.unfinished import remember

_TASKS = {"Score one image at a time": "score", "Choose the better of two": "ab"}


def _heading(text: str) -> QWidget:
    label = text_label("font-weight: bold; margin-top: 6px")
    label.setText(text)
    return label


class CreatePage(QWidget):
    created = Signal(object)
    """The new study's folder."""

    def __init__(self) -> None:
        super().__init__()
        askers = {
            "Folder…": lambda: ask_folder(
                self, "A folder with a file or a subfolder for each case"
            ),
            "List…": lambda: ask_file(self, "A list of cases", "*.csv *.tsv"),
        }
        self.cases = PathField("scans", askers)
        self.folder = PathField("a new folder", {"Choose…": self._ask_new_folder})
        self.task = narrow(SteadyBox())
        self.task.addItems(list(_TASKS))
        self.conditions = RowList("Add a condition", ConditionRow)
        self.questions = RowList("Add a question", self._new_question)
        self.slices = OptionalNumber("all", 0, 999, tip="At most so many per case, evenly spread")
        tip = "With a washout, a case appears once in each sitting"
        self.washout = OptionalNumber("one sitting", -1, MAX_WASHOUT_DAYS, suffix=" days", tip=tip)
        tip = "Trials that come a second time, for intra-reader agreement"
        self.repeats = OptionalNumber("none", 0, MAX_CASES, suffix=" trials", tip=tip)
        self.seed = OptionalNumber("0", 0, MAX_SEED, tip="Sets the masks and the inserted lesions")
        self.marks = QCheckBox("Readers mark lesions")
        self.confidence = QCheckBox("with a confidence for each mark", checked=True)
        askers = {"Folder…": lambda: ask_folder(self, "A folder with a mask for each case")}
        self.masks = PathField("none", askers)
        self.inserted = OptionalNumber("none", 0, MAX_LESIONS_PER_CASE, suffix=" at most per case")
        self.sizes = QLineEdit(placeholderText="4", toolTip="Diameters, such as 3, 6")
        self.contrasts = QLineEdit(placeholderText="0.5, -0.5", toolTip="Fractions of the signal")
        self.margin = OptionalNumber("no test", 0, 8, 0.05, " points")
        tip = "For yes/no questions and the lesions found; 0.10 is 10 percentage points"
        self.proportion_margin = OptionalNumber("no test", 0, 0.99, 0.01, tip=tip)
        self.bar = TaskBar("Create", "%v of %m cases", self._prepare)
        self._lesion_fields, self._made = QWidget(), Path()
        self._lay_out()
        for entry in ("Reference", "Zero-filled", "SC-NDB"):
            self.conditions.add().choose(entry)
        self.questions.add()
        self.task.currentTextChanged.connect(self._show_task)
        self.marks.toggled.connect(self._show_task)
        self.bar.succeeded.connect(lambda: self.created.emit(self._made))
        self._show_task()

    @property
    def _task(self) -> str:
        return _TASKS[self.task.currentText()]

    @property
    def _asks_for_marks(self) -> bool:
        return self.marks.isChecked() and self._task == "score"

    def _lay_out(self) -> None:
        lesions = {"Own masks": self.masks, "Insert": self.inserted}
        lesions |= {"Size, mm": self.sizes, "Contrast": self.contrasts}
        self._lesion_fields.setLayout(column(self.confidence, form(lesions, 80)))
        design = {"Slices": self.slices, "Washout": self.washout, "Repeat": self.repeats}
        fields = QWidget()
        fields.setLayout(
            column(
                form({"Cases": self.cases, "Save as": self.folder, "Task": self.task}, 50),
                _heading("Conditions"),
                self.conditions,
                _heading("Questions"),
                self.questions,
                self.marks,
                self._lesion_fields,
                _heading("Design"),
                form({**design, "Seed": self.seed}, 80),
                _heading("Non-inferiority to the first condition"),
                form({"Scores": self.margin, "Proportions": self.proportion_margin}, 80),
                None,
            )
        )
        self.setLayout(column(scrolling(fields), self.bar))

    def _new_question(self) -> QuestionRow:
        new = QuestionRow()
        new.show_task(self._task)
        return new

    def _show_task(self) -> None:
        for question in self.questions.rows:
            question.show_task(self._task)
        self.marks.setVisible(self._task == "score")
        self._lesion_fields.setVisible(self._asks_for_marks)

    def _ask_new_folder(self) -> str:
        options = QFileDialog.Option.DontConfirmOverwrite  # nothing is ever replaced
        return QFileDialog.getSaveFileName(
            self, "Name the study's folder", "study", options=options
        )[0]

    def _lesion_plan(self) -> LesionPlan:
        return LesionPlan(
            int(self.inserted.value()),
            numbers(self.sizes.text(), "the lesions' size") or LesionPlan.diameters,
            numbers(self.contrasts.text(), "the lesions' contrast") or LesionPlan.contrasts,
        )

    def _prepare(self) -> Work:
        source = self.cases.required("the cases")
        self._made = folder = self.folder.required("a new folder for the study")
        asked, masks = [row.condition() for row in self.conditions.rows], None
        margins = self.margin.number, self.proportion_margin.number
        settings: dict[str, Any] = {
            "task": self._task,
            "questions": [row.question(self._task) for row in self.questions.rows],
            "most_slices": int(self.slices.value()) or None,
            "seed": int(self.seed.value()),
            "washout": self.washout.number,
            "n_repeats": int(self.repeats.value()),
        }
        if self._asks_for_marks:
            masks = self.masks.path
            settings |= {"asks_for_marks": True, "lesions": self._lesion_plan()}
            settings["asks_for_confidence"] = self.confidence.isChecked()

        def work(reporter: Reporter) -> str:
            cases, key = read_cases(source, reporter.notes.append, masks), key_beside(folder)
            conditions, reporter.total = parse_conditions(asked, None), len(cases)
            create_study(
                cases,
                Design(conditions, margins=Margins.given(conditions[0].name, *margins), **settings),
                folder,
                key,
                case_list=source if source.is_file() else None,
                on_case=reporter.advance,
                on_note=reporter.notes.append,
                on_step=reporter.check,
            )
            remember(study := Study(folder))
            return (
                f"Created {study.n_trials} trials for each reader. Give readers the folder "
                f"{folder.name}. Keep {key.name}, beside it, from them: it unblinds the study."
            )

        return work
