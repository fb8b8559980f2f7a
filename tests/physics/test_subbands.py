import numpy as np
import pytest
import torch

from napari_scndb import InputError, contourlet, inverse_contourlet
from napari_scndb.physics.subbands import direction_vectors, frequency_response


@pytest.mark.parametrize("shape", [(32, 32), (31, 45), (2, 30, 17), (6, 10), (1, 1), (2, 3)])
def test_exactly_invertible(shape):
    image = torch.from_numpy(np.random.default_rng(0).normal(size=shape))
    subbands = contourlet(image)
    assert (inverse_contourlet(subbands) - image).abs().max() < 1e-13
    if min(shape[-2:]) > 3:
        subbands.bands[0][..., 3, :, :] = 0
        assert (inverse_contourlet(subbands) - image).abs().max() > 1e-3


@pytest.mark.parametrize(("level", "frequency"), [(0, 0.35), (1, 0.125), (2, 0.0625)])
@pytest.mark.parametrize("direction", range(8))
def test_a_grating_lands_in_its_wedge(direction, level, frequency):
    down, across = np.round(direction_vectors()[direction] * frequency * 256) / 256
    y, x = np.ogrid[:256, :256]
    bands = contourlet(np.cos(2 * np.pi * (down * y + across * x))).bands
    power = np.array([band.square().mean(dim=(1, 2)) for band in bands])
    assert power[level, direction] > 0.9 * power.sum()


def test_the_first_four_directions_hold_vertical_detail():
    stripes = np.tile([1.0, 0, -1, 0], (16, 4))
    power = contourlet(stripes).bands[0].square().sum(dim=(1, 2))
    assert power[:4].sum() > 1e6 * power[4:].sum()


@pytest.mark.parametrize("shape", [(16, 24), (13, 19)])
def test_backpropagation_is_the_adjoint(shape):
    torch.manual_seed(0)
    x, elsewhere = torch.randn(2, *shape, dtype=torch.float64)

    def forward(image):
        subbands = contourlet(image)
        return torch.cat([part.flatten() for part in (*subbands.bands, subbands.lowpass)])

    y = torch.randn_like(forward(x))
    _, adjoint = torch.autograd.functional.vjp(forward, elsewhere, y)
    assert (forward(x) @ y).item() == pytest.approx((x * adjoint).sum().item(), rel=1e-10)


def test_gradients():
    image = torch.rand(6, 7, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: tuple(contourlet(x, 2, 4).bands), image)


def test_a_complex_image_is_refused():
    with pytest.raises(InputError, match="real image"):
        contourlet(np.ones((4, 4), complex))


def test_the_frequency_response_peaks_in_the_wedge():
    gain = frequency_response((64, 96), level=1, direction=5)
    down, across = np.round(direction_vectors()[5] * 0.125 * (64, 96)).astype(int)
    assert gain[32 + down, 48 + across] > 0.9
    assert gain[32 + down, 48 - across] < 0.3
