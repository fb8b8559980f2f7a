import numpy as np
import pytest
import torch
from builders import coil_kspace, phantom

from napari_scndb import Mask
from napari_scndb.physics.coils import algebra
from napari_scndb.physics.coils.compression import compress_coils, n_needed_coils
from napari_scndb.physics.coils.kernel import Calibration, NearbyRows, ReadoutPoints
from napari_scndb.physics.coils.maps import subspace_maps
from napari_scndb.physics.fourier import keep_lines, to_image
from napari_scndb.physics.masks import calibration_lines

CPU = torch.device("cpu")


def problem(mask, width, turns=0):
    coils = torch.tensor(to_image(coil_kspace((1, 8, 48, width))), dtype=torch.complex64)
    coils = coils * torch.exp(2j * torch.pi * turns * torch.linspace(-1, 1, width) ** 2)
    lines = mask.lines(width)
    return coils, lines, torch.fft.fft(keep_lines(coils, torch.tensor(lines)))


@pytest.mark.parametrize("rows", [NearbyRows(48, 2, CPU), ReadoutPoints(48, 5, CPU)])
@pytest.mark.parametrize("width", [64, 67])
@pytest.mark.parametrize("kind", ["regular", "equispaced_fraction"])
def test_the_kernel_fills_the_gaps_and_nothing_else(rows, width, kind):
    coils, lines, spectrum = problem(Mask(kind, 2, center_lines=16), width)
    fill = Calibration(spectrum, lines, calibration_lines(lines), rows).kernel(1e-4)(spectrum)
    assert not fill[..., np.fft.ifftshift(lines)].any()
    lacking = torch.fft.fft(coils) - spectrum
    assert (lacking - fill).norm() < 0.4 * lacking.norm()


@pytest.mark.parametrize("rows", [NearbyRows(48, 2, CPU), ReadoutPoints(48, 5, CPU)])
def test_a_few_rows_at_a_time_give_the_same_lines(rows, monkeypatch):
    _, lines, spectrum = problem(Mask("regular", 3, center_lines=16), 64)
    kernel = Calibration(spectrum, lines, calibration_lines(lines), rows).kernel(1e-3)
    whole = kernel.of_rows(slice(None))(spectrum)
    monkeypatch.setattr("napari_scndb.physics.coils.kernel._WEIGHTS_AT_ONCE", 1500)
    assert (kernel(spectrum) - whole).norm() < 1e-5 * whole.norm()


def test_the_kernel_and_its_gradient_are_adjoint():
    _, lines, spectrum = problem(Mask("random", 3, center_lines=16), 64)
    calibration = Calibration(spectrum, lines, calibration_lines(lines), NearbyRows(48, 2, CPU))
    kernel = calibration.kernel(np.linspace(0.01, 0.1, 64).round(1) + 0.01)
    x, y = torch.randn(2, *spectrum.shape, dtype=torch.complex64, generator=torch.Generator())
    forward, (adjoint,) = torch.autograd.functional.vjp(kernel, (x,), y)
    torch.testing.assert_close(
        (y.conj() * forward).sum(), (adjoint.conj() * x).sum(), rtol=1e-3, atol=0
    )


def test_a_gap_longer_than_the_centre_stays_empty():
    _, lines, spectrum = problem(Mask("regular", 8, center_lines=4), 64)
    calibration = Calibration(spectrum, lines, calibration_lines(lines), NearbyRows(48, 2, CPU))
    assert calibration.n_filled == 0
    assert not calibration.kernel(0.01)(spectrum).any()


@pytest.mark.parametrize("turns", [0, 2])
def test_subspace_maps_explain_the_coils_under_steep_phase(turns):
    coils, lines, spectrum = problem(Mask("regular", 4, center_lines=12), 96, turns)
    maps = subspace_maps(spectrum, calibration_lines(lines))
    explained = (maps.conj() * coils).sum(dim=1).abs() / maps.norm(dim=1) / coils.norm(dim=1)
    assert explained[phantom((1, 48, 96)) > 30].mean() > 0.99


@pytest.mark.parametrize(
    ("n_strong", "rate", "n_needed"), [(2, 2, 4), (2, 4, 6), (2, 8, 8), (7, 2, 7), (11, 2, 8)]
)
def test_coils_are_needed_for_their_signal_or_for_the_rate(n_strong, rate, n_needed):
    rng, lines = np.random.default_rng(0), Mask(acceleration=rate).lines(128)
    sources = rng.normal(size=(16, 48, 128, 2)).astype("f").view("F")[..., 0]
    sources[:n_strong] *= 20
    mixed = np.einsum("cs,srx->crx", np.linalg.qr(rng.normal(size=(16, 16)))[0], sources)
    measured = keep_lines(mixed, lines).astype("F")
    assert {n_needed_coils(unit * measured, lines, 8) for unit in (1e-25, 1, 1e25)} == {n_needed}
    assert n_needed_coils(0 * measured, lines, 8) <= n_needed


def test_compression_keeps_the_signal_in_few_coils_and_accounts_for_the_rest():
    coils = torch.tensor(to_image(coil_kspace((1, 16, 48, 64))), dtype=torch.complex64)
    coils += torch.randn(coils.shape, dtype=coils.dtype, generator=torch.Generator())
    full, lines = np.ones(64, bool), Mask("regular", 4, center_lines=8).lines(64)
    kept, rest, _ = compress_coils(coils, full, full, 6)
    power = coils.norm(dim=1, keepdim=True).square()
    torch.testing.assert_close(
        kept.norm(dim=1, keepdim=True).square() + rest, power, rtol=1e-3, atol=0
    )
    assert rest.mean() == pytest.approx(10, rel=0.15)  # ten coils of unit noise
    measured = keep_lines(coils, torch.tensor(lines))
    kept, rest, _ = compress_coils(measured, lines, full, 6)
    torch.testing.assert_close(keep_lines(kept, torch.tensor(lines)), kept, rtol=0, atol=1e-3)
    assert rest.mean() == pytest.approx(10, rel=0.15)


@pytest.mark.parametrize("overlap", [0, 0.3, 1])
def test_halfway_between_two_bases_products_give_the_decomposition_s_result(overlap):
    drawn = torch.randn(3, 40, 16, dtype=torch.complex64, generator=torch.Generator())
    one, apart = algebra.orthonormal(drawn).chunk(2, dim=-1)
    halfway = one.lerp(overlap * one + (1 - overlap**2) ** 0.5 * apart, 0.5)
    torch.testing.assert_close(algebra.made_orthonormal(halfway), algebra.orthonormal(halfway))
