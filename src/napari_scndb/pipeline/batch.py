"""Many cases through the pipeline. A bad case is reported, and a rerun skips finished ones."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_scndb.data.metrics import SCORE_NAMES
from napari_scndb.data.options import MASK_SETTINGS, Options
from napari_scndb.data.record import Record, Settings
from napari_scndb.errors import InputError, describe
from napari_scndb.io import HDF5_SUFFIXES, NIFTI_SUFFIXES, check_destination, open_volumes, save
from napari_scndb.io.folders import case_paths
from napari_scndb.io.tables import as_text, read_table, write_table
from napari_scndb.pipeline.cases import Case

TABLE_NAME = "metrics.csv"
SUFFIXES = {"h5": ".h5", "nifti": ".nii.gz", "dicom": ""}
_RAW_SUFFIXES = (".cfl", ".dat", ".mat", ".mrd", ".npy", ".npz")
_COLUMNS = (
    *("case", "status", *SCORE_NAMES, *(f"zero_filled_{name}" for name in SCORE_NAMES)),
    *("true_acceleration", "source", "mask", *MASK_SETTINGS, "simulation", "seed", "method"),
    *("parameters", "guide", "steps", "samples", "model", "device", "seconds", "message"),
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
        self._earlier_rows = self._read_earlier_rows()
        inside = output.resolve().is_relative_to
        paths = [path for path in case_paths(folder, on_note) if output.resolve() != path.resolve()]
        if holder := next((path for path in paths if inside(path.resolve())), None):
            raise InputError(f"{output} lies inside the case {holder.name}; choose another output")
        if not paths:
            raise InputError(f"{folder} holds no cases")
        names = _output_names(paths, SUFFIXES[file_format])
        self.outputs = {path: output / name for path, name in zip(paths, names, strict=True)}

    def run(self, like: Case, options: Options) -> Iterator[Outcome]:
        """Yield each case's outcome, then write the table.

        Each is opened as ``like`` says, whose reference is a folder with the cases' names.
        """
        rows = {row["case"]: dict[str, Any](row) for row in self._earlier_rows}
        for path, output in self.outputs.items():
            case = replace(like, path=path, reference=like.reference and like.reference / path.name)
            try:
                outcome = self._run_case(case, output, options)
            except Exception as error:  # whatever one case does, the others go on
                outcome = Outcome(path, output, "failed", _saved_record(output), describe(error))
            rows[str(as_text(path.name))] = self._row(outcome)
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

    def _run_case(self, case: Case, output: Path, options: Options) -> Outcome:
        run = case.start(options, self.on_note)
        result, overwrite = run.result, self.overwrite
        if stored := _saved_record(output):
            record = Record.from_stored(stored, output)
            if record.describes(result.settings, result.inputs):
                # An early record does not tell whether the patient's tags have changed since.
                if record.input_identity or self.file_format != "dicom":
                    return Outcome(case.path, output, "skipped", stored)
                overwrite = True
            if not overwrite:
                raise InputError(
                    f"{output.name} exists from other settings or data, and is kept; "
                    "--overwrite replaces it"
                )
        check_destination(output, result.volume, result.input_files, overwrite)
        save(run.complete(), output, overwrite=overwrite)
        return Outcome(case.path, output, "done", result.summary())

    def _row(self, outcome: Outcome) -> dict[str, Any]:
        record = outcome.record or {}
        metrics = record.get("metrics") or {}
        message = outcome.message
        for path in (outcome.path, outcome.output):
            message = message.replace(str(path), path.name)  # folders may be named after people
        return {
            **record,
            **(Settings(**record["settings"]).columns() if record else {}),
            **metrics.get("reconstruction", {}),
            **{f"zero_filled_{k}": v for k, v in metrics.get("zero_filled", {}).items()},
            "case": outcome.path.name,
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
    for suffix in (*NIFTI_SUFFIXES, *HDF5_SUFFIXES, ".dcm", *_RAW_SUFFIXES):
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
