"""Many cases through the pipeline. A bad case is reported, and a rerun skips finished ones."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_scndb.data.metrics import SCORE_NAMES
from napari_scndb.data.options import MASK_SETTINGS, Options
from napari_scndb.data.record import Record, Settings
from napari_scndb.errors import InputError, describe
from napari_scndb.io import check_destination, open_volumes, save
from napari_scndb.io.atomic import locked, remove_drafts
from napari_scndb.io.folders import case_paths
from napari_scndb.io.tables import put_row, read_table
from napari_scndb.pipeline.cases import Case, case_name

TABLE_NAME = "metrics.csv"
SUFFIXES = {"h5": ".h5", "nifti": ".nii.gz", "dicom": ""}
_OTHER_FOLDERS = re.compile(r"(?<![^\s'\"(])(?:[A-Za-z]:)?[/\\](?:[^/\\:'\"]+[/\\])+")
_COLUMNS = (
    *("case", "status", *SCORE_NAMES, *(f"zero_filled_{name}" for name in SCORE_NAMES)),
    *("true_acceleration", "source", "mask", *MASK_SETTINGS, "simulation", "seed", "method"),
    *("parameters", "guide", "steps", "samples", "model", "device", "seconds", "message"),
    "cautions",
)


@dataclass(frozen=True)
class Outcome:
    """``status`` is ``done``, ``skipped`` or ``failed``. ``record`` describes the saved result."""

    path: Path
    output: Path
    status: str
    record: dict[str, Any] | None = None
    message: str = ""


class BatchRun:
    """Each child of ``folder`` is a case, written to ``output/<case>``."""

    def __init__(
        self,
        folder: Path,
        output: Path,
        file_format: str,
        overwrite: bool,
        on_note: Callable[[str], object],
    ) -> None:
        if file_format not in SUFFIXES:
            raise InputError(f"unknown format '{file_format}'; choose {', '.join(SUFFIXES)}")
        if not folder.is_dir():
            raise InputError(f"{folder}: --batch needs a folder of cases")
        if output.is_file() or output.resolve() == folder.resolve():
            raise InputError(f"{output}: the output of a batch must be a folder of its own")
        self.file_format, self.overwrite, self.on_note = file_format, overwrite, on_note
        self.table = output / TABLE_NAME
        self._table_is_foreign = _is_foreign(self.table)
        if self._table_is_foreign and not overwrite:
            raise InputError(f"{self.table} is no table of ours; move it or pass --overwrite")
        self._folders: dict[Path | None, str] = {output: "output", folder: ""}
        inside = output.resolve().is_relative_to
        paths = [path for path in case_paths(folder, on_note) if output.resolve() != path.resolve()]
        if holder := next((path for path in paths if inside(path.resolve())), None):
            raise InputError(f"{output} lies inside the case {holder.name}; choose another output")
        if not paths:
            raise InputError(f"{folder} holds no cases")
        names = _output_names(paths, SUFFIXES[file_format])
        self.outputs = {path: output / name for path, name in zip(paths, names, strict=True)}

    def run(self, like: Case, options: Options) -> Iterator[Outcome]:
        """Yield each case's outcome once it is in the table.

        Each is opened as ``like`` says, whose reference is a folder with the cases' names.
        """
        if self._table_is_foreign:
            self.table.unlink(missing_ok=True)
        self._folders[like.reference] = "reference"
        for path, output in self.outputs.items():
            case = replace(like, path=path, reference=like.reference and like.reference / path.name)
            try:
                outcome = self._run_case(case, output, options)
            except Exception as error:  # whatever one case does, the others go on
                with locked(output):
                    failed = Outcome(path, output, "failed", _saved_record(output), describe(error))
                    outcome = self._put(failed)
            yield outcome

    def _run_case(self, case: Case, output: Path, options: Options) -> Outcome:
        run = case.start(options, self.on_note)
        # Under the lock, so that a row describes the result beside it whatever other batches do.
        with locked(output):
            remove_drafts(output)
            result, overwrite = run.result, self.overwrite
            if stored := _saved_record(output):
                record = Record.from_stored(stored, output)
                if record.describes(result.settings, result.inputs):
                    # An early record does not tell whether the patient's tags have changed since.
                    if record.input_identity or self.file_format != "dicom":
                        return self._put(Outcome(case.path, output, "skipped", stored))
                    overwrite = True
                if not overwrite:
                    raise InputError(
                        f"{output.name} exists from other settings or data, and is kept; "
                        "--overwrite replaces it"
                    )
            check_destination(output, result.volume, result.input_files, overwrite)
            told = result.warnings
            for warning in run.complete().warnings:
                if warning not in told:
                    self.on_note(f"{result.volume.label}: {warning}")
            if output.exists():  # or a kill would leave the new result with the old one's row
                self._put(Outcome(case.path, output, "interrupted"))
            save(result, output, overwrite=overwrite)
            return self._put(Outcome(case.path, output, "done", result.summary()))

    def _put(self, outcome: Outcome) -> Outcome:
        record = outcome.record or {}
        metrics = record.get("metrics") or {}
        row = {
            **record,
            **(Settings(**record["settings"]).columns() if record else {}),
            **metrics.get("reconstruction", {}),
            **{f"zero_filled_{k}": v for k, v in metrics.get("zero_filled", {}).items()},
            "case": outcome.path.name,
            "status": outcome.status,
            "message": self._without_folders(outcome.message),
            "cautions": self._without_folders("; ".join(record.get("warnings", ()))),
        }
        put_row(self.table, _COLUMNS, row, key="case")
        return outcome

    def _without_folders(self, text: str) -> str:
        """Folders may be named after people."""
        spellings = {
            str(spelling): label
            for folder, label in self._folders.items()
            if folder and text
            for spelling in (folder, folder.absolute(), folder.resolve())
            if spelling.name
        }
        for spelling in sorted(spellings, key=len, reverse=True):
            inside = rf"(?<![\w./\\]){re.escape(spelling)}[/\\]"
            text = re.sub(inside, spellings[spelling] and f"{spellings[spelling]}/", text)
        return _OTHER_FOLDERS.sub("", text)


def _is_foreign(table: Path) -> bool:
    try:
        return table.exists() and not all(
            "case" in row for row in read_table(table, "zero_filled_psnr")
        )
    except InputError:
        return True


def _output_names(paths: list[Path], suffix: str) -> Iterator[str]:
    # Counted without case, as some file systems do. Clashing names keep their own suffix.
    uses = Counter(case_name(path).casefold() for path in paths)
    for path in paths:
        name = case_name(path) if uses[case_name(path).casefold()] == 1 else path.name
        # A DICOM folder must not be named like a file of another format.
        yield name + suffix if suffix or path.is_dir() else name.replace(".", "_")


def _saved_record(path: Path) -> dict[str, Any] | None:
    """The record of the whole, readable result at ``path``, if there is one."""
    try:
        volume = open_volumes(path, lambda _: None)[0]
        record = volume.provenance
        return record if record and list(volume.image.shape) == record["shape"] else None
    except InputError:
        return None
