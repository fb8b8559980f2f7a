from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from builders import coil_kspace, phantom, write_h5

from napari_scndb import InputError, Mask, Volume, acquire, open_volumes, reconstruct
from napari_scndb.data.geometry import Geometry
from napari_scndb.data.options import Options
from napari_scndb.physics.fourier import keep_lines
from napari_scndb.pipeline.run import Run


def assert_same_image(one, other, tolerance=1e-4):
    np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * np.abs(other).max())


@pytest.mark.parametrize("scale", [1e-6, 1e4])
@pytest.mark.parametrize("guide", ["none", "mask", "raw"])
def test_scaling_the_input_only_scales_the_result(full_precision, packaged, tmp_path, guide, scale):
    def run(factor):
        path = write_h5(tmp_path / "raw.h5", kspace=coil_kspace((1, 4, 48, 64)) * factor)
        return reconstruct(open_volumes(path)[0], model=packaged, guide=guide, steps=2)

    plain, scaled = run(1), run(scale)
    assert_same_image(scaled.image / scale, plain.image, 1e-3)
    assert scaled.metrics.reconstruction.psnr == pytest.approx(
        plain.metrics.reconstruction.psnr, abs=0.01
    )


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (5, 7), (1, 40), (40, 1), (33, 47), (70, 21)])
@pytest.mark.parametrize("guide", ["none", "mask", "raw"])
def test_any_slice_size_works(packaged, tmp_path, shape, guide):
    path = write_h5(tmp_path / "raw.h5", kspace=coil_kspace((1, 2, *shape)))
    volume = open_volumes(path)[0]
    result = reconstruct(volume, model=packaged, guide=guide)
    assert result.image.shape == (1, *shape)
    assert result.image.dtype == np.float32
    assert 0 <= result.image.min() <= result.image.max() < 3 * volume.image.max()
    assert (result.metrics.reconstruction.ssim is None) == (min(shape) < 7)


def test_empty_slices_stay_empty(packaged):
    image = phantom()
    image[1] = 0
    result = reconstruct(Volume.from_array(image), model=packaged, steps=2)
    assert not result.image[1].any()
    assert result.image[0].any()
    assert reconstruct(Volume.from_array(0 * image), model=packaged).metrics is None


def test_slice_order_changes_nothing_and_the_seed_does(tiny, volume):
    forwards = reconstruct(volume, Mask(seed=3), model=tiny, steps=3, samples=2)
    run = Run(volume, Options(model=tiny, seed=3, steps=3, samples=2))
    for index in (2, 0, 1):
        assert len(list(run.restore(index))) == 6
    np.testing.assert_array_equal(run.result.image, forwards.image)
    lines = Mask(seed=3).lines(64)
    one, two = (
        reconstruct(volume, lines, model=tiny, steps=3, simulation="plain", seed=seed)
        for seed in (0, 1)
    )
    np.testing.assert_array_equal(one.zero_filled, two.zero_filled)
    assert not np.allclose(one.image, two.image)


def test_stopping_within_a_slice_leaves_it_unfinished(tiny, volume):
    run = Run(volume, Options(model=tiny, steps=3))
    next(run.restore(0))
    assert np.isnan(run.result.image).all()
    assert run.result.metrics is None


def test_the_reference_reaches_only_the_metrics(tiny, tmp_path):
    kspace, target = coil_kspace(), phantom((2, 48, 64))
    unmeasured = kspace + 5 * ~Mask().lines(64)
    one = write_h5(tmp_path / "a.h5", kspace=kspace, reconstruction_rss=target)
    two = write_h5(tmp_path / "b.h5", kspace=unmeasured, reconstruction_rss=3 * target[::-1])
    first, second = (reconstruct(open_volumes(path)[0], model=tiny) for path in (one, two))
    assert_same_image(first.image, second.image)
    assert first.metrics != second.metrics


def test_a_simulation_hands_the_model_no_raw_data(volume):
    acquisition = acquire(volume)[0]
    given = [f.name for f in fields(acquisition) if np.any(getattr(acquisition, f.name))]
    assert given == ["zero_filled", "encoding"]


def test_the_two_simulations(volume):
    plain = np.abs(keep_lines(volume.image[0], Mask().lines(64)))
    assert_same_image(acquire(volume, simulation="plain").zero_filled(0), plain)
    assert np.abs(acquire(volume).zero_filled(0) - plain).max() > 5
    assert_same_image(acquire(volume, np.ones(64)).zero_filled(0), volume.image[0])


def test_the_first_phase_axis_is_a_transpose(tiny, volume):
    turned = Volume.from_array(volume.image.swapaxes(1, 2))
    along_rows = reconstruct(turned, model=tiny, phase_axis="first")
    assert_same_image(along_rows.image.swapaxes(1, 2), reconstruct(volume, model=tiny).image)


def test_an_undersampled_image_is_taken_as_it_is(tiny, volume):
    simulated = reconstruct(volume, model=tiny, guide="none")
    acquired = Volume.from_array(simulated.zero_filled, (3, 1, 1)).as_undersampled()
    alone = reconstruct(acquired, model=tiny)
    assert_same_image(alone.image, simulated.image)
    assert (alone.metrics, alone.true_acceleration, alone.settings.simulation) == (None,) * 3
    assert reconstruct(acquired, model=tiny, reference=volume).metrics == simulated.metrics
    named = reconstruct(acquired, Mask(), model=tiny)
    assert_same_image(named.image, reconstruct(volume, model=tiny).image)
    assert (named.settings.guide, named.settings.simulation) == ("mask", None)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"spacing": (3, 1, 1.1)}, "spacing"),
        ({"orientation": np.array([-1.0, 0, 0, 0, 1, 0])}, "orientation"),
        ({"positions": np.outer([1, 2, 3], [0, 0, 3.0])}, "3.00 mm away"),
    ],
)
def test_a_reference_must_match_in_geometry(tiny, volume, change, cause):
    placed = Geometry((3, 1, 1), np.array([1.0, 0, 0, 0, 1, 0]), np.outer([0, 1, 2], [0, 0, 3.0]))
    acquired = replace(volume, geometry=placed).as_undersampled()
    with pytest.raises(InputError, match=cause):
        reconstruct(
            acquired, model=tiny, reference=replace(volume, geometry=replace(placed, **change))
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"guide": "raw"}, "needs raw k-space"),
        ({"steps": 21}, "from 1 to 20"),
        ({"samples": 5}, "4 different samples"),
        ({"device": "cuda:99"}, "not available"),
        ({"simulation": "other"}, "unknown simulation"),
        ({"mask": np.ones(63)}, "63 entries"),
        ({"mask": np.fft.ifftshift(np.abs(np.arange(64) - 32) < 8)}, "skips the centre"),
        ({"mask": np.eye(48, 64)}, "skips the centre"),
    ],
)
def test_bad_settings_are_refused(tiny, volume, options, cause):
    with pytest.raises(InputError, match=cause):
        reconstruct(volume, model=tiny, **options)


def test_settings_outside_the_training_are_flagged(tiny, volume):
    assert reconstruct(volume, model=tiny).warnings == ()
    warnings = reconstruct(volume, Mask("magic", 12), model=tiny).warnings
    assert warnings == (
        "the model was not trained on magic masks",
        "the model was trained for 4× to 8×, not 12×",
    )
    warnings = reconstruct(volume, model=tiny, partial_fourier=0.75).warnings
    assert warnings == ("the model was not trained on partial Fourier",)


@pytest.mark.parametrize("axes", [(-1,), (-2,), (-2, -1)])
def test_a_mirrored_acquisition_still_fits_its_mask(tmp_path, axes):
    volume = open_volumes(write_h5(tmp_path / "raw.h5", kspace=coil_kspace()))[0]
    mirrored = acquire(volume, Mask("random"))[0].mirrored(axes)
    assert_same_image(keep_lines(mirrored.coil_images, mirrored.mask), mirrored.coil_images)
    assert_same_image(np.linalg.norm(mirrored.coil_images, axis=0), mirrored.zero_filled)


@pytest.mark.parametrize("guide", ["none", "mask", "raw"])
def test_the_batch_size_changes_only_round_off(tiny, tmp_path, guide):
    kspace = coil_kspace((5, 4, 48, 64))
    kspace[1] = 0
    volume, order = open_volumes(write_h5(tmp_path / "raw.h5", kspace=kspace))[0], []
    options = {"model": tiny, "guide": guide, "steps": 2, "samples": 2}
    alone = reconstruct(volume, **options)
    batched = reconstruct(volume, batch_size=3, on_slice=lambda i, _: order.append(i), **options)
    assert_same_image(batched.image, alone.image)
    assert_same_image(batched.spread, alone.spread, 1e-2)
    assert order == [0, 1, 2, 3, 4]
    assert not batched.image[1].any()


def test_the_batch_is_halved_when_memory_runs_out(tiny, monkeypatch):
    volume, restore, sizes = Volume.from_array(phantom((9, 48, 64))), type(tiny).restore, []
    expected, most = reconstruct(volume, model=tiny).image, 3

    def cramped(model, acquisitions, **options):
        sizes.append(len(acquisitions))
        if len(acquisitions) > most:
            raise torch.OutOfMemoryError
        return restore(model, acquisitions, **options)

    monkeypatch.setattr(type(tiny), "restore", cramped)
    assert_same_image(reconstruct(volume, model=tiny, batch_size=8).image, expected)
    assert sizes == [8, 4, 2, 2, 2, 2, 1]
    most = 0
    with pytest.raises(InputError, match="too little free memory"):
        reconstruct(volume, model=tiny)
