"""Files that release 0.3.0 wrote, in float32, from the synthetic scans that lie beside them.

They are never made again: a test here that fails needs a migration, not new files.
``twin.safetensors`` is small and untrained, with no layer at zero.
"""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from csv_files import assert_table_holds, table
from safetensors.torch import load_file

from napari_scndb import Mask, Volume, load_model, open_volumes, reconstruct
from napari_scndb.methods.packaged import PACKAGED
from napari_scndb.physics.fourier import root_sum_of_squares, to_image
from napari_scndb.review.exports import export_findings
from napari_scndb.review.findings import Review
from napari_scndb.review.resume import ResumedRun
from napari_scndb.study.blinded import Study
from scndb_training.cli import main as train
from scndb_training.federated.server import read_state

pytestmark = pytest.mark.usefixtures("full_precision")

STORED = Path(__file__).parent / "0.3.0"
# By the file and the settings: the image and its error bound.
IMAGES = dict(np.load(STORED / "images.npz"))
# A change of this fraction of an image's error moves its PSNR by 0.05 dB at most.
TOLERANCE = 1 - 10 ** (-0.05 / 20)


@pytest.fixture
def model():
    return load_model(STORED / "twin.safetensors")


@pytest.fixture
def same_processor(monkeypatch):
    """Its sweeps and sites know a raw scan by pixels that each processor rounds in its own way."""
    digests = {
        "raw.h5": "7b78f9f3f897e9edcde57347579ff90a959b95b385d80561cfadb16444353aae",
        "0.h5": "1d6d0afd48ce5d78f6a675cb11f70dd064b397a34b5c2f92ef2b50c386b81914",
    }
    own = Volume.digest.func
    monkeypatch.setattr(Volume, "digest", property(lambda v: digests.get(v.name) or own(v)))


@pytest.fixture
def other_processor(monkeypatch):
    """The pixels of raw data differ in their last digit."""

    def combine(coil_images):
        return np.nextafter(root_sum_of_squares(coil_images), np.float32(0))

    monkeypatch.setattr("napari_scndb.io.raw.assembler.root_sum_of_squares", combine)


def scan(name):
    return open_volumes(STORED / name)[0]


def assert_same_image(result, image):
    error = np.linalg.norm(image - result.reference.image)
    assert np.linalg.norm(result.image - image) < TOLERANCE * error


def review_of(name):
    result = reconstruct(scan(name), method="zero-filled")
    (review,) = Review.all_of(result)
    return review, result.volume


def distance(one, other):
    return torch.cat([(one[name] - other[name]).flatten() for name in other]).norm()


@pytest.mark.parametrize("case", IMAGES)
def test_its_checkpoint_draws_the_same_images(model, case):
    # So that the guide "none" reaches the network, whatever sampling the image shows.
    model.finds_sampling = False
    file, *settings = case.split()
    options = dict(setting.split("=") for setting in settings)
    result = reconstruct(scan(file), model=model, device="cpu", **options)
    image, bound = IMAGES[case]
    assert_same_image(result, image)
    assert np.linalg.norm(result.error_bound - bound) < TOLERANCE * np.linalg.norm(bound)


@pytest.mark.parametrize(
    ("name", "source"),
    [("result.h5", "raw.h5"), ("result.nii.gz", "head.nii.gz"), ("series", "series")],
)
def test_its_results_open_and_can_be_made_again(model, name, source):
    saved, mask = scan(f"results/{name}"), Mask("random", 3, seed=5)
    again = reconstruct(scan(f"scans/{source}"), mask, model=model, steps=2, device="cpu")
    rounding = 0.5 if name == "series" else 0
    np.testing.assert_allclose(saved.image, again.image, rtol=0, atol=rounding + 0.05)
    assert saved.geometry.spacing == again.volume.geometry.spacing
    assert saved.provenance["settings"]["model_sha256"] == model.sha256
    scores = saved.provenance["metrics"]["reconstruction"]
    assert scores["tissue_psnr"] == pytest.approx(
        again.metrics.reconstruction.tissue_psnr, abs=0.05
    )


@pytest.mark.parametrize(
    ("folder", "options"),
    [
        ("batch", "--model twin.safetensors --steps 2"),
        ("batch-dicom", "--format dicom --method zero-filled"),
    ],
)
def test_its_batch_goes_on(stored, other_processor, scndb, folder, options):
    earlier = table(f"{folder}/metrics.csv")
    arguments = ["reconstruct", "scans", "--batch", "-o", folder, *options.split()]
    assert scndb(*arguments)[1].startswith("0 done, 4 skipped")
    assert_table_holds(f"{folder}/metrics.csv", [row | {"status": "skipped"} for row in earlier])
    assert scndb(*arguments, "--seed", 1)[0] == 1


@pytest.mark.parametrize(
    ("folder", "options"),
    [
        (
            "sweep",
            "scans/raw.h5 --method scndb,grappa --model twin.safetensors --mask regular "
            "--acceleration 2,3 --center-lines 16 --lesion 1,16,30,3,0.5",
        ),
        ("sweep-own-mask", "scans/head.nii.gz --method zero-filled --mask-file lines.txt"),
    ],
)
def test_its_sweep_answers_from_its_rows(stored, same_processor, scndb, folder, options):
    earlier = table(f"{folder}/sweep.csv")
    code, printed, _ = scndb("sweep", *options.split(), "-o", folder, "--json")
    seconds = [row["seconds"] for row in json.loads(printed)["rows"]]
    assert (code, sorted(seconds)) == (0, sorted(float(row["seconds"]) for row in earlier))
    assert_table_holds(f"{folder}/sweep.csv", earlier)


def test_its_sweep_notices_an_edited_mask_file(stored, scndb):
    np.savetxt("lines.txt", Mask("random", 3, seed=1).lines(64))
    options = "scans/head.nii.gz --method zero-filled --mask-file lines.txt -o sweep-own-mask"
    assert scndb("sweep", *options.split())[0] == 0
    assert [row["status"] for row in table("sweep-own-mask/sweep.csv")] == ["outdated", "done"]


@pytest.mark.parametrize(
    ("source", "findings"),
    [
        ("raw.h5", "findings.csv"),
        ("head.nii.gz", "findings-packaged.csv"),
        ("scanner.mrd", "findings-scanner.csv"),
    ],
)
def test_its_reviews_open_with_all_that_they_kept(stored, other_processor, source, findings):
    """That of ``head.nii.gz`` was made with the weights that 0.3.0 packaged."""
    review, volume = review_of(f"scans/{source}")
    result = ResumedRun(review, volume).result
    (file,) = review.images_folder.glob("*.npz")
    with np.load(file) as kept:
        for name in set(kept) - {"scores"}:
            np.testing.assert_array_equal(getattr(result, name[2:])[0], kept[name])
    finding = Review.of(result).finding("one", 0)
    assert (finding.score, finding.flags, finding.points) == (2, {"lost structure"}, [(19, 41)])
    export_findings(result, Path("again.csv"))
    for row, earlier in zip(table("again.csv"), table(findings), strict=True):
        scores = [name for name in earlier if name.endswith(("psnr", "ssim", "nmse"))]
        for name in scores:
            assert float(row[name]) == pytest.approx(float(earlier.pop(name)), rel=1e-4)
        assert earlier.items() <= row.items()


def test_its_review_gains_its_other_slices(stored, model):
    review, volume = review_of("scans/raw.h5")
    assert not ResumedRun(
        review, volume, model_file=STORED / "fit/twin/finished.safetensors"
    ).can_restore
    result = ResumedRun(review, volume, model_file=model.path).complete()
    options = {"model": model, "steps": 2, "samples": 2}
    again = reconstruct(volume, Mask("random", 3, seed=3), **options)
    assert_same_image(again, result.image)
    assert Review.of(again).folder == review.folder


def test_its_review_says_where_the_weights_that_it_packaged_are(stored, model, monkeypatch):
    monkeypatch.setitem(PACKAGED, "default", model.path)
    run = ResumedRun(*review_of("scans/head.nii.gz"))
    assert (run.can_restore, run.result.finished.tolist()) == (False, [True, False])
    assert re.search("checkpoint b21c94ae.*a new review.*git show 3632fda:src/", run.advice)


def test_the_pixels_of_raw_data_keep_every_digit():
    """Or its sweeps and its runs of ``fit`` and ``adapt`` would no longer know their scans."""
    volume = scan("scans/raw.h5")
    with h5py.File(STORED / "scans/raw.h5") as file:
        power = np.square(np.abs(to_image(file["kspace"][()])), dtype=np.float64).sum(axis=1)
    np.testing.assert_array_equal(volume.image, np.sqrt(power).astype(np.float32))


def test_what_it_misread_is_made_again_and_its_review_still_opens(stored, scndb):
    with h5py.File("scans/raw.h5", "r+") as file:  # as if a reader had been mended
        file["kspace"][...] = file["kspace"][()][:, :, ::-1]
    misread = Path("batch/raw.h5").read_bytes()
    options = ["--batch", "-o", "batch", "--model", "twin.safetensors", "--steps", 2]
    assert scndb("reconstruct", "scans", *options)[1].startswith("1 done, 3 skipped")
    assert Path("batch/kept-1-raw.h5").read_bytes() == misread

    now = reconstruct(open_volumes("scans/raw.h5")[0], method="zero-filled")
    assert Review.all_of(now) == []
    (review,) = (review for review in Review.unmatched(now) if review.run["method"] == "SC-NDB")
    for volume in (now.volume, None):
        result = ResumedRun(review, volume).result
        with np.load(next(review.images_folder.iterdir())) as kept:
            np.testing.assert_array_equal(result.image[0], kept["0_image"])
        assert (result.reference, Review.of(result).finding("one", 0).score) == (None, 2)


def test_its_study_opens_and_exports(stored, scndb):
    study = Study(Path("study"))
    assert [len(question.scale) for question in study.questions] == [3, 5]
    assert all(study.load(trial.images[0]).any() for trial in study.trials("one"))
    answered = [("two", trial.key) in study.responses() for trial in study.trials("two")]
    assert answered == [True] * 6 + [False] * 2
    assert scndb("study", "export", "study", "-o", "again.csv")[0] == 0
    for suffix in ("", "_tests", "_agreement", "_scores", "_marks", "_lesions", "_sensitivity"):
        assert_table_holds(f"again{suffix}.csv", table(f"answers{suffix}.csv"))


@pytest.mark.parametrize("preset", ["default", "paper", "bridge", "baselines/i2sb"])
def test_its_training_runs_end_with_the_same_weights(stored, command, preset):
    """Each was stopped after two of four steps. It holds out ``jones_T2``, but not ``jones_T1``."""
    folder = Path("fit", "twin" if preset == "default" else Path(preset).name)
    options = ["--preset", preset, "--recipe", folder / "recipe.toml", "--device", "cpu"]
    stopped = torch.load(folder / "run/resume.ckpt")["state_dict"]
    code, _, lines = command(train, "fit", "training-scans", "-o", folder / "run", *options)
    assert code == 0
    assert "4 subjects, validating on 1 volumes; resuming at step 2" in lines[0]
    ours, theirs = (
        load_model(folder / f"{name}.safetensors") for name in ("run/model", "finished")
    )
    assert (ours.kind, ours.networks.architecture) == (theirs.kind, theirs.networks.architecture)
    ours, theirs = ours.networks.state_dict(), theirs.networks.state_dict()
    moved = {n: theirs[n] for n in theirs if f"averaged.{n}" in stopped}
    assert distance(ours, moved) < 0.1 * distance(
        {n: stopped[f"averaged.{n}"] for n in moved}, moved
    )


def test_its_adaptation_ends_with_the_same_weights(stored, same_processor, command):
    """It was stopped after four of nine exchanges."""
    stopped = load_file("adapt/progress/server.safetensors")
    options = ["--init", "twin.safetensors", "--steps", 2, "--device", "cpu"]
    code, _, lines = command(train, "adapt", "site-scans", "-o", "adapt", *options)
    assert (code, lines[1].startswith("exchange 5 of 9")) == (0, True)
    assert read_state(Path("adapt/progress")).is_finished
    ours, theirs = map(
        load_file, ("adapt/progress/server.safetensors", "adapt-finished.safetensors")
    )
    assert distance(ours, theirs) < 0.1 * distance(stopped, theirs)
