"""BART's ESPIRiT with L1 wavelets as a model, so that it takes the same path and the same mask."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from napari_scndb.data.scan import Acquisition
from napari_scndb.errors import InputError
from napari_scndb.methods.model import Model, ModelCard, Step
from napari_scndb.physics.fourier import root_sum_of_squares, to_kspace
from napari_scndb.physics.masks import (
    MASK_KINDS,
    MAX_ACCELERATION,
    MIN_ACCELERATION,
    Lines,
    calibration_lines,
)

_ITERATIONS = 60


class CannotCalibrate(InputError):
    """ESPIRiT found no coil maps. The file then counts for neither side."""


class Bart(Model[torch.nn.Module]):
    kind = "bart"

    def __init__(self, weight: float) -> None:
        """``weight`` is that of the wavelet term, on BART's own scaling of the data."""
        if not shutil.which("bart"):
            raise InputError("the program bart is not installed; on Debian: apt-get install bart")
        if not 0 < weight < 1:
            raise InputError(f"BART's wavelet weight must lie between 0 and 1, not {weight:g}")
        rates = [float(MIN_ACCELERATION), MAX_ACCELERATION]
        card = ModelCard(f"BART {weight:g}", list(MASK_KINDS), rates, ["raw"])
        super().__init__(torch.nn.Module(), card)
        self.weight = weight

    @property
    def method(self) -> str:
        return "BART"

    def restore(
        self,
        acquisitions: Sequence[Acquisition],
        *,
        guide: str,
        steps: int,
        rngs: Sequence[np.random.Generator],
        device: str,
    ) -> Iterator[Step]:
        inputs = np.stack([item.zero_filled for item in acquisitions])
        yield Step(1, inputs, np.stack([self._solve(item) for item in acquisitions]))

    def _solve(self, acquisition: Acquisition) -> NDArray[np.float32]:
        assert acquisition.coil_images is not None and acquisition.mask is not None
        scale = float(acquisition.zero_filled.max())
        if scale == 0:
            return acquisition.zero_filled
        # BART finds the mask from exact zeros.
        kspace = to_kspace(acquisition.coil_images / scale) * acquisition.mask
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            _write(folder / "kspace", kspace)
            calibration = _calibration(acquisition.mask, len(kspace))
            failure = _run(folder, "ecalib", *calibration, "kspace", "maps")
            maps = None if failure else _read(folder / "maps", kspace.shape)
            if maps is None or not np.isfinite(maps).all() or not maps.any():
                raise CannotCalibrate(f"ESPIRiT cannot calibrate ({failure or 'empty maps'})")
            options = ("-S", "-e", "-l1", "-r", str(self.weight), "-i", str(_ITERATIONS))
            if failure := _run(folder, "pics", *options, "kspace", "maps", "image"):
                raise InputError(f"bart pics failed ({failure})")
            image = _read(folder / "image", (1, *kspace.shape[1:]))
        magnitude = scale * root_sum_of_squares((maps * image).sum(axis=0))
        # Along an odd side BART's centre lies one pixel further on than ours.
        return self._checked(np.roll(magnitude, [-(n % 2) for n in magnitude.shape], (0, 1)))


def _calibration(lines: Lines, n_coils: int) -> tuple[str, ...]:
    """Two soft sets of maps and a kernel that fits the centre: on ``val``, the defaults fail where
    anatomy touches the edge or the centre is narrow."""
    kernel = min(max(-(-int(calibration_lines(lines).sum()) // 3), 3), 6)
    return "-m", str(min(2, n_coils)), "-S", "-k", str(kernel)


def _run(folder: Path, *arguments: str) -> str | None:
    """BART's last words if it failed."""
    # The same number of threads as the networks get.
    environment = {**os.environ, "OMP_NUM_THREADS": str(torch.get_num_threads())}
    done = subprocess.run(
        ["bart", *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode == 0:
        return None
    return (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1]


def _write(stem: Path, coils: NDArray) -> None:
    """BART's arrays are column-major, so its header lists the axes backwards."""
    n_coils, rows, columns = coils.shape
    stem.with_suffix(".hdr").write_text(f"# Dimensions\n{columns} {rows} 1 {n_coils}\n")
    coils.astype(np.complex64).tofile(stem.with_suffix(".cfl"))


def _read(stem: Path, shape: tuple[int, ...]) -> NDArray[np.complex64]:
    """One array of ``shape`` for each set of maps."""
    return np.fromfile(stem.with_suffix(".cfl"), np.complex64).reshape(-1, *shape)
