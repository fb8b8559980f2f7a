"""Files that release 0.2.0 wrote, from the synthetic scans that lie beside them.

They are never made again: a test here that fails needs a migration, not new files.
"""

import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from csv_files import assert_table_holds, table

from napari_scndb import Mask, load_model, open_volumes, reconstruct
from napari_scndb.methods.packaged import PACKAGED, earlier_weights
from napari_scndb.review.exports import export_findings
from napari_scndb.review.findings import Review
from napari_scndb.review.resume import ResumedRun
from napari_scndb.study.blinded import Study
from scndb_training.cli import main as train
from scndb_training.federated.in_process import run_in_process
from scndb_training.federated.scans import SiteScans
from scndb_training.federated.server import plan_for, read_state
from scndb_training.federated.site import Site
from scndb_training.fitting.request import FitRequest
from scndb_training.fitting.stored_run import read_run

STORED = Path(__file__).parent / "0.2.0"
IMAGES = dict(np.load(STORED / "images.npz"))


@pytest.fixture(scope="module")
def weights():
    return load_model(earlier_weights("ff80580d"))


def scan(name):
    return open_volumes(STORED / "scans" / name)[0]


@pytest.mark.parametrize("name", IMAGES)
def test_its_checkpoints_draw_the_same_images(weights, name):
    kind, guide, steps, samples = name.split()
    model = weights if kind == "ff80580d" else load_model(STORED / f"{kind}.safetensors")
    options = {"guide": guide, "steps": int(steps), "samples": int(samples), "device": "cpu"}
    result = reconstruct(scan("raw.h5"), model=model, **options)
    np.testing.assert_allclose(result.image, IMAGES[name], rtol=0, atol=0.01)
    assert np.abs(result.image - result.zero_filled).max() > 0.5


def test_its_weights_still_leave_a_clean_scan_alone(weights):
    volume = scan("head.nii.gz").as_undersampled()
    np.testing.assert_array_equal(reconstruct(volume, model=weights).image, volume.image)


@pytest.mark.parametrize(
    ("name", "source"),
    [("result.h5", "raw.h5"), ("result.nii.gz", "head.nii.gz"), ("series", "series")],
)
def test_its_results_open_and_can_be_made_again(weights, name, source):
    (saved,) = open_volumes(STORED / "results" / name)
    again = reconstruct(scan(source), Mask("random", 3, seed=5), model=weights, steps=2)
    np.testing.assert_allclose(saved.image, again.image, rtol=0, atol=0.02)
    assert saved.geometry.spacing == again.volume.geometry.spacing
    assert saved.provenance["settings"]["model_sha256"] == weights.sha256
    psnr = saved.provenance["metrics"]["reconstruction"]["psnr"]
    assert psnr == pytest.approx(again.metrics.reconstruction.psnr, abs=0.005)


def test_its_batch_goes_on(stored, scndb):
    earlier = table("batch/metrics.csv")
    arguments = ["reconstruct", "scans", "--batch", "-o", "batch", "--model", "bridge.safetensors"]
    assert scndb(*arguments)[0] == 0
    assert_table_holds("batch/metrics.csv", [row | {"status": "skipped"} for row in earlier])
    assert scndb(*arguments, "--seed", 1)[0] == 1


def test_its_dicom_batch_is_done_again_once(stored, scndb):
    """Its records do not tell whether a case has been anonymised since."""
    options = ["-o", "batch-dicom", "--format", "dicom", "--model", "bridge.safetensors"]
    for totals in ("3 done, 0 skipped", "0 done, 3 skipped"):
        assert scndb("reconstruct", "scans", "--batch", *options)[1].startswith(totals)


def test_its_review_is_found_with_every_entry(stored, weights):
    result = reconstruct(scan("head.nii.gz"), Mask("random", 6, seed=3), model=weights, steps=2)
    review = Review.of(result)
    finding = review.finding("one", 0)
    assert (finding.score, finding.flags, finding.points) == (2, {"lost structure"}, [(19, 41)])
    export_findings(result, Path("again.csv"))
    assert_table_holds("again.csv", table("findings.csv"))
    review.record("two", 0, score=3)
    assert [len(found.rows()) for found in Review.all_of(result)] == [4]


def test_its_review_finds_its_weights_and_gains_its_images(stored, weights, tiny_path, monkeypatch):
    seen = reconstruct(scan("head.nii.gz"), Mask("random", 6, seed=3), model=weights, steps=2)
    (review,) = Review.all_of(seen)
    assert ResumedRun(review, seen.volume).complete().model_file == weights.path
    monkeypatch.setitem(PACKAGED, "default", tiny_path)
    without_weights = ResumedRun(review, seen.volume)
    assert not without_weights.can_restore
    np.testing.assert_array_equal(without_weights.result.image, seen.image)


def test_its_study_opens_and_exports(stored, scndb):
    study = Study(Path("study"))
    assert [study.load(trial.images[0]).shape for trial in study.trials("one")] == [(1, 48, 64)] * 9
    answered = [("two", trial.key) in study.responses() for trial in study.trials("two")]
    assert answered == [True] * 7 + [False] * 2
    assert scndb("study", "export", "study", "-o", "again.csv")[0] == 0
    for suffix in ("", "_tests", "_agreement"):
        assert_table_holds(f"again{suffix}.csv", table(f"answers{suffix}.csv"))


def test_its_training_run_resumes(stored, command):
    Path("run").mkdir()
    shutil.move("resume.ckpt", "run")
    options = ["-o", "run", "--recipe", STORED.parent / "recipe.toml", "--steps", 3]
    code, _, lines = command(train, "fit", "scans/head.nii.gz", *options)
    assert (code, "resuming at step 2" in lines[0]) == (0, True)
    assert load_model("run/model.safetensors").card.training["step"] == 3
    lines = command(train, "fit", "scans/head.nii.gz", *options[:-1], 4)[2]
    assert "resuming at step 3" in lines[0]


@pytest.mark.parametrize(("preset", "steps"), [(None, 1000), ("shipped", 4200)])
def test_its_fine_tuning_keeps_its_start_and_length(stored, weights, preset, steps):
    """The stored run, as if it had been begun with ``--init default``."""
    state = torch.load("resume.ckpt")
    state["callbacks"]["_Keeper"]["identity"]["initial weights"] = weights.sha256
    torch.save(state, "resume.ckpt")
    order = FitRequest.read(preset, None, "default")
    run = order.continued(read_run(Path()), Path())
    assert (run.recipe.steps, run.recipe.architecture.widths) == (steps, (4, 4))
    assert (run.started_from["name"], order.start_of(run).sha256) == (
        weights.card.name,
        weights.sha256,
    )


def test_its_federation_ends_with_the_same_weights(stored):
    server = Path("federation/server")
    state = read_state(server)
    assert state.request.exchange == 3
    sites = [Site(n, SiteScans(Path("site-scans", n)), server.parent / n) for n in state.sites]
    run_in_process(server, plan_for(server, {"network": asdict(state.request.plan.network)}), sites)
    ours, theirs = (
        load_model(path).networks.state_dict()
        for path in ("federation/north/model.safetensors", "north-finished.safetensors")
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)
