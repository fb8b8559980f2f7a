import numpy as np
import pytest

from napari_scndb.physics.fourier import keep_lines, to_image, to_kspace
from napari_scndb.physics.simulate import sensitivities, unit_axis


def test_golden_values_on_odd_sizes():
    kspace = to_kspace(np.arange(15.0).reshape(3, 5))
    expected = [27.110883, -3.294556j, 11.180340j]
    np.testing.assert_allclose(kspace[[1, 1, 0], [2, 3, 2]], expected, atol=1e-6)


def test_a_centred_point_has_constant_real_kspace():
    image = np.zeros((5, 7))
    image[2, 3] = 1
    np.testing.assert_allclose(to_kspace(image), np.full((5, 7), 35**-0.5), atol=1e-15)


@pytest.mark.parametrize("shape", [(6, 8), (5, 7), (2, 4, 9)])
def test_keeping_columns_equals_masking_kspace(shape):
    rng = np.random.default_rng(0)
    image = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    mask = np.arange(shape[-1]) % 3 == 1
    np.testing.assert_allclose(to_image(to_kspace(image)), image, atol=1e-12)
    np.testing.assert_allclose(
        keep_lines(image, mask), to_image(to_kspace(image) * mask), atol=1e-12
    )


@pytest.mark.parametrize("n_coils", [1, 8])
def test_simulated_coils_keep_the_magnitude_and_add_phase(n_coils):
    maps = sensitivities(unit_axis(31), unit_axis(40), np.random.default_rng(0), n_coils)
    np.testing.assert_allclose((abs(maps) ** 2).sum(axis=0), 1, atol=1e-5)
    assert np.angle(maps[0]).std() > 0.3
