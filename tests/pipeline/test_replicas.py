import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from builders import coil_kspace, phantom, write_h5
from scipy import ndimage

from napari_scndb import InputError, Mask, Volume, acquire, noise_maps, reconstruct

CLEAN = coil_kspace((1, 6, 64, 64))
BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "noise.py"))
MIXING = np.eye(6) + 0.4j * np.eye(6, k=1) + np.diag([0, 0, 0, 0, 0.5, 1])


def noise(shape, seed=0, mixing=MIXING):
    """``[coil, ...]``, unequal and correlated."""
    white = np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]
    return np.tensordot(mixing, white, 1).astype(np.complex64)


def noisy(seed=0, lines=1, **more):
    kspace = (CLEAN[0] + noise(CLEAN.shape[1:], seed)) * lines
    return Volume.from_kspace(kspace, axes="coil,row,column", **more)


def inside(maps):
    return ndimage.binary_erosion(maps.result.body(0), iterations=3)


@pytest.mark.parametrize("rate", [2, 3])
def test_sense_s_g_factor_is_the_analytic_one(rate):
    volume, mask = noisy(), Mask("regular", rate, center_lines=12)
    maps = noise_maps(volume, mask, method="sense", replicas=16)
    theory = BENCHMARK["analytic_g_factor"](acquire(volume, mask)[0], MIXING @ MIXING.conj().T)
    assert np.median((maps.g_factor[0] / theory)[inside(maps)]) == pytest.approx(1, abs=0.05)
    assert theory[inside(maps)].max() > 1.2


@pytest.mark.parametrize(
    ("mask", "settings"),
    [
        (Mask("regular", 1), {"method": "zero-filled"}),
        (Mask("regular", 2, center_lines=12), {"method": "grappa", "phase_axis": "first"}),
        (Mask("caipirinha", 4, center_lines=16), {"method": "sense"}),
    ],
)
@pytest.mark.parametrize("noise_scan", [None, 30 * noise((6, 2000), 99)], ids=["none", "scan"])
def test_the_noise_is_that_of_true_repeats(mask, settings, noise_scan):
    volumes = [noisy(seed, noise=noise_scan) for seed in range(4)]
    repeats = np.stack([reconstruct(own, mask, **settings).image[0] for own in volumes])
    maps = noise_maps(volumes[0], mask, replicas=4, **settings)
    truth = repeats.var(axis=0, ddof=1)[inside(maps)].mean() ** 0.5
    assert np.mean(maps.noise[0][inside(maps)] ** 2) ** 0.5 == pytest.approx(truth, rel=0.15)


def test_a_noise_scan_gives_the_covariance():
    """Its one noisy coil is not the data's, so the map shows which of the two was believed."""
    stated = noise((6, 2000), mixing=np.diag([4, 1, 1, 1, 1, 1]))
    own, told = (
        noise_maps(noisy(**more), Mask("regular", 1), method="zero-filled", replicas=4)
        for more in ({}, {"noise": stated})
    )
    weight = np.abs(acquire(noisy(), Mask("regular", 1))[0].coil_images[0]) / own.result.image[0]
    assert np.corrcoef((told.noise[0] / own.noise[0])[inside(own)], weight[inside(own)])[0, 1] > 0.8


def test_accelerated_raw_data_have_the_g_factor_of_the_same_mask():
    mask = Mask("regular", 2, center_lines=16)
    full, fast = (
        noise_maps(volume, given, method="sense", replicas=4).medians(0)
        for volume, given in ((noisy(), mask), (noisy(lines=mask.lines(64)), None))
    )
    assert fast["g_factor"] == pytest.approx(full["g_factor"], rel=0.07)


def test_a_magnitude_image_has_its_own_noise_and_one_that_is_undersampled_is_refused():
    image = phantom((3, 96, 96)) + 20 + np.random.default_rng(1).normal(0, 3, (3, 96, 96))
    volume = Volume.from_array(image)
    maps = noise_maps(volume, Mask("regular", 1), method="zero-filled", replicas=4)
    assert np.median(maps.noise[1]) == pytest.approx(3.1, rel=0.12)
    assert maps.medians(1)["g_factor"] == pytest.approx(1, abs=0.05)
    assert np.isnan(maps.snr[[0, 2]]).all()
    for given, settings, cause in (
        (volume.as_undersampled(), {}, "need raw data or a full scan"),
        (volume, {"replicas": 1}, "from 2 to"),
        (volume, {"slices": [3]}, "from 0 to 2"),
    ):
        with pytest.raises(InputError, match=cause):
            noise_maps(given, method="zero-filled", **settings)


def test_a_blank_slice_has_no_snr():
    volume = Volume.from_kspace(np.vstack([0 * CLEAN, CLEAN]))
    maps = noise_maps(volume, Mask("regular", 2), method="sense", replicas=2, slices=[0])
    assert maps.medians(0) == {"snr": None, "g_factor": None}


def test_the_command_writes_the_maps(scndb, tmp_path):
    path = write_h5(tmp_path / "raw.h5", kspace=noisy().raw.read(0)[None])
    options = ("--method", "sense", "--mask", "regular", "--acceleration", 2, "--replicas", 2)
    command = ("noise", path, "-o", tmp_path / "maps.npz", *options, "-p", "center_lines=12")
    code, printed, _ = scndb(*command, "--json")
    same = noise_maps(noisy(), Mask("regular", 2, center_lines=12), method="sense", replicas=2)
    assert (code, json.loads(printed)["slices"]) == (0, [{"slice": 0, **same.medians(0)}])
    np.testing.assert_array_equal(np.load(tmp_path / "maps.npz")["g_factor"], same.g_factor)
    assert scndb(*command)[0] == 1
    assert "median SNR" in scndb(*command, "--overwrite")[1]


def test_the_snr_is_that_of_real_repeats(shared):
    repeats = np.load(shared / "extra" / "phantom_pulseq-3_repeats.npz")["kspace"]
    volumes = [Volume.from_kspace(kspace, axes="coil,row,column") for kspace in repeats]
    maps = noise_maps(volumes[0], Mask("regular", 1), method="zero-filled", replicas=4)
    images = np.stack([volume.image[0] for volume in volumes])
    snr = BENCHMARK["snr_of_repeats"](images, inside(maps))
    assert np.median((maps.snr[0] / snr)[inside(maps)]) == pytest.approx(1, abs=0.2)
