"""Sweep a method of your own against SC-NDB:  python own_method.py kspace.npy report.html"""

import sys

import numpy as np

import napari_scndb as scndb


def low_rank(acquisition: scndb.Acquisition, rank: int = 20) -> np.ndarray:
    """Alternate between a low rank in each coil's image and the measured lines."""
    assert acquisition.coil_images is not None and acquisition.mask is not None
    coils: np.ndarray = acquisition.coil_images
    skipped = np.fft.ifftshift(~acquisition.mask)
    for _ in range(10):
        u, s, vh = np.linalg.svd(coils, full_matrices=False)
        coils = (u[..., :rank] * s[:, None, :rank]) @ vh[:, :rank]
        coils = acquisition.coil_images + np.fft.ifft(np.fft.fft(coils) * skipped)
    return coils


kspace = np.load(sys.argv[1])  # complex [slice, coil, row, column]
volume = scndb.Volume.from_kspace(kspace, spacing=1.0)
found = scndb.sweep(volume, method=[low_rank, "scndb"], acceleration=[2, 4], lesions=True)
print(*found.answers, sep="\n")
found.write_report(sys.argv[2], overwrite=True)
