"""The cascades as a method."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.data.scan import Acquisition, Scan
from napari_scndb.methods.cascade.batch import MeasuredBatch
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.methods.method import Step, unchanged_step
from napari_scndb.methods.model import Model, ScaledBatch, ScaledStep
from napari_scndb.physics.air import busy_rows, with_air
from napari_scndb.physics.arrays import as_numpy
from napari_scndb.physics.coils.compression import (
    compress_coils,
    compress_plane,
    expand_coils,
    n_needed_coils,
)
from napari_scndb.physics.encoding import ENCODINGS, PlaneEncoding

# Where k-space is only cut, a magnitude shows little of what is missing. On val this fraction of
# the network's change gains as much on average as all of it, and halves the worst loss.
_KEPT_SHARPENING = 0.8
# Within these limits, a third and a fourth step gain under 0.1 dB on real val scans on average.
_FEWEST_CALIBRATION_LINES, _FURTHEST_SKIPPED, _HIGHEST_RATE = 20, 3, 6


class _Part(NamedTuple):
    """What the networks restore of a slice."""

    rows: slice
    most_coils: int


class CascadeModel(Model[CascadeNetworks]):
    kind = "twin"
    title = "SC-NDB"
    finds_sampling = True
    most_coils = 8
    """More are compressed to this many."""
    most_plane_coils = 16
    """Under a 2-D mask the whole slice shares its virtual coils, so it needs more."""
    skips_noise = True
    """Rows of air, and further virtual coils that hold little else."""
    encodings = ENCODINGS

    @property
    def max_steps(self) -> int:
        return self.networks.architecture.n_times

    def default_steps(self, scan: Scan, guide: str) -> int:
        architecture = self.networks.architecture
        if guide != "raw":
            return architecture.default_steps
        if architecture.well_posed_steps and _is_well_posed(scan):
            return architecture.well_posed_steps
        return architecture.default_raw_steps

    def _sample(
        self,
        acquisitions: Sequence[Acquisition],
        steps: int,
        rngs: Sequence[np.random.Generator],
        device: str,
    ) -> Iterator[Step]:
        first, parts = acquisitions[0], [self._restored_part(item, device) for item in acquisitions]
        is_alike = parts.count(parts[0]) == len(parts)
        if is_alike and all(_have_one_mask(first, item) for item in acquisitions):
            yield from self._restore_alike(acquisitions, parts[0], steps, rngs, device)
            return
        apart = [
            self._restore_alike([item], own, steps, [rng], device)
            for item, own, rng in zip(acquisitions, parts, rngs, strict=True)
        ]
        yield from map(Step.joined, zip(*apart, strict=True))

    def _restored_part(self, acquisition: Acquisition, device: str) -> _Part:
        """A CPU leaves out air and noise. A GPU gains more from whole batches."""
        image, coils, lines = acquisition.zero_filled, acquisition.coil_images, acquisition.mask
        is_plane = isinstance(acquisition.encoding, PlaneEncoding)
        rows = slice(0, len(image))
        n_coils = self.most_plane_coils if is_plane else self.most_coils
        if self.skips_noise and not is_plane and device == "cpu":
            rows = busy_rows(image, acquisition.scale)
            if coils is not None and lines is not None and lines.any() and len(coils) > n_coils:
                needed = n_needed_coils(as_numpy(coils[:, rows]), lines, n_coils)
                n_coils = max(needed, self.architecture.fewest_coils)
        return _Part(rows, n_coils)

    @torch.inference_mode()
    def _restore_alike(
        self,
        acquisitions: Sequence[Acquisition],
        part: _Part,
        steps: int,
        rngs: Sequence[np.random.Generator],
        device: str,
    ) -> Iterator[Step]:
        lines, full_lines = acquisitions[0].mask, acquisitions[0].full_lines
        images = np.stack([item.zero_filled for item in acquisitions])
        if lines is not None and (not lines.any() or np.array_equal(lines, np.array(full_lines))):
            unchanged = unchanged_step(self.max_steps, acquisitions)
            yield from [unchanged] * (steps - 1)
            yield replace(unchanged, error_bound=np.zeros_like(images))
            return
        batch = ScaledBatch(acquisitions, device)
        for step in batch.fetched(self._steps(batch, part, steps, rngs)):
            state, image = (with_air(own, images, part.rows) for own in (step.state, step.estimate))
            bound = step.error_bound
            bound = None if bound is None else with_air(bound, np.zeros_like(images), part.rows)
            yield replace(step, state=state, estimate=self.checked(image), error_bound=bound)

    def _steps(
        self, batch: ScaledBatch, part: _Part, steps: int, rngs: Sequence[np.random.Generator]
    ) -> Iterator[ScaledStep]:
        """Of the rows that are restored."""
        first, (rows, n_coils) = batch.acquisitions[0], part
        encoding, lines = first.encoding, first.mask
        full_lines = np.ones_like(lines) if first.full_lines is None else first.full_lines
        coil_images = batch.coil_images()[:, :, rows] if first.guide == "raw" else None
        other_coils = basis = mean_coils = None
        if lines is not None and coil_images is not None and coil_images.shape[1] > n_coils:
            compress = compress_coils if lines.ndim == 1 else compress_plane
            coil_images, other_coils, basis = compress(coil_images, lines, full_lines, n_coils)
        measurement = MeasuredBatch(batch.zero_filled()[:, :, rows], lines, full_lines, coil_images)
        is_only_cut = encoding and np.array_equal(encoding.measured, encoding.calibration)

        networks = self._on(batch.device)
        sampler = networks.sample(measurement, steps, lambda: batch.noise(rngs)[:, :, rows])
        for index, step in enumerate(sampler):
            estimate = step.estimate.clamp(min=0)
            if coil_images is None and is_only_cut:
                estimate = measurement.zero_filled.lerp(estimate, _KEPT_SHARPENING)
            if other_coils is not None:
                estimate = (estimate.square() + other_coils).sqrt()
            made = ScaledStep(step.t, step.state, estimate)
            if index == steps - 1:
                made.error_bound = step.prediction.log_bound.exp()
            if first.wants_coil_images:
                coils = step.prediction.memory.coils
                weight = self.architecture.weight_of_step(index)
                mean_coils = coils if mean_coils is None else mean_coils.lerp(coils, weight)
                made.coil_images = _own_coils(mean_coils, basis, rows, batch)
            yield made


def _is_well_posed(scan: Scan) -> bool:
    """Whether the coils can bridge every gap, and the measured centre calibrates them well."""
    sampling = scan.sampling
    return (
        sampling is not None
        and sampling.n_calibration_lines >= _FEWEST_CALIBRATION_LINES
        and sampling.furthest_skipped <= _FURTHEST_SKIPPED
        and sampling.true_acceleration <= min(scan.n_coils, _HIGHEST_RATE)
    )


def _own_coils(
    restored: Tensor, basis: Tensor | None, rows: slice, batch: ScaledBatch
) -> NDArray[np.complex64] | None:
    """In the acquisitions' own coils. Rows of air stay as they were measured."""
    coils = batch.coil_images()
    if basis is not None:
        restored = expand_coils(restored, coils[:, :, rows], basis)
    coils[:, :, rows] = restored
    return batch.wanted_coil_images(coils)


def _have_one_mask(one: Acquisition, other: Acquisition) -> bool:
    return one.encoding.is_same(other.encoding) if one.encoding else other.encoding is None
