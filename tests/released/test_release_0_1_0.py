"""A review and a study that release 0.1.0 wrote, from the synthetic scan that lies beside them.

They are never made again: a test here that fails needs a migration, not new files.
"""

from pathlib import Path

from csv_files import assert_table_holds, table

from napari_scndb import open_volumes
from napari_scndb.review.exports import export_findings, export_report
from napari_scndb.review.resume import ResumedRun
from napari_scndb.study.unfinished import unfinished

STORED = Path(__file__).parent / "0.1.0"


def test_its_study_exports_the_same_cells(stored, scndb):
    assert scndb("study", "export", "study", "-o", "again.csv")[0] == 0
    for suffix in ("", "_tests", "_agreement"):
        assert_table_holds(f"again{suffix}.csv", table(f"answers{suffix}.csv"))
    assert "2 readers, blinded" in Path("again_report.html").read_text("utf-8")


def test_its_review_is_listed_and_exports_the_same_cells(stored):
    (entry,) = unfinished()
    assert (entry.reader, entry.state, "guide" in entry.title) == ("one", "1 scored", False)
    result = ResumedRun(entry.work, open_volumes("scans/head.nii.gz")[0]).complete(indices=[0])
    export_findings(result, Path("again.csv"))
    assert_table_holds("again.csv", table("findings.csv"))
    export_report(result, Path("again.html"))
    assert "artefact" in Path("again.html").read_text("utf-8")
