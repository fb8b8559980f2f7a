"""Many cases through the pipeline. A bad case is reported, and a rerun skips finished ones."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_scndb.data.metrics import SCORE_NAMES
from napari_scndb.data.options import MASK_SETTINGS, Options
from napari_scndb.data.record import Record, Settings
from napari_scndb.data.result import Result
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError, describe
from napari_scndb.io import check_destination, open_volumes, save
from napari_scndb.io.atomic import check_writable, locked, remove_drafts, set_aside
from napari_scndb.io.folders import case_paths
from napari_scndb.io.formats import writer_of
from napari_scndb.io.tables import GrowingTable, read_table
from napari_scndb.pipeline.cases import Case, case_name
from napari_scndb.pipeline.redaction import redacted
from napari_scndb.pipeline.released import may_be_misread

TABLE_NAME = "metrics.csv"
SUFFIXES = {"h5": ".h5", "nifti": ".nii.gz", "dicom": ""}
_COLUMNS = (
    *("case", "status", *SCORE_NAMES, *(f"zero_filled_{name}" for name in SCORE_NAMES)),
    *("true_acceleration", "source", "mask", *MASK_SETTINGS, "simulation", "seed", "method"),
    *("parameters", "guide", "steps", "samples", "model", "device", "seconds", "message"),
    *("cautions", "invented_structures", "lost_fraction"),
)


@dataclass(frozen=True)
class Outcome:
    """``status`` is ``done``, ``skipped`` or ``failed``. ``records`` describe what is saved."""

    path: Path
    output: Path
    status: str
    records: Sequence[dict[str, Any]] = ()
    message: str = ""

    @property
    def record(self) -> dict[str, Any] | None:
        """That of the first volume."""
        return self.records[0] if self.records else None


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
        self._rows = GrowingTable(self.table, _COLUMNS, "case", on_note)
        inside = output.resolve().is_relative_to
        paths = [path for path in case_paths(folder, on_note) if output.resolve() != path.resolve()]
        if holder := next((path for path in paths if inside(path.resolve())), None):
            raise InputError(f"{output} lies inside the case {holder.name}; choose another output")
        if not paths:
            raise InputError(f"{folder} holds no cases")
        names = _output_names(paths, SUFFIXES[file_format])
        self.outputs = {path: output / name for path, name in zip(paths, names, strict=True)}
        check_writable(self.table)

    def run(self, like: Case, options: Options) -> Iterator[Outcome]:
        """Yield each case's outcome once it is in the table.

        Each is opened as ``like`` says, whose reference is a folder with the cases' names.
        """
        if self._table_is_foreign:
            self.on_note(set_aside(self.table))
        try:
            for path, output in self.outputs.items():
                reference = like.reference and like.reference / path.name
                case = replace(like, path=path, reference=reference)
                try:
                    outcome = self._run_case(case, output, options)
                except Exception as error:  # whatever one case does, the others go on
                    with locked(output):
                        records = _saved_records(output)
                        outcome = Outcome(path, output, "failed", records, describe(error))
                        self._put(outcome, case, _listed_volumes(case))
                yield outcome
        finally:
            self._rows.finish()

    def _run_case(self, case: Case, output: Path, options: Options) -> Outcome:
        runs = case.start(options, self.on_note, takes_echoes=True)
        results = [run.result for run in runs]
        inputs = [volume for result in results for volume in result.inputs]

        def put(status: str, records: Sequence[dict[str, Any]]) -> Outcome:
            return self._put(Outcome(case.path, output, status, records), case, inputs)

        # Under the lock, so that a row describes the result beside it whatever other batches do.
        with locked(output):
            remove_drafts(output)
            overwrite, is_in_the_way = self.overwrite, False
            stored = _saved_records(output)
            if stored and may_be_misread(stored[0], results[0].inputs):
                overwrite, is_in_the_way = True, not overwrite
            elif stored:
                records = [Record.from_stored(each, output) for each in stored]
                if _describe(records, results):
                    if self._is_complete(output, records[0], options):
                        return put("skipped", stored)
                    overwrite = True
                if not overwrite:
                    raise InputError(
                        f"{output.name} exists from other settings or data, and is kept; "
                        "--overwrite replaces it"
                    )
            elif overwrite:
                # The user never named this file, and nothing shows that we made it.
                is_in_the_way = output.is_file()
            check_destination(output, results, overwrite)
            for run in runs:
                told = run.result.warnings
                for warning in run.complete().warnings:
                    if warning not in told:
                        self.on_note(f"{run.result.volume.label}: {warning}")
            if output.exists():  # or a kill would leave the new result with the old one's rows
                put("interrupted", [{}] * len(stored))
            if is_in_the_way:
                self.on_note(set_aside(output))
            save(results, output, overwrite=overwrite)
            for number in range(len(results), len(stored)):
                self._rows.put({"case": _row_name(case.path, number), "status": "replaced"})
            return put("done", [result.summary() for result in results])

    def _is_complete(self, output: Path, record: Record, options: Options) -> bool:
        """Whether a saved result of the same image holds all that this run would write."""
        if options.complex_output:
            companion = writer_of(output).companion
            has_files = not companion or companion.path_for(output).exists()
            return record.settings.complex_output and has_files
        # An early record does not tell whether the patient's tags have changed since.
        return bool(record.input_identity) or self.file_format != "dicom"

    def _put(self, outcome: Outcome, case: Case, volumes: list[Volume]) -> Outcome:
        labels = {case.path: case.path.name, outcome.output: f"output/{outcome.output.name}"}
        if case.reference:
            labels[case.reference] = f"reference/{case.reference.name}"
        for number, record in enumerate(outcome.records or [{}]):
            metrics = record.get("metrics") or {}
            texts = {"message": [outcome.message], "cautions": record.get("warnings", ())}
            row = {
                **record,
                **(Settings(**record["settings"]).columns() if record else {}),
                **metrics.get("reconstruction", {}),
                **{f"zero_filled_{k}": v for k, v in metrics.get("zero_filled", {}).items()},
                "case": _row_name(outcome.path, number),
                "status": outcome.status,
            }
            for name, parts in texts.items():
                row[name] = "; ".join(redacted(text, labels, volumes) for text in parts if text)
            self._rows.put(row)
        return outcome


def _row_name(path: Path, number: int) -> str:
    """Each later echo or frame has a row of its own."""
    return f"{path.name}, volume {number}" if number else path.name


def _describe(records: list[Record], results: list[Result]) -> bool:
    return len(records) == len(results) and all(
        record.describes(result.settings, result.inputs)
        for record, result in zip(records, results, strict=True)
    )


def _listed_volumes(case: Case) -> list[Volume]:
    """As many as still open, for their series' names."""
    volumes = []
    for path in filter(None, (case.path, case.reference)):
        with suppress(Exception):
            volumes += open_volumes(path, lambda _: None)
    return volumes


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


def _saved_records(path: Path) -> list[dict[str, Any]]:
    """A record for each magnitude volume at ``path``, if that is a whole, readable result."""
    records = []
    try:
        for volume in open_volumes(path, lambda _: None):
            record = volume.provenance
            if not record or list(volume.image.shape) != record["shape"]:
                return []
            if volume.labelled_kind == "magnitude":
                records.append(record)
    except InputError:
        return []
    return records
