"""Files that release 0.1.0 wrote."""

import shutil
from pathlib import Path

import pytest
from builders import phantom, write_nifti

from napari_scndb import Volume, load_model, open_sample, reconstruct
from napari_scndb.methods.packaged import earlier_weights
from scndb_training.cli import main

HERE = Path(__file__).parent


def test_its_checkpoint_draws_the_same_images():
    model, volume = (
        load_model(earlier_weights("f2c27cb6")),
        Volume.from_array(open_sample().image[12]),
    )
    simulated = reconstruct(volume, model=model, device="cpu")
    intact = reconstruct(volume.as_undersampled(), model=model, reference=volume, device="cpu")
    scores = [result.metrics.reconstruction.psnr for result in (simulated, intact)]
    assert scores == pytest.approx([36.192, 50.093], abs=0.005)


def test_its_training_run_resumes(command, tmp_path):
    scan = write_nifti(tmp_path / "scan.nii", phantom())
    (tmp_path / "run").mkdir()
    shutil.copy(HERE / "resume-1.ckpt", tmp_path / "run/resume.ckpt")
    options = ["-o", tmp_path / "run", "--recipe", HERE / "recipe.toml", "--steps", 3]
    code, _, lines = command(main, "fit", scan, *options)
    assert (code, "resuming at step 2" in lines[0]) == (0, True)
    assert load_model(tmp_path / "run/model.safetensors").card.training["step"] == 3
