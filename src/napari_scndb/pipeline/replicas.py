"""Noise in any method's result, by pseudo-replicas (Robson et al., 2008).

A slice is restored again with fresh noise like its own added. The change is the result's noise.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.data.noise import NoiseSample
from napari_scndb.data.options import Options
from napari_scndb.data.replica import Replica, SliceNoise, why_no_replicas
from napari_scndb.data.result import Result
from napari_scndb.data.volume import Volume, require_volume
from napari_scndb.errors import InputError
from napari_scndb.physics.masks import Mask
from napari_scndb.pipeline.run import Run, preloaded
from napari_scndb.pipeline.settings import as_meant

DEFAULT_REPLICAS, MAX_REPLICAS = 32, 10_000
# Of the scan's own noise. All of it would make an adaptive method smooth more than it does.
_ADDED = np.float32(0.5)
_POOLING_PIXELS = 1.5


class Replicas:
    """Of one slice. ``run`` is used up: its result becomes each replica's in turn."""

    def __init__(self, run: Run, index: int) -> None:
        self._run, self._scan, self._index = run, run.scan, index
        self.noise = SliceNoise(run.scan, index)
        self._rng = np.random.default_rng([run.scan.seed, index, 0, 2])

    def sample(self, image: NDArray) -> Generator[None, None, NoiseSample]:
        """One more, against the slice's ``image`` as it was restored. It yields after each step."""
        noise, in_reference = self.noise.draw(self._rng)
        self._run.scan = Replica.of(self._scan, _ADDED * noise)
        for _ in self._run.restore(self._index):
            yield None
        return NoiseSample((self._run.result.image[self._index] - image) / _ADDED, in_reference)


@dataclass(eq=False)
class NoiseMaps:
    """Arrays are ``[slice, row, column]``, with NaN in the slices that were not measured.

    Attributes
    ----------
    result
        The reconstruction that they describe.
    noise
        Its standard deviation, in its units.
    g_factor
        That noise over a full scan's, divided by the root of the true rate. A method that smooths
        can bring it below 1.
    """

    result: Result
    noise: NDArray[np.float32] = field(init=False, repr=False)
    g_factor: NDArray[np.float32] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.noise, self.g_factor = np.full((2, *self.result.image.shape), np.nan, np.float32)

    @property
    def snr(self) -> NDArray[np.float32]:
        """The result over its noise."""
        return _ratio(self.result.image, self.noise)

    def medians(self, index: int) -> dict[str, float | None]:
        """Over one slice's body."""
        body = self.result.body(index)
        planes = {
            "snr": _ratio(self.result.image[index], self.noise[index]),
            "g_factor": self.g_factor[index],
        }
        known = {name: plane[body & np.isfinite(plane)] for name, plane in planes.items()}
        return {name: float(np.median(own)) if own.size else None for name, own in known.items()}

    def in_brief(self, index: int) -> str:
        snr, g_factor = self.medians(index).values()
        if snr is None or g_factor is None:
            return "no noise to measure"
        return f"in the body, median SNR {snr:.1f} and g-factor {g_factor:.2f}"

    def add_slice(self, index: int, variance: NDArray, full_scan: NDArray) -> None:
        """The variance is pooled with the neighbours', since replicas are few."""
        rate = self.result.true_acceleration or 1
        ours, theirs = (
            np.sqrt(ndimage.gaussian_filter(own, _POOLING_PIXELS))
            for own in (variance, np.square(full_scan, dtype=float))
        )
        self.noise[index], self.g_factor[index] = ours, _ratio(ours, theirs * rate**0.5)

    def measure(self, run: Run, index: int, count: int) -> Iterator[int | None]:
        """Of a finished slice. It yields None after each step, and each replica's number."""
        replicas, (total, squares) = Replicas(run, index), np.zeros((2, *self.noise.shape[1:]))
        for number in range(1, count + 1):
            sample = yield from replicas.sample(self.result.image[index])
            total += sample.in_result
            squares += np.square(sample.in_result, dtype=float)
            yield number
        variance = (squares - total**2 / count).clip(0) / (count - 1)
        self.add_slice(index, variance, replicas.noise.full_scan)


def noise_maps(
    volume: Volume,
    mask: Mask | NDArray | None = None,
    *,
    replicas: int = DEFAULT_REPLICAS,
    slices: Sequence[int] | None = None,
    on_replica: Callable[[], object] = lambda: None,
    **settings: Any,
) -> NoiseMaps:
    """The noise, SNR and g-factor of what :func:`napari_scndb.reconstruct` gives, by any method.

    Parameters
    ----------
    replicas
        How often each slice is restored again with fresh noise.
    slices
        Their indices; the middle one if None.
    on_replica
        Called after each.
    """
    require_volume(volume)
    if not (isinstance(replicas, Integral) and 2 <= replicas <= MAX_REPLICAS):
        raise InputError(f"replicas must be a count from 2 to {MAX_REPLICAS:,}, not {replicas}")
    n_slices = volume.shape[0]
    indices = [n_slices // 2] if slices is None else np.unique(slices).tolist()
    if not indices or not all(isinstance(i, int) and 0 <= i < n_slices for i in indices):
        raise InputError(f"slices must be indices from 0 to {n_slices - 1}, not {slices}")
    options = preloaded(Options.of(mask, **settings))
    volume = as_meant(volume, options)
    run = Run(volume, options)
    if reason := why_no_replicas(run.scan):
        raise InputError(reason)
    maps = NoiseMaps(run.complete(indices=indices))
    for index in indices:
        for _ in filter(None, maps.measure(Run(volume, options), index, replicas)):
            on_replica()
    return maps


def noise_columns(
    result: Result, index: int, sample: NoiseSample, noise: SliceNoise
) -> dict[str, float | None]:
    """A row's figures from one replica of one slice, whose noise stands for all slices'.

    ``noise_psnr`` is what the image without noise would score against the reference, and
    ``noise_free_psnr`` what the result would score against that image. It is Stein's estimate: the
    measured error, less the reference's noise, plus twice what the result has kept of that noise.
    """
    maps, body, metrics = NoiseMaps(result), result.body(index), result.metrics
    maps.add_slice(index, np.square(sample.in_result, dtype=float), noise.full_scan)
    if result.reference is not result.volume or not (body.any() and metrics and result.data_range):
        return maps.medians(index)
    reference = result.volume.image[index]
    planes = (sample.in_result, sample.in_reference, result.image[index] - reference)
    ours, theirs, error, bias = (
        plane[body].astype(float) / result.data_range for plane in (*planes, noise.bias(reference))
    )
    measured = 10 ** (-(metrics.reconstruction.tissue_psnr or np.inf) / 10)
    correction = bias * (2 * error + bias) + theirs * (2 * ours - theirs)
    errors = {
        "noise_psnr": np.mean(theirs**2 + bias**2),
        "noise_free_psnr": measured + correction.mean(),
    }
    scores = {name: float(-10 * np.log10(own)) if own > 0 else None for name, own in errors.items()}
    return maps.medians(index) | scores


def _ratio(above: NDArray, below: NDArray) -> NDArray[np.float32]:
    """NaN where there is no noise to divide by."""
    return np.divide(above, below, np.full(above.shape, np.nan, np.float32), where=below > 0)
