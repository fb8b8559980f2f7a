"""All that can run on a CUDA GPU, beside the CPU where the results should agree."""

from dataclasses import asdict

import numpy as np
import pytest
import torch
from builders import coil_kspace, write_h5, write_undersampled
from raw_builders import complex_noise

from napari_scndb import Mask, Volume, load_model, open_sample, open_volumes, reconstruct
from napari_scndb.data.metrics import score
from napari_scndb.data.options import Options
from napari_scndb.physics.simulate import NOISY_COILS
from napari_scndb.pipeline.run import Run
from scndb_training.cli import main
from scndb_training.data.corpus import thinned

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(scope="module")
def head():
    return thinned(open_sample(), 3)


def on_both(volume, *arguments, **settings):
    gpu, cpu = (reconstruct(volume, *arguments, device=d, **settings) for d in (None, "cpu"))
    assert gpu.settings.device.startswith("cuda")
    return gpu, cpu


def assert_agree(gpu, cpu):
    ours, theirs = gpu.metrics.reconstruction, cpu.metrics.reconstruction
    assert ours.tissue_psnr == pytest.approx(theirs.tissue_psnr, abs=0.1)


@pytest.mark.parametrize("mask", [Mask(), Mask("regular", 3, partial_fourier=0.75)], ids=str)
@pytest.mark.parametrize("guide", ["none", "mask", "raw"])
def test_the_packaged_model_agrees_with_the_cpu(packaged, head, guide, mask):
    simulation = NOISY_COILS if guide == "raw" else "coils"
    assert_agree(*on_both(head, mask, model=packaged, guide=guide, simulation=simulation))


@pytest.mark.parametrize("guide", ["none", "mask", "raw"])
def test_float32_agrees_closely_with_the_cpu(full_precision, packaged, tmp_path, guide):
    volume = open_volumes(write_h5(tmp_path / "raw.h5", kspace=coil_kspace()))[0]
    gpu, cpu = on_both(volume, model=packaged, guide=guide, steps=2)
    assert gpu.metrics.reconstruction.psnr == pytest.approx(
        cpu.metrics.reconstruction.psnr, abs=0.05
    )


@pytest.mark.parametrize("n_coils", [1, 4, 20, 40])
def test_any_number_of_coils_agrees_with_the_cpu(full_precision, packaged, tmp_path, n_coils):
    kspace = coil_kspace((2, n_coils, 64, 64))
    kspace += 0.002 * np.random.default_rng(0).standard_normal(kspace.shape)
    (volume,) = open_volumes(write_h5(tmp_path / "raw.h5", kspace=kspace))
    assert_agree(*on_both(volume, model=packaged))


@pytest.mark.parametrize("kind", ["caipirinha", "poisson"])
def test_a_plane_agrees_with_the_cpu(packaged, head, kind):
    assert_agree(*on_both(head, Mask(kind), model=packaged))


@pytest.mark.parametrize("worst_gain", [2, 20])
def test_whitened_complex_samples_agree_with_the_cpu(full_precision, packaged, worst_gain):
    mixing = np.diag([1] * 7 + [worst_gain])
    kspace = coil_kspace((2, 8, 48, 64)) + 0.3 * mixing.diagonal()[:, None, None] * complex_noise(
        2, 8, 48, 64
    )
    volume = Volume.from_kspace(
        kspace, axes="slice,coil,row,column", noise=mixing @ complex_noise(8, 4000)
    )
    gpu, cpu = on_both(volume, Mask("regular", 2), model=packaged, samples=4, complex_output=True)
    assert gpu.is_whitened
    for name in ("zero_filled", "image", "coil_images"):
        ours, theirs = getattr(gpu, name), getattr(cpu, name)
        assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


def test_the_scores_are_numpy_s(packaged, head):
    result = reconstruct(head, model=packaged, device="cuda")
    expected = asdict(score(head.image, result.image))
    assert asdict(result.metrics.reconstruction) == pytest.approx(expected, rel=1e-9)


def test_a_step_has_arrived_when_it_is_given(packaged, head):
    """It is copied while the next one runs."""
    run = Run(head, Options.of(model=packaged, device="cuda", steps=6))
    seen = [(news.step, news.step.mapped(np.copy)) for news in run.restore(0, 1, 2)]
    torch.cuda.synchronize()
    assert [step.t for step, _ in seen] == [20, 17, 13, 10, 7, 3]
    for later, at_once in seen:
        np.testing.assert_array_equal(later.estimate, at_once.estimate)
        np.testing.assert_array_equal(later.state, at_once.state)


def test_a_gpu_with_little_memory_takes_smaller_batches(packaged):
    volume = open_sample()
    expected = reconstruct(volume, model=packaged, device="cuda")
    run = Run(volume, Options.of(model=packaged, device="cuda"))
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 500e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert_agree(run.complete(), expected)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert run.batch_size < len(volume.image)


def test_the_bridge_kind_agrees_with_the_cpu(tiny, volume):
    assert_agree(*on_both(volume, model=tiny, steps=3))


def test_the_paper_model_and_the_denoiser_agree_with_the_cpu(head):
    assert_agree(*on_both(head, model="paper", steps=4, denoise=1))


def test_fit_trains_and_resumes(command, cascade_path, tmp_path):
    (tmp_path / "data").mkdir()
    write_h5(tmp_path / "data/a.h5", kspace=coil_kspace())
    arguments = ["fit", tmp_path / "data", "-o", tmp_path / "run", "--init", cascade_path]
    arguments += ["--device", "cuda", "--workers", 1, "--steps"]
    assert command(main, *arguments, 3)[0] == 0
    code, _, lines = command(main, *arguments, 7)
    assert (code, any("resuming at step 3" in line for line in lines)) == (0, True)
    assert load_model(tmp_path / "run/model.safetensors").card.training["step"] > 0


def test_adapt_agrees_with_the_cpu(command, cascade_path, tmp_path):
    scans, losses = write_undersampled(tmp_path / "scans", n_scans=2, n_coils=3), []
    for device in ("cuda", "cpu"):
        arguments = [
            "-o",
            tmp_path / device,
            "--init",
            cascade_path,
            "--steps",
            2,
            "--device",
            device,
        ]
        assert command(main, "adapt", scans, *arguments)[0] == 0
        losses.append(load_model(tmp_path / device / "model.safetensors").card.scores)
    assert losses[0] == pytest.approx(losses[1], rel=0.05)
