"""Many cases through the pipeline. A bad case is reported, and a rerun skips finished ones."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_scndb.data.result import Result, Settings
from napari_scndb.errors import InputError, describe
from napari_scndb.io import HDF5_SUFFIXES, NIFTI_SUFFIXES, check_destination, open_volumes, save
from napari_scndb.io.folders import case_paths
from napari_scndb.io.tables import as_text, read_table, write_table
from napari_scndb.pipeline.cases import Request

TABLE_NAME = "metrics.csv"
SUFFIXES = {"h5": ".h5", "nifti": ".nii.gz", "dicom": ""}
_SCORES = ("psnr", "ssim", "nmse")
_SETTINGS = ("source", "mask", "acceleration", "simulation", "seed", "guide", "steps", "samples")
_COLUMNS = (
    *("case", "status", *_SCORES, *(f"zero_filled_{name}" for name in _SCORES)),
    *("true_acceleration", *_SETTINGS, "model", "device", "seconds", "message"),
)


@dataclass(frozen=True)
class Case:
    path: Path
    output: Path


@dataclass(frozen=True)
class Outcome:
    """``status`` is ``done``, ``skipped`` or ``failed``. ``record`` describes the saved result."""

    case: Case
    status: str
    record: dict[str, Any] | None = None
    message: str = ""


class Batch:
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
        self.overwrite, self.on_note = overwrite, on_note
        self.table = output / TABLE_NAME
        self._earlier_rows = self._read_earlier_rows()
        inside = output.resolve().is_relative_to
        paths = [path for path in case_paths(folder, on_note) if output.resolve() != path.resolve()]
        if holder := next((path for path in paths if inside(path.resolve())), None):
            raise InputError(f"{output} lies inside the case {holder.name}; choose another output")
        if not paths:
            raise InputError(f"{folder} holds no cases")
        names = _output_names(paths, SUFFIXES[file_format])
        self.cases = [Case(path, output / name) for path, name in zip(paths, names, strict=True)]

    def run(self, request: Request, references: Path | None = None) -> Iterator[Outcome]:
        """Yield each case's outcome, then write the table. A reference is named like its case."""
        rows = {row["case"]: dict[str, Any](row) for row in self._earlier_rows}
        for case in self.cases:
            try:
                outcome = self._run_case(case, request, references and references / case.path.name)
            except Exception as error:  # whatever one case does, the others go on
                outcome = Outcome(case, "failed", _saved_record(case.output), describe(error))
            rows[str(as_text(case.path.name))] = self._row(outcome)
            yield outcome
        write_table(self.table, _COLUMNS, rows.values())

    def _read_earlier_rows(self) -> list[dict[str, str]]:
        try:
            rows = read_table(self.table, "zero_filled_psnr") if self.table.exists() else []
            if not all("case" in row for row in rows):
                raise InputError("it has no cases")
        except InputError as error:
            if not self.overwrite:
                message = f"{self.table} is no table of ours; move it or pass --overwrite"
                raise InputError(message) from error
            return []
        # Numbers go back as numbers, or a negative one would be quoted as if it were a formula.
        return [{k: v if k == "case" else _number(v) for k, v in row.items()} for row in rows]

    def _run_case(self, case: Case, request: Request, reference: Path | None) -> Outcome:
        run = request.prepare(case.path, reference, self.on_note)
        result = run.result
        if record := _saved_record(case.output):
            if _is_same_run(record, result):
                return Outcome(case, "skipped", record)
            if not self.overwrite:
                raise InputError(
                    f"{case.output.name} exists from other settings or data, and is kept; "
                    "--overwrite replaces it"
                )
        check_destination(case.output, result.volume, result.input_files, self.overwrite)
        save(run.complete(), case.output, overwrite=self.overwrite)
        return Outcome(case, "done", result.summary())

    def _row(self, outcome: Outcome) -> dict[str, Any]:
        record = outcome.record or {}
        metrics = record.get("metrics") or {}
        message = outcome.message
        for path in (outcome.case.path, outcome.case.output):
            message = message.replace(str(path), path.name)  # folders may be named after people
        return {
            **record,
            **record.get("settings", {}),
            **metrics.get("reconstruction", {}),
            **{f"zero_filled_{k}": v for k, v in metrics.get("zero_filled", {}).items()},
            "case": outcome.case.path.name,
            "status": outcome.status,
            "message": message,
        }


def _output_names(paths: list[Path], suffix: str) -> Iterator[str]:
    # Counted without case, as some file systems do. Clashing names keep their own suffix.
    uses = Counter(_stem(path).casefold() for path in paths)
    for path in paths:
        name = _stem(path) if uses[_stem(path).casefold()] == 1 else path.name
        # A DICOM folder must not be named like a file of another format.
        yield name + suffix if suffix or path.is_dir() else name.replace(".", "_")


def _stem(path: Path) -> str:
    for suffix in (*NIFTI_SUFFIXES, *HDF5_SUFFIXES, ".dcm"):
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)]
    return path.name


def _number(cell: str) -> Any:
    try:
        value = json.loads(cell)
    except ValueError:
        return cell
    return value if type(value) in (int, float) else cell


def _saved_record(path: Path) -> dict[str, Any] | None:
    """The record of the whole, readable result at ``path``, if there is one."""
    try:
        volume = open_volumes(path, lambda _: None)[0]
        record = volume.provenance
        return record if record and list(volume.image.shape) == record["shape"] else None
    except InputError:
        return None


def _is_same_run(record: dict[str, Any], result: Result) -> bool:
    same_settings = Settings(**record["settings"]).identity() == result.settings.identity()
    return same_settings and record["input_sha256"] == result.input_digests()
