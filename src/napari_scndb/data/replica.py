"""A scan's own noise, estimated from its data, and the scan with fresh noise of that kind."""

from dataclasses import dataclass, field, fields, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.data.metrics import body_of, body_threshold
from napari_scndb.data.scan import Scan
from napari_scndb.errors import InputError
from napari_scndb.physics.arrays import placed
from napari_scndb.physics.encoding import encoding_of
from napari_scndb.physics.fourier import center_crop, root_sum_of_squares, to_image
from napari_scndb.physics.masks import Lines
from napari_scndb.physics.noise_level import measured_covariance, scaled_to
from napari_scndb.physics.simulate import NOISY_COILS, with_noise

# Below this fraction of the peak, a pixel was blanked and holds no noise.
_BLANK = 1e-5


@dataclass(frozen=True, eq=False)
class Replica(Scan):
    """A scan whose every slice has this further noise, ``[coil, row, column]``, before the mask."""

    noise: NDArray[np.complex64] = field(kw_only=True)

    @classmethod
    def of(cls, scan: Scan, noise: NDArray[np.complex64]) -> "Replica":
        return cls(**{own.name: getattr(scan, own.name) for own in fields(Scan)}, noise=noise)

    def coil_images(self, index: int, lines: Lines | None = None) -> NDArray[np.complex64]:
        noise = placed(self.noise, self.device)
        noise = noise if lines is None else encoding_of(lines).normal(noise)
        return super().coil_images(index, lines) + noise


class SliceNoise:
    """That of one slice. Raw data have it in their coils, and a magnitude image in its pixels.

    Attributes
    ----------
    full_scan
        Its deviation in each pixel of a full scan's magnitude, in the volume's frame.
    power
        Its mean square over all coils, which raises a root sum of squares. 0 for a magnitude image.
    """

    def __init__(self, scan: Scan, index: int) -> None:
        volume = scan.volume
        if reason := why_no_replicas(scan):
            raise InputError(reason)
        assert scan.sampling
        self._scan, encoding = scan, scan.sampling[index]
        is_noisy = scan.simulation == NOISY_COILS
        images = (replace(scan, simulation="coils") if is_noisy else scan).coil_images(index)
        if volume.raw:
            kspace = scan.turned(volume.raw.read(index))
            self._recorded, self._in_pixels = np.asarray(kspace.any(axis=0)), 0.0
            covariance = _in_coils(kspace, self._recorded, volume.raw.noise_covariance)
        else:
            self._recorded = np.ones(images.shape[1:], bool)
            self._in_pixels = _in_magnitude(volume.image[index])
            simulated = np.mean(np.abs(scan.coil_images(index) - images) ** 2, dtype=float)
            covariance = simulated * np.eye(len(images))
        filled = self._recorded.mean()
        if volume.is_accelerated_raw:  # its aliased pixels do not show the coils' weights
            images = encoding.filtered(images, encoding.calibration)
            readout = 1 if scan.is_plane else self._recorded.any(axis=1).mean()
            filled = readout * encoding.full_lines.mean()
        self.power = float(filled * covariance.trace().real) if volume.raw else 0.0
        self._weights = images / np.maximum(root_sum_of_squares(images), np.finfo("f").tiny)
        variances, directions = np.linalg.eigh(covariance)
        self._mixing = directions * np.sqrt(variances.clip(0))
        # A magnitude feels the half of the noise that lies along the signal.
        along = np.abs(np.tensordot(self._mixing.conj().T, self._weights, 1)) ** 2
        deviation = np.sqrt(filled * along.sum(axis=0) / 2 + self._in_pixels**2)
        self.full_scan = scan.to_volume_frame(deviation).astype(np.float32)

    def bias(self, image: NDArray) -> NDArray:
        """By how much it has raised a full scan's ``image``: most where that is dark."""
        level = ndimage.median_filter(image, 3).astype(float)
        across = (self.power - np.square(self.full_scan, dtype=float)).clip(0)
        return level - np.sqrt((level**2 - across).clip(0))

    def draw(self, rng: np.random.Generator) -> tuple[NDArray[np.complex64], NDArray[np.float32]]:
        """Fresh noise for :class:`Replica`, and what it would add to the scan's own image."""
        shape = self._weights.shape
        empty = np.zeros((shape[0], *self._recorded.shape), np.complex64)
        white = to_image(with_noise(empty, shape[0] ** 0.5, rng) * self._recorded)
        noise = center_crop(np.tensordot(self._mixing.astype(np.complex64), white, 1), shape[1:])
        if self._scan.volume.raw:
            in_image = (self._weights.conj() * noise).sum(axis=0).real
        else:
            in_image = self._in_pixels * rng.standard_normal(shape[1:], np.float32)
            noise = noise + self._weights * in_image
        return noise, self._scan.to_volume_frame(in_image)


def why_no_replicas(scan: Scan) -> str | None:
    label = scan.volume.label
    if scan.volume.is_undersampled_image:
        return f"{label} is an undersampled image; noise maps need raw data or a full scan"
    if scan.planes:
        return f"{label} is restored in planes; noise_maps(volume.planes) maps those"
    return None


def _in_coils(kspace: NDArray, recorded: NDArray, noise_scan: NDArray | None) -> NDArray:
    """The covariance. A noise scan gives it up to a factor, and the data give that."""
    images = to_image(kspace)
    image = root_sum_of_squares(images)
    has_body = body_of(image, body_threshold(image)).any(axis=1, keepdims=True)
    where = has_body & (image > _BLANK * image.max())
    measured = measured_covariance(images, recorded, where, by_row=True)
    return measured if noise_scan is None else scaled_to(noise_scan, measured)


def _in_magnitude(image: NDArray) -> float:
    """The deviation, from the body alone: in the air the noise is narrower, or blanked."""
    body = body_of(image, body_threshold(image))
    variance = measured_covariance(image[None], np.ones_like(body), body, by_row=False)
    return float(np.sqrt(variance.real.item()))
