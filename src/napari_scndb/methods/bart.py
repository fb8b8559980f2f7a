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
from napari_scndb.physics.fourier import keep_lines, to_image, to_kspace, with_measured_lines
from napari_scndb.physics.masks import Lines, calibration_lines

_ITERATIONS = 60


@dataclass(frozen=True)
class Bart(SliceMethod):
    wavelet_weight: float = 0.01
    """On BART's own scaling of the data. The default scored best on real ``val`` scans."""
    keep_measured: bool = True
    """Put the measured lines back at the end."""

    title = "BART"
    fewest_calibration_lines = 3

    def __post_init__(self) -> None:
        if not shutil.which("bart"):
            raise InputError("the program bart is not installed; on Debian: apt-get install bart")
        if not 0 < self.wavelet_weight < 1:
            raise InputError(
                f"BART's wavelet weight must lie between 0 and 1, not {self.wavelet_weight:g}"
            )

    def restore_slice(self, acquisition: Acquisition) -> NDArray[np.complex64]:
        measured, lines = acquisition.coil_images, acquisition.mask
        assert measured is not None and lines is not None
        scale = float(acquisition.zero_filled.max())
        # BART's images differ from ours by a shift and a phase, unless 4 divides each side. Rows
        # are independent and can be added as they are; columns are added as skipped lines.
        _, rows, columns = measured.shape
        wide = columns + -columns % 4
        own = slice(wide // 2 - columns // 2, wide // 2 + (columns + 1) // 2)
        taller = np.pad(measured / scale, [(0, 0), (0, -rows % 4), (0, 0)])
        kspace = np.zeros((*taller.shape[:2], wide), np.complex64)
        kspace[..., own] = to_kspace(taller) * lines  # BART finds the mask from exact zeros
        coils = scale * to_image(to_kspace(self._solve(kspace, lines))[..., own])[:, :rows]
        if self.keep_measured:
            coils = with_measured_lines(coils, measured, lines)
        return keep_lines(coils, acquisition.full_lines)

    def _solve(self, kspace: NDArray, lines: Lines) -> NDArray[np.complex64]:
        """The coil images of ``kspace``, ``[coil, row, column]``."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            _write(folder / "kspace", kspace)
            failure = _run(folder, "ecalib", *_calibration(lines, len(kspace)), "kspace", "maps")
            maps = None if failure else _read(folder / "maps", kspace.shape)
            if maps is None or not np.isfinite(maps).all() or not maps.any():
                raise CannotCalibrate(f"ESPIRiT cannot calibrate ({failure or 'empty maps'})")
            options = ("-S", "-e", "-l1", "-r", str(self.wavelet_weight), "-i", str(_ITERATIONS))
            if failure := _run(folder, "pics", *options, "kspace", "maps", "image"):
                raise InputError(f"bart pics failed ({failure})")
            image = _read(folder / "image", (1, *kspace.shape[1:]))
        return (maps * image).sum(axis=0)


def _calibration(lines: Lines, n_coils: int) -> tuple[str, ...]:
    """Two soft sets of maps and a kernel that fits the centre: on ``val``, the defaults fail where
    anatomy touches the edge or the centre is narrow."""
    kernel = min(max(-(-int(calibration_lines(lines).sum()) // 3), 3), 6)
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
