"""<A x, y> = <x, A* y>, in double precision on odd and even sizes."""

import numpy as np
import pytest
import torch

from napari_scndb.physics.fourier import (
    keep_lines,
    mismatch,
    to_image,
    to_kspace,
    with_measured_lines,
)
from napari_scndb.physics.simulate import sensitivities, unit_axis

pytestmark = pytest.mark.parametrize("shape", [(6, 8), (7, 9)])


def noise(shape, seed):
    return np.random.default_rng(seed).normal(size=(*shape, 2)).view(complex)[..., 0]


def lopsided(width):
    return np.arange(width) % 3 == 1


def assert_adjoint(forward, adjoint, shape):
    x = noise(shape, 0)
    y = noise(forward(x).shape, 1)
    assert adjoint(y).shape == x.shape
    assert np.vdot(forward(x), y) == pytest.approx(np.vdot(x, adjoint(y)), rel=1e-10)


def test_the_fourier_transform(shape):
    assert_adjoint(to_kspace, to_image, shape)
    with pytest.raises(AssertionError):
        assert_adjoint(to_kspace, to_kspace, shape)


def test_encoding_by_coils_and_a_mask(shape):
    maps = sensitivities(*map(unit_axis, shape), np.random.default_rng(0), 3)
    lines = lopsided(shape[1])
    assert_adjoint(
        lambda image: to_kspace(keep_lines(maps * image, lines)),
        lambda kspace: (maps.conj() * to_image(kspace * lines)).sum(axis=0),
        shape,
    )


def test_keeping_lines_of_a_batch_of_tensors(shape):
    lines = np.array([lopsided(shape[1]), ~lopsided(shape[1])])

    def project(images):
        return keep_lines(torch.from_numpy(images), torch.from_numpy(lines)).numpy()

    assert_adjoint(project, project, (2, 3, *shape))
    images = noise((2, 3, *shape), 2)
    np.testing.assert_allclose(project(images)[1], keep_lines(images[1], lines[1]), atol=1e-12)


def test_data_consistency_changes_the_measured_lines_alone(shape):
    lines, estimate, truth = lopsided(shape[1]), noise(shape, 0), noise(shape, 1)
    measured = keep_lines(truth, lines)
    consistent = with_measured_lines(estimate, measured, lines)
    wanted = np.where(lines, to_kspace(truth), to_kspace(estimate))
    np.testing.assert_allclose(to_kspace(consistent), wanted, atol=1e-12)
    np.testing.assert_allclose(mismatch(measured, consistent, lines), 0, atol=1e-12)
