import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from builders import phantom, write_series

from napari_scndb import InputError, Mask, Volume, acquire, open_sample, open_volumes, reconstruct
from napari_scndb.display.error_maps import ERROR_MAPS
from napari_scndb.review import journal
from napari_scndb.review.exports import export_figure, export_findings, export_report
from napari_scndb.review.findings import Review

WRITER = """
import itertools, pathlib, sys
from napari_scndb.review import journal
for number in itertools.islice(itertools.count(), 100_000):
    journal.append(pathlib.Path(sys.argv[1]), sys.argv[2], writer=sys.argv[3], number=number)
    print(number, flush=True)
"""


@pytest.fixture
def result(tiny, tmp_path):
    folder = write_series(tmp_path / "PHANTOM-77", phantom(), SeriesDescription="PHANTOM-77")
    return reconstruct(open_volumes(folder)[0], model=tiny)


def test_killed_readers_working_at_once_lose_no_saved_entry(tmp_path):
    readers = {"1": "one", "2": "two", "3": "two"}
    processes = {
        writer: subprocess.Popen(
            [sys.executable, "-c", WRITER, tmp_path, reader, writer], stdout=subprocess.PIPE
        )
        for writer, reader in readers.items()
    }
    for process in processes.values():
        for _ in range(50):
            process.stdout.readline()
    for writer, process in processes.items():
        process.kill()
        last_saved = int([49, *process.stdout.read().split()][-1])
        process.communicate()
        numbers = [
            entry["number"] for entry in journal.entries(tmp_path) if entry["writer"] == writer
        ]
        assert numbers[: last_saved + 1] == list(range(last_saved + 1))


def test_a_torn_entry_harms_no_other(result):
    review = Review.of(result)
    review.record("one", 0, score=2)
    review.record("one", 1, score=3)
    (path,) = review.folder.glob("*.jsonl")
    os.truncate(path, path.stat().st_size - 5)
    Review.of(result).record("one", 2, score=4)
    assert [(row["slice"], row["score"]) for row in Review.of(result).rows()] == [(0, 2), (2, 4)]


def test_findings_belong_to_the_scan_and_settings_but_not_the_device(result, tiny):
    one, two = Review.of(result), Review.of(result)
    one.record("one", 1, flag="artefact", raised=True)
    two.record("one", 1, mark=[3, 4])
    result.settings = replace(result.settings, device="cuda")
    finding = Review.of(result).finding("one", 1)
    assert (finding.flags, finding.points) == ({"artefact"}, [(3, 4)])
    other = reconstruct(result.volume, Mask(seed=1), model=tiny)
    assert (Review.of(other).rows(), len(Review.all_of(other))) == ([], 1)


def test_a_newer_format_is_refused(result):
    review = Review.of(result)
    journal.append(review.folder, "one", format=2)
    with pytest.raises(InputError, match="newer"):
        Review.of(result)


def test_exports_keep_text_as_text_and_name_no_patient_unasked(result, tmp_path):
    Review.of(result).record("@reader", 0, note='=1+1 <script>"é', score=1)
    export_findings(result, tmp_path / "a.csv")
    export_report(result, tmp_path / "a.html")
    export_figure(
        result, 0, tmp_path / "a.svg", region=(slice(5, 20), slice(8, 30)), points=[(9, 9)]
    )
    table, page, figure = (
        (tmp_path / f"a.{suffix}").read_text("utf-8") for suffix in ("csv", "html", "svg")
    )
    assert "'@reader" in table
    assert '"\'=1+1 <script>""é"' in table
    assert "=1+1 &lt;script&gt;&#34;é" in page
    assert "<script" not in page
    assert "http://" not in page
    assert "SIMULATED (coils)" in figure
    assert not any("PHANTOM" in text or str(tmp_path) in text for text in (table, page, figure))
    with pytest.raises(InputError, match="exists"):
        export_report(result, tmp_path / "a.html")
    export_report(result, tmp_path / "a.html", overwrite=True, identify=True)
    assert "PHANTOM-77" in (tmp_path / "a.html").read_text("utf-8")


def test_one_sample_never_has_a_spread(packaged, volume):
    assert not ERROR_MAPS["spread"].applies_to(reconstruct(volume, model=packaged, steps=2))
    options = {"model": packaged, "steps": 2, "samples": 2}
    assert reconstruct(volume.as_undersampled(), **options).spread is None
    aliased = Volume.from_array(acquire(open_sample()).zero_filled(12))
    result = reconstruct(aliased.as_undersampled(), **options)
    assert ERROR_MAPS["spread"].applies_to(result)
    assert result.spread.mean() > 0


def test_nearly_empty_slices_are_marked(tiny):
    result = reconstruct(
        Volume.from_array(phantom() * np.array([0.1, 1, 1])[:, None, None]), model=tiny
    )
    assert (result.nearly_empty.tolist(), result.worst_slice()) == ([True, False, False], 2)
