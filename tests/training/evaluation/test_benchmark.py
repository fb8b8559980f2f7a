import numpy as np
import pytest
import torch

from scndb_training.cli import main
from scndb_training.evaluation.benchmark.convolutions import ConvolutionMeter
from scndb_training.evaluation.benchmark.one_slice import Contender
from scndb_training.evaluation.benchmark.scaling import TimedRun, measure, plan_runs
from scndb_training.evaluation.benchmark.setup import Setup

PACKAGE = "scndb_training.evaluation.benchmark"


def test_the_command_prints_every_table(command, cascade_path, monkeypatch):
    monkeypatch.setattr(f"{PACKAGE}.setup._ROUNDS", 1)
    monkeypatch.setattr(f"{PACKAGE}.report.plan_runs", lambda *_: [TimedRun("raw data", 2, True)])
    code, text, _ = command(main, "benchmark", "--model", cascade_path, "--size", 64)
    assert code == 0
    pairs, convolutions, volumes, start_up = (
        [line.strip("| ").split(" | ") for line in paragraph.splitlines()[2:]]
        for paragraph in text.split("\n\n")
        if paragraph.startswith("|")
    )
    assert {"the method `grappa`", "untuned", "32 coils"} <= {row[1] for row in pairs}
    for _, _, ours, theirs, ratio, *_ in pairs:
        assert float(ratio) == pytest.approx(float(theirs) / float(ours), rel=0.3)
    assert [0 < int(row[1].removesuffix("%")) < 100 for row in convolutions] == [True, True]
    assert (volumes[0][:2], len(start_up)) == (["raw data", "2"], 1)


def test_untuned_neither_compresses_nor_rounds(cascade, monkeypatch):
    monkeypatch.setattr("napari_scndb.methods.cascade.view._has_bfloat16", lambda _: True)
    volume, settings = Setup(64, None, "cpu").raw(), {"model": cascade, "steps": 1, "device": "cpu"}
    tuned, untuned = (Contender(volume, is_tuned, **settings) for is_tuned in (True, False))
    assert ConvolutionMeter(tuned).dtype == torch.bfloat16
    monkeypatch.delattr("napari_scndb.methods.cascade.model.compress_coils")
    assert ConvolutionMeter(untuned).dtype == torch.float32
    assert not np.array_equal(tuned.image, untuned.image)


def test_untuned_takes_all_steps_where_the_default_takes_fewer(quick_path):
    volume, settings = Setup(64, None, "cpu").raw(), {"model": quick_path, "mask": "regular"}
    titles = [Contender(volume, is_tuned, **settings).title for is_tuned in (True, False)]
    assert titles == ["`raw`, 2 steps", "`raw`, 4 steps"]


def test_the_meter_counts_each_product_and_sum():
    layer = torch.nn.Conv2d(3, 5, 2, stride=2)
    meter = ConvolutionMeter(lambda: layer(torch.ones(1, 3, 8, 8)))
    assert meter.operations == 2 * (5 * 4 * 4) * (3 * 2 * 2)
    transposed = torch.nn.ConvTranspose2d(5, 3, 2, stride=2)
    assert (
        ConvolutionMeter(lambda: transposed(torch.ones(1, 5, 4, 4))).operations == meter.operations
    )


def test_the_variants_run_and_another_layout_gives_the_same_image(cascade_path):
    setup, planned = Setup(64, cascade_path, "cpu"), plan_runs(1, "cpu", with_variants=True)
    # The other worker has the second core.
    assert [run.n_threads for run in planned if "two cores" in run.title] == [2, 2]
    quick = [run for run in planned if run.variant != "compiled" and not run.n_threads]
    scores = {run.title: measure(run, setup)[2] for run in quick}
    assert np.isfinite(list(scores.values())).all()
    assert scores["image, channels first"] == pytest.approx(scores["image"], abs=0.05)
