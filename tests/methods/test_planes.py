"""The methods under 2-D masks."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import coil_kspace, phantom, write_h5

from napari_scndb import Acquisition, InputError, Mask, Volume, acquire, open_sample, reconstruct
from napari_scndb.data.record import decode_plane
from napari_scndb.methods.cascade.batch import MeasuredBatch
from napari_scndb.methods.grappa import Grappa
from napari_scndb.physics.coils.plane_maps import plane_maps, take_block
from napari_scndb.physics.coils.unfolding import Unfolding
from napari_scndb.physics.encoding import encoding_of
from napari_scndb.physics.fourier import center_crop, root_sum_of_squares, to_image, to_kspace
from napari_scndb.physics.patterns import Lattice
from napari_scndb.physics.simulate import sensitivities, unit_axis, with_noise
from napari_scndb.pipeline.stored import sampling_options

MASKS = [
    Mask("caipirinha", 6, factors="3x2", center_lines=14),
    Mask("caipirinha", center_lines=0),
    Mask("poisson", 4, partial_fourier=6 / 8),
    Mask("radial", 8, center_lines=2),
]


@pytest.fixture(scope="module")
def raw():
    return Volume.from_kspace(coil_kspace((1, 8, 47, 62)))


def gain(result):
    return result.metrics.reconstruction.tissue_psnr - result.metrics.zero_filled.tissue_psnr


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("shape", [(1, 1, 20, 40), (2, 5, 33, 37)])
def test_measured_samples_come_back_unchanged_and_padding_stays_empty(cascade, mask, shape):
    full = np.broadcast_to(np.arange(shape[-1]) >= 3, shape[-2:])
    encoding = encoding_of(mask.plane(shape[-2:]) & full, full)
    coils = torch.tensor(encoding.normal(to_image(coil_kspace(shape)) / 100), dtype=torch.cfloat)
    given = MeasuredBatch(coils.norm(dim=1, keepdim=True), encoding.measured, full, coils)
    with torch.no_grad():
        steps = list(cascade.networks.sample(given, 4, lambda: torch.zeros(())))
    for step in steps:
        restored = step.prediction.memory.coils
        kept = encoding.filtered(restored, encoding.measured | ~full)
        torch.testing.assert_close(kept, coils, rtol=0, atol=1e-4)
        assert (restored - kept).abs().max() > 1e-3


def test_compressed_coils_come_back_as_they_were_measured(cascade):
    volume, mask = Volume.from_kspace(coil_kspace((1, 20, 32, 40))), Mask("poisson")
    result = reconstruct(volume, mask, model=cascade, steps=1, samples=2, complex_output=True)
    given = acquire(volume, mask)[0]
    kept = given.encoding.normal(result.coil_images[0])
    np.testing.assert_allclose(kept, given.coil_images, atol=1e-4 * given.scale)
    assert np.isfinite(result.error_bound).all() and result.spread.any()


@pytest.mark.parametrize(("mask", "least"), [(Mask("caipirinha"), 12), (Mask("poisson", 4), 10)])
def test_the_packaged_model_unfolds_a_small_clean_scan_of_16_coils(packaged, mask, least):
    """The head touches the edge of the field of view, where one set of maps fails."""
    image = open_sample().image
    image = to_image(center_crop(to_kspace(image[len(image) // 2]), (128, 128)))
    rng = np.random.default_rng(0)
    coils = center_crop(image, (96, 96)) * sensitivities(unit_axis(96), unit_axis(96), rng, 16)
    coils = with_noise(coils, 1e-3 * np.abs(image).max(), rng)
    result = reconstruct(Volume.from_array(coils[None]), mask, model=packaged)
    assert gain(result) > least


def test_two_sets_of_maps_explain_a_folded_image_and_their_steps_unfold_it():
    maps = sensitivities(unit_axis(48), unit_axis(112), np.random.default_rng(0))
    wide = maps * phantom((1, 48, 112))[0]
    coils = wide[..., :56] + wide[..., 56:]
    encoding = encoding_of(Mask("poisson", 2).plane((48, 56)))
    full = torch.fft.fft2(torch.tensor(coils[None], dtype=torch.cfloat))
    fixed = torch.tensor(np.fft.ifftshift(encoding.measured), dtype=torch.cfloat)
    sets = plane_maps(take_block(full, encoding.calibration_spans), (48, 56))

    def error(sets):
        solved = Unfolding(sets, fixed).solve(torch.fft.ifft2(full * fixed), 1e-3, 20)
        return ((solved - full) * (1 - fixed)).norm() / (full * (1 - fixed)).norm()

    assert error(sets) < 0.5 * min(error(sets[:1]), 1)


@pytest.mark.parametrize("lattice", [Lattice(2, 2, 1), Lattice(1, 3, 2), Lattice(3, 1, 0)])
def test_a_lattice_is_found_at_any_offset_under_a_shutter(lattice):
    rows, columns = np.ogrid[-24:24, -31:31]
    mask = (lattice.coset(rows - 1, columns - 1) == 0) | (np.hypot(rows, columns) < 9)
    found, (row, column) = encoding_of(mask & (np.hypot(rows / 24, columns / 31) < 1)).lattice
    assert found == lattice and lattice.coset(row - 25, column - 32) == 0


@pytest.mark.parametrize("kind", ["poisson", "gaussian_2d", "radial", "spiral"])
@pytest.mark.parametrize("rate", [2, 4, 8])
def test_grappa_refuses_what_is_no_lattice(raw, kind, rate):
    with pytest.raises(InputError, match="only a lattice"):
        reconstruct(raw, Mask(kind, rate), method="grappa")


@pytest.mark.parametrize("factors", ["2x2", "1x3", "2x1"])
def test_grappa_fills_a_lattice_and_keeps_its_samples(raw, factors):
    result = reconstruct(raw, "caipirinha", factors=factors, method="grappa", complex_output=True)
    assert gain(result) > 10 and not result.warnings
    mask = decode_plane(result.settings.sampled_plane)
    kspace = raw.raw.read(0)
    np.testing.assert_allclose(
        to_kspace(result.coil_images[0]) * mask, kspace * mask, atol=1e-5 * np.abs(kspace).max()
    )


def test_grappa_warns_where_a_lattice_amplifies_the_noise():
    coils = with_noise(to_image(coil_kspace((1, 4, 48, 64))[0]), 1, np.random.default_rng(0))
    noisy = Volume.from_array(coils[None])
    result = reconstruct(noisy, Mask("caipirinha", 9), method="grappa", regularisation=0)
    assert gain(result) < 0 and "more power" in str(result.warnings)


def test_a_shift_lowers_the_g_factor(raw):
    plain, shifted = (
        Grappa().noise_amplification(acquire(raw, "caipirinha", factors="1x4", shift=shift)[0])
        for shift in (0, 2)
    )
    assert 0.5 < shifted.mean() < 0.7 * plain.mean()


@pytest.mark.skipif(not shutil.which("bart"), reason="bart is not installed")
def test_bart_takes_a_plane_of_any_size(raw):
    assert gain(reconstruct(raw, "poisson", method="bart", wavelet_weight=0.001)) > 3


@pytest.mark.parametrize("axis", ["last", "first"])
def test_a_mask_of_the_user_s_lies_on_the_volume_and_comes_back_from_the_record(raw, axis):
    mask = Mask("poisson", partial_fourier=0.75).plane((47, 62))
    result = reconstruct(raw, mask, method="zero-filled", phase_axis=axis)
    wanted = root_sum_of_squares(to_image(raw.raw.read(0) * mask))
    np.testing.assert_allclose(result.image[0], wanted, atol=1e-4 * wanted.max())
    assert np.array_equal(sampling_options(result.settings, raw).mask, mask)
    other = reconstruct(raw, mask | mask[::-1], method="zero-filled", phase_axis=axis)
    assert other.settings.identity() != result.settings.identity()


def test_a_rule_masks_without_the_readout_s_oversampling_and_a_whole_mask_with_it():
    whole = Volume.from_kspace(coil_kspace((1, 2, 64, 40)))
    volume = replace(whole, shape=(1, 32, 40), load=lambda: center_crop(whole.image, (32, 40)))
    for mask, rows in ((Mask("poisson"), 32), (Mask("poisson").plane((64, 40)), 64)):
        scan = acquire(volume, mask)
        given, full = scan[0], center_crop(to_image(whole.raw.read(0)), (rows, 40))
        np.testing.assert_allclose(given.coil_images, given.encoding.normal(full), atol=1e-2)
        assert scan.zero_filled(0).shape == (32, 40)


def test_a_magnitude_image_gets_simulated_raw_data(cascade, volume):
    result = reconstruct(volume, "spiral", model=cascade, steps=1)
    assert (result.settings.simulation, result.settings.guide) == ("coils+noise", "raw")
    assert "the model was not trained on 2-D masks" in result.warnings
    trained = replace(cascade, card=replace(cascade.card, masks=["spiral"]))
    assert "2-D" not in str(reconstruct(volume, "spiral", model=trained, steps=1).warnings)


def test_what_cannot_take_a_plane_says_so(cascade, tiny, raw, volume):
    accelerated = Volume.from_kspace(coil_kspace() * Mask("regular", 2).lines(64))
    for given, settings, cause in [
        (raw, {"model": tiny}, "does not take 2-D masks"),
        (raw, {"guide": "mask"}, "needs the guide 'raw'"),
        (raw, {"steps": 1, "samples": 3}, "2 different samples"),
        (raw, {"mask": np.eye(9)}, r"shape \(9, 9\), but k-space has \(47, 62\)"),
        (volume.as_undersampled(), {}, "needs its raw data"),
        (accelerated, {}, "a further mask needs whole lines"),
    ]:
        with pytest.raises(InputError, match=cause):
            reconstruct(given, **{"mask": "poisson", "model": cascade, **settings})


@pytest.mark.parametrize("case", ["empty", "no centre", "one row", "shutter alone"])
def test_odd_planes_stay_finite(cascade, case):
    shape = (1, 40) if case == "one row" else (24, 40)
    mask = Mask("caipirinha").plane(shape)
    if case == "no centre":
        mask[12, 20] = False
    if case == "shutter alone":
        mask = np.hypot(*np.ogrid[-12:12, -20:20]) < 12
    encoding = encoding_of(mask)
    coils = encoding.normal(to_image(coil_kspace((1, 3, *shape))[0])).astype(np.complex64)
    if case == "empty":
        coils[:] = 0
    given = Acquisition(root_sum_of_squares(coils), encoding, coils)
    rngs = [np.random.default_rng(0)]
    *_, last = cascade.restore([given], steps=3, sample=0, rngs=rngs, device="cpu")
    assert np.isfinite(last.error_bound).all()
    assert last.estimate.max() <= 3 * given.zero_filled.max()


def test_the_command_takes_a_lattice_and_a_mask_file(scndb, tmp_path):
    scan = write_h5(tmp_path / "scan.h5", kspace=coil_kspace((1, 4, 48, 64)))
    common = ["reconstruct", scan, "--method", "zero-filled", "--json", "-o"]
    code, text, _ = scndb(*common, tmp_path / "a.h5", "--mask", "caipirinha", "--factors", "3x2")
    first = json.loads(text)["settings"]
    assert (code, first["acceleration"], first["factors"]) == (0, 6, "3x2")
    np.save(tmp_path / "mask.npy", decode_plane(first["sampled_plane"]))
    _, text, _ = scndb(*common, tmp_path / "b.h5", "--mask-file", tmp_path / "mask.npy")
    assert json.loads(text)["settings"]["sampled_plane"] == first["sampled_plane"]
    code, _, (line,) = scndb(*common, tmp_path / "c.h5", "--shift", 1)
    assert code == 1 and "go with --mask caipirinha" in line
