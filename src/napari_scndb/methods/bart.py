"""ESPIRiT with L1 wavelets, by the program BART."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.scan import Acquisition
from napari_scndb.errors import InputError
from napari_scndb.methods.method import CannotCalibrate, SliceMethod
from napari_scndb.physics.encoding import ENCODINGS
from napari_scndb.physics.fourier import to_image, to_kspace

_ITERATIONS = 60


@dataclass(frozen=True)
class Bart(SliceMethod):
    wavelet_weight: float = 0.01
    """On BART's own scaling of the data. The default scored best on real ``val`` scans."""
    keep_measured: bool = True
    """Put the measured lines back at the end."""

    title = "BART"
    encodings = ENCODINGS
    fewest_calibration_lines = 3

    def __post_init__(self) -> None:
        if not shutil.which("bart"):
            raise InputError("the program bart is not installed; on Debian: apt-get install bart")
        if not 0 < self.wavelet_weight < 1:
            raise InputError(
                f"BART's wavelet weight must lie between 0 and 1, not {self.wavelet_weight:g}"
            )

    def restore_slice(self, acquisition: Acquisition) -> NDArray[np.complex64]:
        measured, encoding = acquisition.coil_images, acquisition.encoding
        assert measured is not None and encoding is not None
        scale = float(acquisition.zero_filled.max())
        # BART's images differ from ours by a shift and a phase, unless 4 divides each side. Rows
        # that do not alias can be added as they are; the rest is added as skipped lines.
        n_coils, rows, _ = measured.shape
        n_added = -rows % 4 if encoding.measured.ndim == 1 else 0
        given = encoding.forward(np.pad(measured / scale, [(0, 0), (0, n_added), (0, 0)]))
        sides = [(size, size + -size % 4) for size in given.shape[1:]]
        own = [slice(n // 2 - size // 2, n // 2 + (size + 1) // 2) for size, n in sides]
        kspace = np.zeros((n_coils, *(n for _, n in sides)), np.complex64)
        kspace[:, own[0], own[1]] = given  # BART finds the mask from exact zeros
        solved = self._solve(kspace, encoding.n_calibration_lines)
        coils = scale * to_image(to_kspace(solved)[:, own[0], own[1]])[:, :rows]
        if self.keep_measured:
            coils = encoding.consistent(coils, measured)
        return encoding.filtered(coils, encoding.full_lines)

    def _solve(self, kspace: NDArray, n_center: int) -> NDArray[np.complex64]:
        """The coil images of ``kspace``, ``[coil, row, column]``."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            _write(folder / "kspace", kspace)
            failure = _run(folder, "ecalib", *_calibration(n_center, len(kspace)), "kspace", "maps")
            maps = None if failure else _read(folder / "maps", kspace.shape)
            if maps is None or not np.isfinite(maps).all() or not maps.any():
                raise CannotCalibrate(f"ESPIRiT cannot calibrate ({failure or 'empty maps'})")
            options = ("-S", "-e", "-l1", "-r", str(self.wavelet_weight), "-i", str(_ITERATIONS))
            if failure := _run(folder, "pics", *options, "kspace", "maps", "image"):
                raise InputError(f"bart pics failed ({failure})")
            image = _read(folder / "image", (1, *kspace.shape[1:]))
        return (maps * image).sum(axis=0)


def _calibration(n_center: int, n_coils: int) -> tuple[str, ...]:
    """Two soft sets of maps and a kernel that fits the centre: on ``val``, the defaults fail where
    anatomy touches the edge or the centre is narrow."""
    kernel = min(max(-(-n_center // 3), 3), 6)
    return "-m", str(min(2, n_coils)), "-S", "-k", str(kernel)


def _run(folder: Path, *arguments: str) -> str | None:
    """BART's last words if it failed."""
    done = subprocess.run(["bart", *arguments], cwd=folder, capture_output=True, text=True)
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
