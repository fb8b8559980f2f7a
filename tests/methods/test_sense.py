import numpy as np
import pytest
from builders import coil_kspace

from napari_scndb import InputError, Mask, Volume, acquire, reconstruct
from napari_scndb.physics.coils.espirit import espirit_maps
from napari_scndb.physics.fourier import root_sum_of_squares, to_kspace


def scan(shape=(1, 8, 48, 64), scale=1.0):
    return Volume.from_kspace(scale * coil_kspace(shape))


@pytest.mark.parametrize("shape", [(1, 8, 48, 64), (1, 8, 49, 63)])
def test_espirit_finds_the_coils_weights(shape):
    full = acquire(scan(shape), Mask("regular", 1))[0].coil_images
    acquisition = acquire(scan(shape), Mask("regular", 3, center_lines=16))[0]
    maps = espirit_maps(acquisition.coil_images, acquisition.encoding)
    image = root_sum_of_squares(full)
    along = np.abs((maps.conj() * full).sum(axis=0)) / image
    assert along[image > 30].min() > 0.995


@pytest.mark.parametrize(
    "mask",
    [
        Mask("regular", 3, center_lines=16),
        Mask("caipirinha", 4, center_lines=16),
        Mask("poisson", 3, center_lines=16),
    ],
)
def test_it_unfolds_lines_and_planes_and_keeps_the_measured_samples(mask):
    volume = scan()
    result = reconstruct(volume, mask, method="sense", complex_output=True)
    metrics, acquisition = result.metrics, acquire(volume, mask)[0]
    assert metrics.reconstruction.tissue_psnr > metrics.zero_filled.tissue_psnr + 8
    kept = to_kspace(result.coil_images[0]) * acquisition.mask
    np.testing.assert_allclose(kept, acquisition.kspace, atol=0.01)


def test_the_units_do_not_matter():
    usual, tiny = (
        reconstruct(scan(scale=scale), Mask("regular", 2), method="sense").image / scale
        for scale in (1.0, 1e-22)
    )
    np.testing.assert_allclose(tiny, usual, atol=0.05)


def test_too_few_coils_get_a_warning_and_bad_settings_a_refusal():
    result = reconstruct(scan((1, 2, 48, 64)), Mask("regular", 4, center_lines=8), method="sense")
    assert any("fewer coils" in text for text in result.warnings)
    for settings, cause in (
        ({"center_lines": 0}, "cannot calibrate"),
        ({"iterations": 0}, "1 to 1000"),
        ({"tikhonov_weight": -1}, "from 0 to 1"),
    ):
        with pytest.raises(InputError, match=cause):
            reconstruct(scan(), Mask("regular", 3), method="sense", **settings)
