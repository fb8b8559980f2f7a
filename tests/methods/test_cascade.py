from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from builders import TINY_CASCADE, coil_kspace, write_h5

from napari_scndb import (
    InputError,
    Mask,
    Volume,
    acquire,
    load_model,
    open_sample,
    open_volumes,
    reconstruct,
)
from napari_scndb.data.options import Options
from napari_scndb.data.scan import Acquisition
from napari_scndb.methods.cascade.batch import MeasuredBatch
from napari_scndb.methods.cascade.model import CascadeModel
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.physics.coils.compression import compress_coils
from napari_scndb.physics.encoding import encoding_of
from napari_scndb.physics.fourier import keep_lines, root_sum_of_squares, to_image
from napari_scndb.pipeline.run import Run

MASKS = [
    Mask("regular", 3, center_lines=12),
    Mask("regular", 2, center_lines=0),
    Mask("regular", 1, partial_fourier=0.5),
    Mask("random", 8),
    Mask("equispaced_fraction", 4, phase_resolution=0.5),
]


@pytest.fixture
def raw_volume(tmp_path):
    return open_volumes(write_h5(tmp_path / "raw.h5", kspace=coil_kspace()))[0]


def measurement(shape, mask, full=None):
    lines = mask.lines(shape[-1])
    full = np.ones_like(lines) if full is None else full
    coils = keep_lines(to_image(coil_kspace(shape)) / 100, lines & full).astype(np.complex64)
    zero_filled = torch.tensor(root_sum_of_squares(coils)[:, None])
    return MeasuredBatch(zero_filled, lines & full, full, torch.tensor(coils))


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("shape", [(1, 1, 9, 40), (2, 5, 21, 67)])
def test_measured_lines_come_back_unchanged_and_padding_stays_empty(cascade, mask, shape):
    full = np.arange(shape[-1]) >= 3
    given = measurement(shape, mask, full)
    with torch.no_grad():
        steps = list(cascade.networks.sample(given, 4, lambda: torch.zeros(())))
    for step in steps:
        coils = step.prediction.memory.coils
        kept = keep_lines(coils, torch.tensor(given.lines | ~full))
        torch.testing.assert_close(kept, given.coil_images, rtol=0, atol=1e-4)
        assert (coils - kept).abs().max() > 1e-3


@pytest.mark.parametrize("guide", ["mask", "raw"])
def test_a_full_mask_changes_nothing(cascade, raw_volume, guide):
    result = reconstruct(raw_volume, Mask("regular", 1), model=cascade, guide=guide)
    np.testing.assert_array_equal(result.image, result.zero_filled)


@pytest.mark.parametrize("guide", ["mask", "raw"])
def test_the_image_and_its_bound_are_in_the_scans_units(cascade, tmp_path, raw_volume, guide):
    faint = open_volumes(write_h5(tmp_path / "faint.h5", kspace=coil_kspace() * 2.0**-40))[0]
    one, other = (reconstruct(v, MASKS[0], model=cascade, guide=guide) for v in (raw_volume, faint))
    np.testing.assert_allclose(other.image * 2.0**40, one.image, atol=0.05)
    np.testing.assert_allclose(other.error_bound * 2.0**40, one.error_bound, rtol=0.02)
    assert one.error_bound.min() > 0


def test_slices_under_different_masks_share_a_batch(cascade, raw_volume):
    slices = [acquire(raw_volume, mask)[index] for index, mask in enumerate(MASKS[:2])]

    def restore(items):
        rngs = [np.random.default_rng(0) for _ in items]
        return list(cascade.restore(items, steps=2, sample=0, rngs=rngs, device="cpu"))[-1].estimate

    np.testing.assert_array_equal(restore(slices), np.vstack([restore([s]) for s in slices]))


def changed(cascade, **settings):
    networks = CascadeNetworks(replace(cascade.architecture, **settings)).eval()
    networks.load_state_dict(cascade.networks.state_dict())
    return replace(cascade, networks=networks)


@pytest.mark.parametrize("first", [1, 0.3])
def test_the_estimate_is_the_weighted_mean_of_the_steps(cascade, first):
    networks = changed(cascade, first_step_weight=first).networks
    with torch.no_grad():
        steps = list(networks.sample(measurement((1, 4, 16, 64), MASKS[0]), 3, lambda: 0))
    mean = np.average([step.prediction.image for step in steps], axis=0, weights=[first, 2, 3])
    np.testing.assert_allclose(steps[-1].estimate, mean, atol=1e-5)


@pytest.mark.parametrize(("fewest", "n_restored"), [(8, [8, 8]), (6, [6, 8])])
def test_only_a_noisy_slice_is_compressed_further(cascade, monkeypatch, fewest, n_restored):
    rng, encoding = np.random.default_rng(0), encoding_of(MASKS[0].lines(64))
    clean = to_image(coil_kspace((1, 16, 48, 64))[0])
    coils = [encoding.normal(clean + size * rng.normal(size=clean.shape)) for size in (9, 1e-4)]
    slices = [Acquisition(root_sum_of_squares(own), encoding, own.astype("F")) for own in coils]
    compress = Mock(wraps=compress_coils)
    monkeypatch.setattr("napari_scndb.methods.cascade.model.compress_coils", compress)
    model = changed(cascade, fewest_coils=fewest)
    (step,) = model.restore(slices, steps=1, sample=0, rngs=[rng, rng], device="cpu")
    counts = [call.args[-1] for call in compress.call_args_list for _ in call.args[0]]
    assert (counts, step.estimate.shape) == (n_restored, (2, 48, 64))


@pytest.mark.parametrize("guide", ["mask", "raw"])
def test_a_run_finds_the_bound_once(cascade, monkeypatch, raw_volume, guide):
    bound = cascade.networks.raw.bound if guide == "raw" else cascade.networks.image.bound
    monkeypatch.setattr(bound, "forward", Mock(wraps=bound.forward))
    *_, last = Run(raw_volume, Options(model=cascade, guide=guide, steps=6)).trace(0)
    assert bound.forward.call_count == 1 and last.error_bound.min() > 0


def test_samples_work_at_one_step(cascade, volume):
    assert reconstruct(volume, model=cascade, steps=1, samples=4).spread.max() > 0
    with pytest.raises(InputError, match="4 different samples"):
        reconstruct(volume, model=cascade, steps=1, samples=5)


def test_raw_data_takes_its_own_number_of_steps(cascade, raw_volume):
    steps = [
        reconstruct(raw_volume, model=cascade, guide=g).settings.steps for g in ("mask", "raw")
    ]
    assert steps == [TINY_CASCADE.default_steps, TINY_CASCADE.default_raw_steps]


@pytest.mark.parametrize(
    ("mask", "n_coils", "is_well_posed"),
    [
        (Mask("regular", 2), 4, True),
        (Mask("regular", 6), 8, True),
        (Mask("caipirinha"), 8, True),
        (Mask("poisson"), 8, True),
        (Mask("regular", 2), 1, False),
        (Mask("regular", 4), 2, False),
        (Mask("regular", 2, center_lines=12), 8, False),
        (Mask("regular", 8), 8, False),
        (Mask("regular", 2, partial_fourier=7 / 8), 8, False),
        (Mask("poisson", 8), 16, False),
    ],
)
def test_only_well_posed_scans_take_fewer_steps(cascade, quick_path, mask, n_coils, is_well_posed):
    volume = Volume.from_kspace(coil_kspace((1, n_coils, 128, 128)))

    def steps(**settings):
        return Run(volume, Options.of(mask, **settings)).result.settings.steps

    model = load_model(quick_path)
    assert steps(model=model) == (2 if is_well_posed else 4)
    assert (steps(model=model, steps=3), steps(model=cascade)) == (3, 4)
    assert mask.is_plane or steps(model=model, guide="mask") == 4


def test_bands_of_rows_give_the_whole_slices_image(cascade, raw_volume, monkeypatch):
    whole = reconstruct(raw_volume, MASKS[0], model=cascade).image
    monkeypatch.setattr("napari_scndb.methods.cascade.line_state._BAND_SAMPLES", 2500)
    np.testing.assert_allclose(
        reconstruct(raw_volume, MASKS[0], model=cascade).image, whole, atol=0.3
    )


@pytest.mark.parametrize("guide", ["mask", "raw"])
def test_skipping_the_air_keeps_the_body_and_the_airs_level(packaged, monkeypatch, guide):
    head = np.pad(open_sample().image[12, ::5, ::3], [(38, 38), (0, 0)])
    volume, settings = Volume.from_array(head), {"simulation": "coils+noise", "steps": 1}
    quick = reconstruct(volume, MASKS[0], model=packaged, guide=guide, **settings)
    monkeypatch.setattr(CascadeModel, "skips_noise", False)
    whole = reconstruct(volume, MASKS[0], model=packaged, guide=guide, **settings)
    scores = [result.metrics.reconstruction.tissue_psnr for result in (quick, whole)]
    assert scores[0] == pytest.approx(scores[1], abs=0.3) and scores[0] != scores[1]
    assert quick.image[0, :12].mean() == pytest.approx(whole.image[0, :12].mean(), rel=0.25)
    # The first rows are skipped, and those from 20 on are restored air.
    for image in (quick.image[0], quick.error_bound[0]):
        assert image[:12].mean() == pytest.approx(image[20:26].mean(), rel=0.25)


def test_each_later_step_sees_the_state_of_eq_3(cascade):
    given, noise = measurement((1, 2, 16, 64), MASKS[0]), torch.randn(1, 1, 16, 64)
    with torch.no_grad():
        first, second = cascade.networks.sample(given, 2, lambda: noise)
    # From m = 1 to m = 1/2, where the bridge's variance is 1/2.
    wanted = (first.estimate + given.zero_filled) / 2 + 0.01 * 0.5**0.5 * noise
    torch.testing.assert_close(second.state, wanted)


def test_the_coils_that_compression_leaves_out_stay_in_the_image(cascade):
    """Independent coils cannot be compressed: half of their power lies in the eight that go."""
    noise = np.random.default_rng(0).standard_normal((1, 16, 32, 64, 2), np.float32)
    kspace = noise.view(np.complex64)[..., 0] * (np.abs(np.arange(64) - 32) < 6)
    lines = np.arange(64) != 2
    full = np.ones(64, bool)
    coils = to_image(kspace[0])
    given = Acquisition(root_sum_of_squares(coils), encoding_of(lines, full), coils)
    (step,) = cascade.restore([given], steps=1, sample=0, rngs=[None], device="cpu")
    assert np.square(step.estimate).sum() == pytest.approx(
        np.square(given.zero_filled).sum(), rel=0.1
    )


@pytest.mark.parametrize("guide", ["mask", "raw"])
def test_steps_after_the_fourth_keep_its_bound(cascade, guide):
    given = measurement((1, 4, 16, 64), MASKS[0])
    given = given if guide == "raw" else replace(given, coil_images=None)
    with torch.no_grad():
        steps = cascade.networks.sample(given, 6, lambda: torch.zeros(()))
        third, fourth, *later = [step.prediction.log_bound for step in steps][2:]
    assert not torch.equal(third, fourth)
    assert all(torch.equal(bound, fourth) for bound in later)
