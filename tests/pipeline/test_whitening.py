"""A noise scan whitens the coils on the way into a method, and nothing else shows it."""

import json

import numpy as np
import pytest
from builders import coil_kspace
from raw_builders import close, complex_noise

from napari_scndb import InputError, Mask, Volume, reconstruct
from napari_scndb.methods.grappa import Grappa
from napari_scndb.physics.coils.whitening import Whitening, noise_covariance
from napari_scndb.physics.fourier import root_sum_of_squares, to_image

KSPACE = coil_kspace((1, 8, 48, 64))[0]
TRUTH = root_sum_of_squares(to_image(KSPACE))
LINES = Mask("regular", 2).lines(64)
MIXING = np.eye(8) + 0.15 * complex_noise(8, 8)
FAULTY = np.diag([0.3] * 7 + [15])


def volume(mixing, lines=LINES, has_noise_scan=True, turn=lambda kspace: kspace):
    kspace = (KSPACE + np.tensordot(mixing, complex_noise(8, 48, 64, seed=1), 1)) * lines
    noise = mixing @ complex_noise(8, 4000, seed=2) if has_noise_scan else None
    return Volume.from_kspace(turn(kspace), axes="coil,row,column", noise=noise)


def error(result):
    return np.linalg.norm(result.image[0] - TRUTH) / np.linalg.norm(TRUTH)


def magnitude_alone(acquisition):
    return root_sum_of_squares(Grappa().restore_slice(acquisition))


@pytest.mark.parametrize("method", ["scndb", "grappa", magnitude_alone])
def test_one_faulty_coil_costs_little(method):
    plain, whitened = (
        reconstruct(volume(FAULTY, has_noise_scan=known), method=method) for known in (False, True)
    )
    assert error(whitened) < 0.35 * error(plain)
    np.testing.assert_array_equal(whitened.zero_filled, plain.zero_filled)
    assert [json.loads(r.record_text())["whitened"] for r in (plain, whitened)] == [False, True]


@pytest.mark.parametrize("turn", [lambda k: k, lambda k: k.swapaxes(1, 2)], ids=["last", "first"])
def test_the_method_sees_white_noise_and_the_result_is_in_the_files_coils(turn):
    seen = []

    def as_it_is(acquisition):
        seen.append(acquisition.kspace)
        return acquisition.coil_images

    scan = volume(MIXING, turn=turn)
    result = reconstruct(scan, method=as_it_is, complex_output=True)
    close(result.coil_images[0], to_image(scan.raw.read(0)))
    close(result.image, scan.image)
    own = turn(scan.raw.read(0)).reshape(8, -1)
    applied = np.linalg.lstsq(own.T, seen[0].reshape(8, -1).T)[0].T @ MIXING
    covariance = applied @ applied.conj().T
    close(covariance / covariance[0, 0], np.eye(8), 0.08)


def test_the_image_is_the_root_sum_of_squares_of_the_coil_images():
    result = reconstruct(volume(FAULTY), method="grappa", complex_output=True)
    close(result.image, root_sum_of_squares(result.coil_images))


@pytest.mark.parametrize("method", ["scndb", "grappa"])
def test_a_full_mask_returns_the_input_even_with_a_faulty_coil(method):
    scan = volume(FAULTY, True)
    result = reconstruct(scan, np.ones(64), method=method, complex_output=True)
    close(result.image, scan.image)
    close(result.coil_images[0], to_image(scan.raw.read(0)))


@pytest.mark.parametrize("n_samples", [3, 500])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_a_dead_coil_and_a_short_noise_scan_do_no_harm(n_samples, scale):
    noise = complex_noise(8, n_samples) * (np.arange(8) > 0)[:, None] * scale
    whitening = Whitening.of(noise_covariance(noise))
    images = to_image(KSPACE * np.float32(scale))
    close(whitening.undone(whitening.whitened(images)), images, 1e-4)


def test_silence_whitens_nothing_and_bad_noise_is_refused():
    def opened(noise):
        return Volume.from_kspace(KSPACE, axes="coil,row,column", noise=noise)

    assert opened(np.zeros((8, 50), "c8")).raw.noise_covariance is None
    for bad in (complex_noise(7, 50), np.full((8, 50), np.nan, "c8")):
        with pytest.raises(InputError, match="noise"):
            opened(bad)
