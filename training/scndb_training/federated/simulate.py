"""Made-up sites: undersampled k-space files from fully sampled scans."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from napari_scndb.data.volume import Volume
from napari_scndb.io.atomic import write_atomically
from napari_scndb.physics.fourier import center_crop, to_image, to_kspace
from napari_scndb.physics.masks import MAX_SEED, Mask
from scndb_training.data.corpus import with_slices
from scndb_training.data.simulated_raw import with_simulated_kspace


@dataclass(frozen=True)
class Scanner:
    """How one made-up site records its scans."""

    mask: str = "equispaced_fraction"
    coils: int = 8
    noise: float = 0.01
    matrix: int = 160
    """Larger images lose their outer k-space."""

    def scan(self, volume: Volume, seed: int) -> Volume:
        """Fully sampled raw data: the volume's own, or simulated from its magnitudes."""
        if volume.raw:
            return volume
        rows, columns = (min(side, self.matrix) for side in volume.shape[1:])
        smaller = np.abs(to_image(center_crop(to_kspace(volume.image), (rows, columns))))
        return with_simulated_kspace(Volume.from_array(smaller), seed, self.noise, self.coils)

    def protocol(self, volumes: Iterable[Volume], rate: float, seed: int) -> dict[str, "Planned"]:
        """By file name, a one-slice scan of each slice with coils and a mask of its own."""
        rng = np.random.default_rng(seed)
        slices = (with_slices(v, [index]) for v in volumes for index in range(v.shape[0]))
        return {
            f"scan-{number:03}.h5": (self.scan(one, own), Mask(self.mask, rate, seed=own))
            for number, one in enumerate(slices)
            for own in [int(rng.integers(MAX_SEED))]
        }


Planned = tuple[Volume, Mask]


def write_site(folder: Path, scans: dict[str, Planned]) -> None:
    """The files hold the measured lines and their mask, and nothing else."""
    if folder.exists():
        return  # written whole by an earlier start of this run
    with write_atomically(folder, overwrite=False) as draft:
        draft.mkdir()
        for name, (volume, mask) in scans.items():
            write_kspace(draft / name, volume, mask)


def write_kspace(path: Path, volume: Volume, mask: Mask | None) -> None:
    assert volume.raw
    kspace = np.stack([volume.raw.read(index) for index in range(volume.shape[0])])
    content = io.BytesIO()  # HDF5 itself would print pages on a full disk
    with h5py.File(content, "w") as file:
        if mask:
            file["mask"] = lines = mask.lines(kspace.shape[-1])
            kspace = kspace * lines
        file["kspace"] = kspace
    path.write_bytes(content.getbuffer())
