"""The cascades as a method."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.data.scan import Acquisition, Scan
from napari_scndb.methods.cascade.batch import MeasuredBatch
from napari_scndb.methods.cascade.networks import CascadeNetworks, weight_of_step
from napari_scndb.methods.method import Step, unchanged_step
from napari_scndb.methods.model import Model, ScaledBatch
from napari_scndb.physics.air import busy_rows, with_air
from napari_scndb.physics.coils.compression import compress_coils, compress_plane, expand_coils
from napari_scndb.physics.encoding import ENCODINGS, PlaneEncoding
from napari_scndb.physics.masks import Lines

# Where k-space is only cut, a magnitude shows little of what is missing. On val this fraction of
# the network's change gains as much on average as all of it, and halves the worst loss.
_KEPT_SHARPENING = 0.8
# Within these limits, a third and a fourth step gain under 0.1 dB on real val scans on average.
_FEWEST_CALIBRATION_LINES, _FURTHEST_SKIPPED, _HIGHEST_RATE = 20, 3, 6


class CascadeModel(Model[CascadeNetworks]):
    kind = "twin"
    title = "SC-NDB"
    finds_sampling = True
    most_coils = 8
    """More are compressed to this many."""
    most_plane_coils = 16
    """Under a 2-D mask the whole slice shares its virtual coils, so it needs more."""
    skips_air = True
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
        first, rows = acquisitions[0], [self._rows(item, device) for item in acquisitions]
        if rows.count(rows[0]) == len(rows) and all(_have_one_mask(first, a) for a in acquisitions):
            yield from self._restore_alike(acquisitions, rows[0], steps, rngs, device)
            return
        apart = [
            self._restore_alike([item], own, steps, [rng], device)
            for item, own, rng in zip(acquisitions, rows, rngs, strict=True)
        ]
        for parts in zip(*apart, strict=True):
            yield Step.joined(parts)

    def _rows(self, acquisition: Acquisition, device: str) -> slice:
        """Those that the network restores. A GPU gains more from whole batches."""
        image = acquisition.zero_filled
        is_plane = isinstance(acquisition.encoding, PlaneEncoding)
        if self.skips_air and not is_plane and device == "cpu":
            return busy_rows(image, acquisition.scale)
        return slice(0, len(image))

    @torch.inference_mode()
    def _restore_alike(
        self,
        acquisitions: Sequence[Acquisition],
        rows: slice,
        steps: int,
        rngs: Sequence[np.random.Generator],
        device: str,
    ) -> Iterator[Step]:
        first, batch = acquisitions[0], ScaledBatch(acquisitions, device)
        encoding, lines = first.encoding, first.mask
        full_lines = np.ones_like(lines) if first.full_lines is None else first.full_lines
        images = np.stack([item.zero_filled for item in acquisitions])
        if lines is not None and (not lines.any() or np.array_equal(lines, full_lines)):
            unchanged = unchanged_step(self.max_steps, acquisitions)
            yield from [replace(unchanged, error_bound=np.zeros_like(images))] * steps
            return
        coil_images = batch.coil_images()[:, :, rows] if first.guide == "raw" else None
        other_coils = basis = mean_coils = None
        if lines is not None and coil_images is not None:
            coil_images, other_coils, basis = self._compressed(coil_images, lines, full_lines)
        measurement = MeasuredBatch(batch.zero_filled()[:, :, rows], lines, full_lines, coil_images)
        is_only_cut = encoding and np.array_equal(encoding.measured, encoding.calibration)

        sampler = self._on(device).sample(measurement, steps, lambda: batch.noise(rngs)[:, :, rows])
        for index, step in enumerate(sampler):
            estimate = step.estimate.clamp(min=0)
            if coil_images is None and is_only_cut:
                estimate = measurement.zero_filled.lerp(estimate, _KEPT_SHARPENING)
            if other_coils is not None:
                estimate = (estimate.square() + other_coils).sqrt()
            state, image = (
                with_air(batch.unscaled(part), images, rows) for part in (step.state, estimate)
            )
            bound = batch.unscaled(step.prediction.log_bound.exp())
            made = Step(step.t, state, self.checked(image), with_air(bound, 0 * images, rows))
            if first.wants_coil_images:
                coils, weight = step.prediction.memory.coils, weight_of_step(index)
                mean_coils = coils if mean_coils is None else mean_coils.lerp(coils, weight)
                made = replace(made, coil_images=_own_coils(mean_coils, basis, rows, batch))
            yield made

    def _compressed(
        self, coil_images: Tensor, lines: Lines, full_lines: Lines
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        most = self.most_coils if lines.ndim == 1 else self.most_plane_coils
        if coil_images.shape[1] <= most:
            return coil_images, None, None
        compress = compress_coils if lines.ndim == 1 else compress_plane
        return compress(coil_images, lines, full_lines, most)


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
