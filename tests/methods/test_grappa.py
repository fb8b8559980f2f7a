import numpy as np
import pytest
from builders import coil_kspace, write_h5

from napari_scndb import InputError, Mask, acquire, open_volumes, reconstruct
from napari_scndb.data.metrics import score
from napari_scndb.methods.grappa import Grappa
from napari_scndb.physics.fourier import root_sum_of_squares, to_image, to_kspace
from napari_scndb.physics.masks import calibration_lines


def textbook_grappa(kspace, lines, ridge):
    """Five readout points on the nearest measured line of either side, and one ridge."""
    padded = np.pad(kspace, ((0, 0), (2, 2), (0, 0)))
    points = np.concatenate([padded[:, shift : shift + kspace.shape[1]] for shift in range(5)])
    center, measured = np.flatnonzero(calibration_lines(lines)), np.flatnonzero(lines)
    filled = kspace.copy()
    for gap in set(np.diff(measured)) & set(range(2, len(center))):
        known, wanted = center[:-gap], measured[:-1][np.diff(measured) == gap]
        sources, ends = (
            np.vstack([points[..., at], points[..., at + gap]]).reshape(2 * len(points), -1)
            for at in (known, wanted)
        )
        gram = sources @ sources.conj().T
        gram += ridge * gram.diagonal().mean() * np.eye(len(gram))
        mixing = np.linalg.solve(gram, sources).conj().T
        for offset in range(1, gap):
            weights = kspace[..., known + offset].reshape(len(kspace), -1) @ mixing
            filled[..., wanted + offset] = (weights @ ends).reshape(*kspace.shape[:2], -1)
    return root_sum_of_squares(to_image(filled))


@pytest.mark.parametrize(
    "name",
    ["brain_pulseq-1_16coil", "brain_iraki-1_16coil", "phantom_pulseq-3_4coil", "brain_midas-1_t1"],
)
def test_it_matches_a_grappa_whose_ridge_was_chosen_with_the_reference(shared, name):
    volume = open_volumes(shared / f"mri/kspace/{name}.h5")[0]
    n_center = 24 if volume.shape[-1] > 100 else 16
    for mask in [*(Mask("regular", r, center_lines=n_center) for r in (2, 3, 4)), Mask()]:
        given = acquire(volume, mask)[0]
        kspace = to_kspace(given.coil_images) * given.mask
        best = max(
            score(volume.image[0], textbook_grappa(kspace, given.mask, ridge)).tissue_psnr
            for ridge in (1e-4, 1e-3, 1e-2, 5e-2)
        )
        ours = reconstruct(volume, mask, method="grappa").metrics.reconstruction.tissue_psnr
        assert ours > best - 0.5, mask


def test_a_magnitude_volume_gets_noisy_coils(volume):
    result = reconstruct(volume, Mask("regular", 2, center_lines=12), method="grappa")
    assert result.settings.simulation == "coils+noise"
    assert result.metrics.reconstruction.tissue_psnr > result.metrics.zero_filled.tissue_psnr + 5


def test_noise_is_amplified_more_at_a_higher_rate(tmp_path):
    volume = open_volumes(write_h5(tmp_path / "raw.h5", kspace=coil_kspace((1, 8, 48, 64))))[0]
    full, double, fourfold = (
        Grappa(0).noise_amplification(acquire(volume, Mask("regular", rate))[0]).mean()
        for rate in (1, 2, 4)
    )
    assert full == pytest.approx(1, abs=0.03)
    assert full < double < fourfold


def test_it_needs_a_centre(volume):
    with pytest.raises(InputError, match="cannot calibrate"):
        reconstruct(volume, Mask("regular", 2, center_lines=0), method="grappa")
