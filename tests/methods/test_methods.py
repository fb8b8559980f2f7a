import json
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
from builders import coil_kspace, phantom

from napari_scndb import InputError, Mask, Volume, acquire, open_volumes, reconstruct
from napari_scndb.data.captions import caption_of
from napari_scndb.data.volume import RawData
from napari_scndb.methods import METHODS
from napari_scndb.methods.method import SliceMethod, Step
from napari_scndb.physics.fourier import keep_lines, root_sum_of_squares, to_image
from napari_scndb.review.journal import read_json

needs_bart = pytest.mark.skipif(not shutil.which("bart"), reason="needs the program bart")


@dataclass(frozen=True)
class Toy(SliceMethod):
    gain: float = 2.0
    upside_down: bool = False

    title = "Toy"

    def restore_slice(self, acquisition):
        image = self.gain * root_sum_of_squares(acquisition.coil_images)
        return image[::-1] if self.upside_down else image


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(METHODS, "toy", f"{__name__}:Toy")


def raw_volume(kspace, full_lines=None):
    full_lines = np.ones(kspace.shape[-1], bool) if full_lines is None else full_lines
    volume = Volume.from_array(root_sum_of_squares(to_image(kspace * full_lines)))
    raw = RawData(kspace.__getitem__, kspace.shape[-2:], full_lines)
    return replace(volume, source="kspace", raw=raw)


def test_a_new_method_takes_one_row(toy, scndb, scan_file, tmp_path):
    options = ["--method", "toy", "-p", "gain=3", "-p", "upside-down=yes", "--json"]
    code, printed, _ = scndb("reconstruct", scan_file, "-o", tmp_path / "out.h5", *options)
    summary, (saved,) = json.loads(printed), open_volumes(tmp_path / "out.h5")
    assert (code, summary["method"], summary["settings"]["model_sha256"]) == (0, "Toy", None)
    assert saved.provenance["settings"]["parameters"] == {"gain": 3, "upside_down": True}
    scan = acquire(open_volumes(scan_file)[0], simulation="coils+noise")
    np.testing.assert_allclose(saved.image[1], 3 * scan.zero_filled(1)[::-1], rtol=1e-6)


def test_a_new_method_is_a_study_s_condition_too(toy, scndb, scan_file, tmp_path):
    conditions = ["-c", "reference", "-c", "toy:gain=1,mask=regular,partial_fourier=7/8"]
    assert scndb("study", "create", tmp_path, "-o", tmp_path / "s", *conditions)[0] == 0
    (case,) = read_json(next(tmp_path.rglob("*key.json")))["cases"]
    (settings,) = filter(None, (image["settings"] for image in case["images"].values()))
    assert (settings["parameters"]["gain"], settings["partial_fourier"]) == (1, 0.875)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "spirit"}, "unknown method 'spirit'"),
        ({"method": "toy", "gian": 1}, "toy has no setting 'gian'; it has gain, upside_down"),
        ({"gain": 1}, "scndb has no setting 'gain'"),
        ({"method": "toy", "gain": "much"}, "gain must be a number"),
        ({"method": "toy", "upside_down": "maybe"}, "yes or no"),
        ({"method": "toy", "steps": 2}, "one step"),
        ({"method": "toy", "guide": "mask"}, "does not take the guide"),
        ({"method": "toy", "simulation": "plain"}, "needs coils"),
        ({"mask": np.ones(64), "partial_fourier": 0.75}, "takes no partial fourier"),
    ],
)
def test_settings_that_do_not_fit_the_method_are_refused(toy, volume, options, cause):
    with pytest.raises(InputError, match=cause):
        reconstruct(volume, **options)


def test_a_raw_method_gets_noisy_coils_from_a_magnitude_volume_and_says_so(toy, tiny, volume):
    result = reconstruct(volume, Mask("regular", 1), method="toy", gain=1)
    assert "SIMULATED (coils+noise)" in caption_of(result)
    # Only one part of each coil's complex noise lies along the signal: 1% over sqrt(2 × 8).
    noise = (result.image - volume.image)[volume.image > 50].std()
    assert noise == pytest.approx(0.0025 * np.percentile(volume.image, 99.5), rel=0.1)
    ours = reconstruct(volume, Mask("regular", 1), model=tiny, simulation="coils+noise")
    assert ours.settings.guide == "raw"
    np.testing.assert_array_equal(ours.zero_filled, result.zero_filled)
    with pytest.raises(InputError, match="works on raw k-space"):
        reconstruct(volume.as_undersampled(), method="toy")


def test_zero_filled_returns_its_input(volume):
    result = reconstruct(volume, method="zero-filled")
    np.testing.assert_array_equal(result.image[2], acquire(volume).zero_filled(2))
    assert result.metrics.reconstruction == result.metrics.zero_filled
    assert result.error_bound is None


def test_an_error_bound_is_averaged_over_samples_and_lines_up(tiny, monkeypatch):
    gains = iter([1, 3] * 3)

    def restore(model, acquisitions, **_):
        images = np.stack([item.zero_filled for item in acquisitions])
        yield Step(2, images, images, 9 * images)
        yield Step(1, images, images, next(gains) * images)

    monkeypatch.setattr(type(tiny), "restore", restore)
    volume = Volume.from_array(phantom())
    result = reconstruct(volume, model=tiny, steps=2, samples=2, phase_axis="first", batch_size=1)
    np.testing.assert_allclose(result.error_bound, 2 * result.zero_filled, rtol=1e-6)


@needs_bart
@pytest.mark.parametrize("shape", [(45, 63), (46, 64), (48, 61), (47, 62)])
@pytest.mark.parametrize("keep_measured", [False, True])
def test_bart_restores_any_size_in_its_own_units(shape, keep_measured):
    volume = raw_volume(1e-5 * coil_kspace((1, 6, *shape)))
    result = reconstruct(volume, Mask(acceleration=2), method="bart", keep_measured=keep_measured)
    assert result.metrics.reconstruction.psnr > result.metrics.zero_filled.psnr + 5


@needs_bart
def test_bart_keeps_measured_lines_and_leaves_padding_empty():
    volume = raw_volume(coil_kspace((1, 4, 48, 64)), np.abs(np.arange(64) - 32) < 20)
    kept, smoothed = (
        reconstruct(
            volume, Mask("regular", 1), method="bart", wavelet_weight=0.1, keep_measured=keep
        )
        for keep in (True, False)
    )
    np.testing.assert_allclose(kept.image, volume.image, atol=1e-3)
    assert np.abs(smoothed.image - volume.image).max() > 1


@needs_bart
def test_bart_needs_calibration_lines(volume):
    with pytest.raises(InputError, match="cannot calibrate: it needs 3 adjacent lines"):
        reconstruct(volume, Mask("regular", 2, center_lines=0), method="bart")


def test_each_slice_has_its_own_lines_and_padding_is_not_counted(tiny):
    full_lines = np.arange(64) >= 8
    lines = np.array([Mask(seed=seed).lines(64) & full_lines for seed in (0, 1, 2)])
    lines[2] = False
    kspace = coil_kspace((3, 2, 48, 64)) * lines[:, None, None]
    volume = raw_volume(kspace, full_lines)
    volume = replace(volume, source="undersampled", raw=replace(volume.raw, mask=lines))
    scan = acquire(volume)
    assert not np.array_equal(*lines[:2])
    for index in (0, 1):
        given = scan[index]
        np.testing.assert_array_equal([given.mask, given.full_lines], [lines[index], full_lines])
        np.testing.assert_allclose(given.coil_images, to_image(kspace[index]), atol=1e-3)
        assert not keep_lines(given.coil_images, ~given.mask).round(3).any()
    assert 56 / lines[:2].sum(1).max() <= scan.true_acceleration <= 56 / lines[:2].sum(1).min()
    result = reconstruct(volume, model=tiny)
    assert result.settings.sampled_lines[1] == tuple(np.flatnonzero(lines[1]))
    assert result.image[1].any()
    assert not result.image[2].any()
