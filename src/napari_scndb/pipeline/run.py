"""The one path from a volume to a result. The panel, the commands and the API all take it."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.data.echoes import as_echoes
from napari_scndb.data.noise import NoiseEstimate
from napari_scndb.data.options import Options
from napari_scndb.data.reference import pick_reference, reference_cautions
from napari_scndb.data.result import NewSlice, Result
from napari_scndb.data.scan import Acquisition, Scan
from napari_scndb.data.trust import BEYOND_TRUST
from napari_scndb.data.volume import Volume, from_planes, require_volume
from napari_scndb.errors import InputError
from napari_scndb.methods import load_method
from napari_scndb.methods.allocator import keep_freed_memory
from napari_scndb.methods.cores import n_side_by_side, side_by_side
from napari_scndb.methods.devices import array_device, batch_size_for, is_out_of_memory
from napari_scndb.methods.method import Method, Step, unchanged_step
from napari_scndb.methods.own import guarded_steps
from napari_scndb.physics.arrays import as_numpy
from napari_scndb.physics.masks import Mask
from napari_scndb.pipeline.phase import CoilCombination, as_in_file
from napari_scndb.pipeline.settings import (
    as_given,
    as_meant,
    denoiser_for,
    device_for,
    input_cautions,
    prepare,
    scan_for,
)
from napari_scndb.pipeline.whitened import whitened_steps, whitening_for

STEPS_ARE_IN_PLANES = (
    "this 3-D scan is restored in planes across its readout, and those have the steps"
)
_SPREAD_BLUR = 2.5
_BELOW_ZERO_FILLED = "the result is further from the reference than the zero-filled image is"
_Batch = dict[int, Future[Acquisition]]


def reconstruct(
    volume: Volume,
    mask: Mask | NDArray | None = None,
    *,
    reference: Volume | None = None,
    on_slice: Callable[[int, NDArray[np.float32]], object] | None = None,
    **settings: Any,
) -> Result:
    """Undersample ``volume``, unless it already is, and restore every slice.

    Parameters
    ----------
    mask
        A :class:`Mask`, or 0s and 1s with one entry per line of centred k-space. None means
        ``equispaced_fraction`` at 4×. For an undersampled image it names the scanner's mask. For
        accelerated raw data it must be a subset of their lines.
    reference
        A fully sampled scan with the same geometry, to score an undersampled volume against.
    on_slice
        Called with each finished slice's index and image.
    **settings
        The fields of :class:`~napari_scndb.data.options.Options` (``method``, ``model``,
        ``simulation``, ``guide``, ``steps``, ``samples``, ``seed``, ``phase_axis``, ``device``,
        ``batch_size``, ``complex_output``, ``denoise``, ``denoiser``), those of the mask, and the
        method's parameters.
    """
    require_volume(volume)
    options = Options.of(mask, **settings)
    return Run(as_meant(volume, options), options, reference).complete(on_slice)


def reconstruct_all(
    volumes: Sequence[Volume], mask: Mask | NDArray | None = None, **settings: Any
) -> list[Result]:
    """:func:`reconstruct` for every echo or frame of a scan, with one coil combination."""
    volumes = [volumes] if isinstance(volumes, Volume) else list(volumes)
    for volume in volumes:
        require_volume(volume)
    options = preloaded(Options.of(mask, **settings))
    runs = [Run(as_meant(volume, options), options) for volume in as_echoes(volumes)]
    return [run.complete() for run in runs]


def preloaded(options: Options) -> Options:
    """For many scans: load the checkpoint once, and fail once and not for each."""
    method = load_method(options)
    device_for(method, options)
    return with_method(options, method)


def with_method(options: Options, method: Method) -> Options:
    """Options that take the checkpoint which ``method`` has loaded."""
    return replace(options, model=method) if method.is_learned else options


@dataclass(frozen=True)
class BatchStep:
    """One step of the slices that are restored together. Steps count from 1, samples from 0."""

    indices: Sequence[int]
    sample: int
    number: int
    step: Step
    are_planes: bool = False
    """Whether ``indices`` count the planes of :attr:`Run.planes`, and no slices."""

    def of_slice(self, index: int) -> Step:
        """As :meth:`Run.trace` gives it."""
        return self.step.of_slice(self.indices.index(index)).mapped(np.copy)


@dataclass
class _Restored(NewSlice):
    cautions: Sequence[str] = ()
    noise: NoiseEstimate | None = None
    coil_images_and_phase: tuple[NDArray, NDArray] | None = None


class Run:
    """Checked settings and their growing :attr:`result`. Slices may be restored in any order."""

    def __init__(self, volume: Volume, options: Options, reference: Volume | None = None) -> None:
        require_volume(volume)
        if reference is not None:
            require_volume(reference)
        self._options = options
        self.method = method = load_method(options)
        self.scan = scan = scan_for(volume, method, options)
        prepared = prepare(scan, method, options)
        settings = prepared.settings
        self._array_device = array_device(settings.device) if method.takes_tensors else None
        self.batch_size = options.batch_size or batch_size_for(settings.device, scan.planes or scan)
        self.planes: Run | None = self._run_of_planes(scan.planes) if scan.planes else None
        """For a 3-D scan under a 2-D mask: the run of its planes, which all slices need."""
        has_phase = settings.complex_output and not self.planes
        self._combination = CoilCombination(scan, options) if has_phase else None
        self._whitening = whitening_for(scan, settings.guide)
        self.estimates_noise = settings.denoise > 0
        """Set it before the first slice, so that :meth:`Result.with_denoise` also works from 0."""
        reference = pick_reference(volume, reference)
        if reference is None and scan.has_further_mask:
            reference = volume.completed
            settings = replace(settings, reference=reference.completed_by)
        cautions = (*input_cautions(volume), *reference_cautions(volume, reference))
        self.result: Result = Result(
            volume,
            reference,
            settings,
            scan.true_acceleration,
            warnings=(*cautions, *prepared.cautions),
            model_file=method.checkpoint.path if method.checkpoint else None,
            mask_file=options.mask_file,
            method=method.title,
            is_whitened=self._whitening is not None,
            denoiser_file=Path(options.denoiser) if options.denoiser else None,
            planes=self.planes.result if self.planes else None,
            is_left_alone=prepared.is_left_alone,
        )
        if prepared.is_left_alone:
            self.result.spread = None  # its zeros would read as certainty

    def restore(self, *indices: int) -> Iterator[BatchStep]:
        """Add these slices to the result, and yield each step."""
        return (news for news in self.progress(indices) if isinstance(news, BatchStep))

    def progress(
        self, indices: Sequence[int], rank: Callable[[int], float] = lambda _: 0
    ) -> Iterator[BatchStep | int]:
        """The same, and each slice's index once the result has it.

        The slices of the lowest ``rank``, which may change meanwhile, are begun first. On a CPU
        several are restored at once, so their steps come in turns.
        """
        if self.planes:
            yield from self._restore_by_planes(self.planes, sorted(indices, key=rank))
            return
        keep_freed_memory()
        n_batches = -(-len(indices) // self.batch_size)
        count = min(n_batches, self.n_side_by_side()) if n_batches > 1 else 1
        # One thread reads and scores more slowly than a GPU restores.
        with ThreadPoolExecutor() as helpers:
            batches = self._batches(list(indices), rank, helpers)
            clock = time.perf_counter()
            for news in side_by_side(map(self._restore_batch, batches), count):
                if isinstance(news, BatchStep):
                    yield news
                    continue
                self.result.seconds += time.perf_counter() - clock
                self._add(news, helpers)
                clock = time.perf_counter()
                yield from (restored.index for restored in news)

    def n_side_by_side(self) -> int:
        """How many of its batches, or runs like it, the calling thread should restore at once."""
        scan, device = self.scan.planes or self.scan, self.result.settings.device
        return n_side_by_side(self.method, scan, device, self.batch_size)

    def again(self, with_lesions: bool = True) -> "Run | None":
        """The same run with no slice restored; None if this one's images cannot be made again."""
        volume, settings = self.result.volume, self.result.settings
        run = Run(volume if with_lesions else volume.without_lesions or volume, self._options)
        same = replace(run.result.settings, lesions=settings.lesions)
        return run if same.identity() == settings.identity() else None

    def trace(self, index: int) -> Iterator[Step]:
        """The first sample's steps for one slice, as the network sees them: turned, not cropped."""
        if self.planes:
            raise InputError(STEPS_ARE_IN_PLANES)
        for step in self._steps([self._reader()(index)], [index], 0):
            yield step.of_slice(0)

    def round_trip(self, index: int, image: NDArray) -> NDArray[np.float32]:
        """θ2's image of an estimate from :meth:`trace`, to compare with the zero-filled slice."""
        return self.method.round_trip(self.scan[index], image, self.result.settings.device)

    def complete(
        self,
        on_slice: Callable[[int, NDArray[np.float32]], object] | None = None,
        indices: list[int] | None = None,
    ) -> Result:
        """Restore these slices, or all that are unfinished."""
        for news in self.progress(indices or np.flatnonzero(~self.result.finished).tolist()):
            if on_slice and not isinstance(news, BatchStep):
                on_slice(news, self.result.image[news])
        return self.result

    def _run_of_planes(self, planes: Scan) -> "Run":
        """Scores and denoising wait for the slices."""
        options = replace(with_method(self._options, self.method), phase_axis=None, denoise=0)
        run = Run(planes.volume, options)
        run.result.reference, run.result.warnings = None, ()
        return run

    def _restore_by_planes(
        self, planes: "Run", indices: Sequence[int]
    ) -> Iterator[BatchStep | int]:
        made, result = planes.result, self.result
        for step in planes.restore(*np.flatnonzero(~made.finished).tolist()):
            yield replace(step, are_planes=True)
        if not result.finished.any():
            result.seconds += made.seconds

        slices = partial(from_planes, phase_axis=self.scan.phase_axis)
        if made.coil_images is not None and made.phase is not None:
            result.coil_images, result.phase = slices(made.coil_images), slices(made.phase)
        cautions = [text for text in made.warnings if text != BEYOND_TRUST]
        for index in indices:
            zero_filled, image = slices(made.zero_filled)[index], slices(made.image)[index].copy()
            spread, bound = (
                None if images is None else slices(images)[index].copy()
                for images in (made.spread, made.error_bound)
            )
            started = time.perf_counter()
            new = self._with_noise([_Restored(index, zero_filled, image, spread, bound, cautions)])
            result.seconds += time.perf_counter() - started
            self._add(new)
            yield index

    def _batches(
        self, pending: list[int], rank: Callable[[int], float], readers: Executor
    ) -> Iterator[_Batch]:
        """While one is restored, the likely next one is read."""
        ahead: _Batch = {}
        read = self._reader()
        while pending:
            pending.sort(key=rank)
            size, known = self.batch_size, ahead
            batch, ahead = (
                {i: known.get(i) or readers.submit(read, i) for i in part}
                for part in (pending[:size], pending[size : 2 * size])
            )
            del pending[:size]
            yield batch

    def _reader(self) -> Callable[[int], Acquisition]:
        """It gives what the method may see of a slice, made where the method works."""
        scan = replace(self.scan, device=self._array_device) if self._array_device else self.scan

        def read(index: int) -> Acquisition:
            acquisition = as_given(scan[index], self.result.settings)
            if self.method.is_learned:
                _ = acquisition.scale  # in this thread, so that a GPU does not wait for it
            return acquisition

        return read

    def _restore_batch(self, batch: _Batch) -> Generator[BatchStep, None, list[_Restored]]:
        """It leaves the result alone, since other threads may be restoring other slices."""
        wanted, restored, read = list(batch), list[_Restored](), self._reader()
        while indices := wanted[len(restored) :][: self.batch_size]:
            try:
                restored += yield from self._sample(
                    indices, [batch[i].result() if batch else read(i) for i in indices]
                )
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(indices) == 1:
                    device = self.result.settings.device
                    raise InputError(f"{device} has too little free memory for one slice") from None
                self.batch_size = len(indices) // 2
                batch.clear()  # what was read takes up the device's memory too
        return restored

    def _sample(
        self, indices: Sequence[int], acquisitions: Sequence[Acquisition]
    ) -> Generator[BatchStep, None, list[_Restored]]:
        samples = []
        for sample in range(self.result.settings.samples):
            for number, step in enumerate(self._steps(acquisitions, indices, sample), 1):
                yield BatchStep(indices, sample, number, step)
            samples.append(step)
        restored = [
            self._averaged(index, acquisition, [step.of_slice(place) for step in samples])
            for place, (index, acquisition) in enumerate(zip(indices, acquisitions, strict=True))
        ]
        return self._with_noise(restored)

    def _averaged(self, index: int, acquisition: Acquisition, samples: list[Step]) -> _Restored:
        to_frame, estimates = self.scan.to_volume_frame, np.stack([s.estimate for s in samples])
        image = to_frame(estimates.mean(axis=0, dtype=np.float64).astype(np.float32))
        spread = to_frame(_spread(estimates)) if len(samples) > 1 else None
        bounds = [step.error_bound for step in samples if step.error_bound is not None]
        bound = to_frame(np.mean(bounds, axis=0)) if bounds else None
        zero_filled = to_frame(acquisition.zero_filled)
        restored = _Restored(index, zero_filled, image, spread, bound, samples[0].cautions)
        if self._combination:
            coils = as_in_file(self.scan.volume, index, to_frame(self._coils(acquisition, samples)))
            restored.coil_images_and_phase = coils, self._combination.phase(index, coils)
        return restored

    def _coils(self, acquisition: Acquisition, samples: Sequence[Step]) -> NDArray:
        made = [step.coil_images for step in samples if step.coil_images is not None]
        assert acquisition.coil_images is not None
        shape = tuple(acquisition.coil_images.shape)
        if not made or made[0].shape != shape:
            raise InputError(
                f"{self.method.label} gave no coil images {shape}, which complex output needs"
            )
        return self.method.checked(np.mean(made, axis=0))

    @cached_property
    def _denoiser(self) -> Any:
        return denoiser_for(self._options)

    def _with_noise(self, slices: list[_Restored]) -> list[_Restored]:
        if not self.estimates_noise:
            return slices
        from napari_scndb.methods.denoising import estimate_noise  # it needs torch

        noises = estimate_noise(self._denoiser, slices, self.result.settings.device)
        return [replace(own, noise=noise) for own, noise in zip(slices, noises, strict=True)]

    def _add(self, slices: Sequence[_Restored], helpers: Executor | None = None) -> None:
        result = self.result
        for own in slices:
            if own.noise:
                result.noise[own.index] = own.noise
            if own.coil_images_and_phase:
                result.add_coil_images(own.index, *own.coil_images_and_phase)
        each = helpers.map if helpers and len(slices) > 1 else map
        for first in range(0, len(slices), self.batch_size):  # which shrinks if memory runs out
            result.add_slices(slices[first:][: self.batch_size], self._array_device, each)
        for own in slices:
            for caution in own.cautions:
                result.set_caution(caution)
        is_classical = not self.method.is_learned and result.settings.guide == "raw"
        if is_classical and self.scan.true_acceleration != 1:
            result.set_caution(_BELOW_ZERO_FILLED, result.is_below_zero_filled)

    def _steps(
        self, given: Sequence[Acquisition], indices: Sequence[int], sample: int
    ) -> Iterator[Step]:
        for step in self._method_steps(given, indices, sample):
            yield step.mapped(as_numpy)

    def _method_steps(
        self, given: Sequence[Acquisition], indices: Sequence[int], sample: int
    ) -> Iterator[Step]:
        settings, method = self.result.settings, self.method
        if self.result.is_left_alone:
            yield from [unchanged_step(method.max_steps, given)] * settings.steps
            return
        restore = partial(guarded_steps, method) if settings.method_version else method.restore
        if self._whitening:
            restore = partial(whitened_steps, restore, self._whitening)
        yield from restore(
            given,
            steps=settings.steps,
            sample=sample,
            rngs=[np.random.default_rng([settings.seed, index, sample]) for index in indices],
            device=settings.device,
        )


def _spread(samples: NDArray) -> NDArray[np.float32]:
    """The samples' standard deviation, pooled with the neighbours' because there are so few."""
    variance = np.var(samples, axis=0, ddof=1, dtype=np.float64)
    return np.sqrt(ndimage.gaussian_filter(variance, _SPREAD_BLUR)).astype(np.float32)
