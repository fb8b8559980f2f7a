"""Processor time of batches, studies, reviews and their exports, beyond reconstruction itself."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from napari_scndb import open_sample, reconstruct
from napari_scndb.data.options import Options
from napari_scndb.io import SAMPLE_PATH
from napari_scndb.io.tables import put_row, read_table, write_table
from napari_scndb.pipeline.batch import BatchRun
from napari_scndb.pipeline.cases import Case
from napari_scndb.review import journal
from napari_scndb.review.exports import export_findings, export_report
from napari_scndb.review.findings import Review
from napari_scndb.study.blinded import ANSWERS, STUDY_FILE, Study
from napari_scndb.study.case_list import read_cases
from napari_scndb.study.conditions import parse_conditions
from napari_scndb.study.create import Design, create_study
from napari_scndb.study.exports import export_study
from napari_scndb.study.lesions import LesionPlan
from napari_scndb.study.questions import parse_questions

_N_CASES, _N_READERS = 6, 3
_CONDITIONS = ["reference", *(f"zero-filled:acceleration={rate}" for rate in (2, 4, 6, 8))]


def timed(what: str, work: Callable[[], object]) -> None:
    started = time.process_time()
    work()
    print(f"{time.process_time() - started:6.2f} s  {what}", flush=True)


def time_batch(cases: Path, output: Path) -> None:
    def run() -> object:
        batch = BatchRun(cases, output, "h5", False, print)
        return list(batch.run(Case(cases), Options(method="zero-filled")))

    timed(f"a zero-filled batch of {_N_CASES} cases", run)
    timed("its rerun, which skips all", run)
    table = output / "metrics.csv"
    row = read_table(table, "case")[0]
    write_table(table, list(row), ({**row, "case": number} for number in range(5000)))
    timed("a row added to a table of 5,000", lambda: put_row(table, list(row), row, "case"))


def time_study(cases: Path, folder: Path) -> None:
    questions, key = parse_questions(["Sharp?", "Noisy?"], "score"), folder.with_name("key.json")
    design = Design(
        parse_conditions(_CONDITIONS, None), "score", questions, 5, 0, True, LesionPlan(3)
    )
    timed(
        f"study create: {_N_CASES} cases, 5 slices, lesions, a reference, 4 zero-filled conditions",
        lambda: create_study(read_cases(cases, print), design, folder, key),
    )

    def export() -> object:
        return export_study(Study(folder), folder.with_name("out.csv"), key, overwrite=True)

    for n_cases in (12, 2000):
        answer_all(folder, key, n_cases)
        timed(f"study export: {n_cases} such cases, {_N_READERS} readers, 2 questions", export)


def answer_all(folder: Path, key_path: Path, n_cases: int) -> None:
    """Grow the study to ``n_cases`` by renamed copies of its cases, and answer at random."""
    key, study = (json.loads(path.read_text()) for path in (key_path, folder / STUDY_FILE))
    key["cases"] = [
        case | {"images": {f"{n}-{name}": facts for name, facts in case["images"].items()}}
        for n in range(n_cases)
        for case in [key["cases"][n % _N_CASES]]
    ]
    study["cases"] = [study["cases"][0] | {"images": list(c["images"])} for c in key["cases"]]
    journal.write_json(key_path, key)
    journal.write_json(folder / STUDY_FILE, study)
    rng = np.random.default_rng(0)
    entries = (
        {"format": 1, "reader": str(reader), "time": "", "images": [name], "seconds": 1}
        | {"question": question, "answer": int(rng.integers(1, 6)), "marks": [[2, 99, 99]]}
        for case in key["cases"]
        for name in case["images"]
        for reader in range(_N_READERS)
        for question in range(2)
    )
    (folder / ANSWERS).mkdir(exist_ok=True)
    (folder / ANSWERS / "all.jsonl").write_text("\n".join(map(json.dumps, entries)))


def time_review(folder: Path) -> None:
    os.environ["SCNDB_REVIEWS"] = str(folder)
    result = reconstruct(open_sample(), method="zero-filled")
    review, n_slices = Review.of(result), len(result.image)
    timed(
        f"a review's first entry, which keeps {n_slices} slices",
        lambda: review.record("a", 0, score=1),
    )
    for index in range(n_slices):
        review.record("a", index, score=2)
    timed("its CSV", lambda: export_findings(result, folder / "out.csv"))
    timed("its report", lambda: export_report(result, folder / "out.html"))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (cases := folder / "cases").mkdir()
        for number in range(_N_CASES):
            shutil.copy(SAMPLE_PATH, cases / f"{number}.nii.gz")
        time_batch(cases, folder / "batch")
        time_study(cases, folder / "study")
        time_review(folder / "reviews")


if __name__ == "__main__":
    main()
