"""The one path from a volume to a result. The panel, the commands and the API all take it."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.data.reference import pick_reference
from napari_scndb.data.result import Result, Settings
from napari_scndb.data.scan import Acquisition, Scan, acquire
from napari_scndb.data.volume import Volume, spread_indices
from napari_scndb.errors import InputError
from napari_scndb.methods.checkpoints import load_model
from napari_scndb.methods.devices import batch_size_for, is_out_of_memory, pick_device
from napari_scndb.methods.model import Model, Step
from napari_scndb.methods.scndb.config import GUIDES, MAX_SAMPLES
from napari_scndb.physics import aliasing
from napari_scndb.physics.masks import Mask
from napari_scndb.pipeline.cautions import outside_training

# Samples see the slice mirrored in turn. Where they then disagree, the network is guessing.
_MIRRORS = ((), (-2, -1), (-2,), (-1,))
_SPREAD_BLUR = 2.5
_JUDGED_SLICES = 5


def reconstruct(
    volume: Volume,
    mask: Mask | NDArray | None = None,
    *,
    model: Model | None = None,
    on_slice: Callable[[int, NDArray[np.float32]], object] | None = None,
    simulation: str = "coils",
    guide: str = "auto",
    steps: int | None = None,
    samples: int = 1,
    seed: int | None = None,
    phase_axis: str | None = None,
    reference: Volume | None = None,
    device: str | None = None,
    batch_size: int | None = None,
) -> Result:
    """Undersample ``volume``, unless it already is, and restore every slice.

    Parameters
    ----------
    mask
        A :class:`Mask`, or 0s and 1s with one entry per line of centred k-space. None means
        ``equispaced_fraction`` at 4×. An undersampled volume takes none.
    model
        From :func:`load_model`; the packaged weights if None.
    on_slice
        Called with each finished slice's index and image.
    simulation
        ``coils`` or ``plain``: how a magnitude volume is undersampled.
    guide
        ``none``, ``mask``, ``raw``, or ``auto`` for all that is known.
    steps
        Bridge steps; the model's default if None.
    samples
        The result is the mean of this many samples. More than one needs two or more steps.
    seed
        Sets the mask, the simulation and the noise; the mask's own seed if None.
    phase_axis
        ``last`` or ``first``; what the file says if None.
    reference
        A fully sampled scan with the same geometry, to score an undersampled volume against.
    device
        ``cuda``, ``mps`` or ``cpu``; the best if None.
    batch_size
        Slices restored together; what suits the device if None. It is halved if memory runs out.
    """
    scan = acquire(volume, mask, simulation=simulation, seed=seed, phase_axis=phase_axis)
    run = Run(
        scan,
        model or load_model(),
        guide=guide,
        steps=steps,
        samples=samples,
        reference=reference,
        device=device,
        batch_size=batch_size,
    )
    return run.complete(on_slice)


class Run:
    """Checked settings and their growing :attr:`result`. Slices may be restored in any order."""

    def __init__(
        self,
        scan: Scan,
        model: Model,
        *,
        guide: str = "auto",
        steps: int | None = None,
        samples: int = 1,
        reference: Volume | None = None,
        device: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        guide = _pick_guide(guide, scan, model)
        steps = model.default_steps if steps is None else steps
        if model.max_steps == 1 and (steps, samples) != (1, 1):
            raise InputError(f"the model '{model.card.name}' has one step and one sample only")
        if not 1 <= steps <= model.max_steps:
            raise InputError(f"steps must be from 1 to {model.max_steps}, not {steps}")
        if batch_size is not None and batch_size < 1:
            raise InputError(f"the batch size must be at least 1, not {batch_size}")
        if not 1 <= samples <= MAX_SAMPLES:
            raise InputError(f"samples must be from 1 to {MAX_SAMPLES}, not {samples}")
        if samples > 1 and steps == 1:
            raise InputError("several samples need at least 2 steps; one step is deterministic")
        volume, rule, lines = scan.volume, scan.mask, scan.lines
        own_mask = "file" if volume.source == "undersampled" else "custom"
        settings = Settings(
            source=volume.source,
            mask=rule.kind if rule else None if lines is None else own_mask,
            acceleration=float(rule.acceleration) if rule else None,
            center_fraction=float(rule.center) if rule else None,
            sampled_lines=None if lines is None else tuple(np.flatnonzero(lines).tolist()),
            phase_axis=scan.phase_axis,
            simulation=scan.simulation,
            seed=int(scan.seed),
            guide=guide,
            steps=int(steps),
            samples=int(samples),
            model=model.card.name,
            model_sha256=model.sha256,
            device=pick_device(device),
        )
        self.scan, self.model = scan, model
        self.batch_size = batch_size or batch_size_for(settings.device, volume.shape[1:])
        reason = _why_left_alone(scan) if guide == "none" and model.spares_intact else None
        self._is_left_alone = reason is not None
        self.result = Result(
            volume,
            pick_reference(volume, reference),
            settings,
            scan.true_acceleration,
            warnings=(*outside_training(scan, model.card), *filter(None, [reason])),
            model_file=model.path,
            method=model.method,
        )
        if self._is_left_alone:
            self.result.spread = None  # its zeros would read as certainty

    def restore(self, *indices: int) -> Iterator[None]:
        """Add these slices to the result, pausing after each step. A batch counts once it ends."""
        while indices:
            batch = indices[: self.batch_size]
            try:
                yield from self._restore_batch(batch)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    device = self.result.settings.device
                    raise InputError(f"{device} has too little free memory for one slice") from None
                self.batch_size = len(batch) // 2
            else:
                indices = indices[len(batch) :]

    def trace(self, index: int) -> Iterator[Step]:
        """The first sample's steps for one slice, as the network sees them: turned, not cropped."""
        for step in self._walk([self.scan[index]], [index], 0):
            yield Step(step.t, step.state[0], step.estimate[0])

    def complete(
        self,
        on_slice: Callable[[int, NDArray[np.float32]], object] | None = None,
        indices: list[int] | None = None,
    ) -> Result:
        """Restore these slices, or all that are unfinished."""
        pending = indices or np.flatnonzero(~self.result.finished).tolist()
        while pending:
            batch, pending = pending[: self.batch_size], pending[self.batch_size :]
            for _ in self.restore(*batch):
                pass
            for index in batch:
                if on_slice:
                    on_slice(index, self.result.image[index])
        return self.result

    def _restore_batch(self, indices: Sequence[int]) -> Iterator[None]:
        started, to_frame = time.perf_counter(), self.scan.to_volume_frame
        # One thread simulates and scores more slowly than a GPU restores.
        with ThreadPoolExecutor() as pool:
            each = pool.map if len(indices) > 1 else map
            acquisitions = list(each(self.scan.__getitem__, indices))
            samples = []
            for sample in range(self.result.settings.samples):
                for step in self._walk(acquisitions, indices, sample):
                    estimates = step.estimate
                    yield
                samples.append(estimates)
            self.result.seconds += time.perf_counter() - started

            def add(place: int) -> None:
                own = [estimates[place] for estimates in samples]
                self.result.add_slice(
                    indices[place],
                    to_frame(acquisitions[place].zero_filled),
                    to_frame(np.asarray(np.mean(own, axis=0, dtype=np.float64), np.float32)),
                    to_frame(_spread(own)) if len(own) > 1 else None,
                )

            list(each(add, range(len(indices))))

    def _walk(
        self, acquisitions: Sequence[Acquisition], indices: Sequence[int], sample: int
    ) -> Iterator[Step]:
        settings = self.result.settings
        if self._is_left_alone:
            images = np.stack([item.zero_filled for item in acquisitions])
            yield from [Step(self.model.max_steps, images, images)] * settings.steps
            return
        axes = _MIRRORS[sample % len(_MIRRORS)]
        for step in self.model.restore(
            [item.mirrored(axes) for item in acquisitions],
            guide=settings.guide,
            steps=settings.steps,
            rngs=[np.random.default_rng([settings.seed, index, sample]) for index in indices],
            device=settings.device,
        ):
            yield Step(step.t, np.flip(step.state, axes), np.flip(step.estimate, axes))


def _why_left_alone(scan: Scan) -> str | None:
    """A network that is told nothing would remove ghosts that are really anatomy."""
    judged = spread_indices(len(scan), _JUDGED_SLICES)
    score = aliasing.aliasing_score(scan[index].zero_filled for index in judged)
    if score is None or score > aliasing.THRESHOLD:
        return None
    if score < -aliasing.THRESHOLD:
        return "any skipped lines lie along the other phase axis, so the image is left as it is"
    return "the image shows no sign of skipped lines, so it is left as it is"


def _spread(samples: list[NDArray]) -> NDArray[np.float32]:
    """The samples' standard deviation, pooled with the neighbours' because there are so few."""
    variance = np.var(samples, axis=0, ddof=1, dtype=np.float64)
    return np.sqrt(ndimage.gaussian_filter(variance, _SPREAD_BLUR)).astype(np.float32)


def _pick_guide(guide: str, scan: Scan, model: Model) -> str:
    card = model.card
    if card.guides == ["raw"] and "raw" not in scan.guides:
        raise InputError(
            f"the model '{card.name}' works on raw k-space, and {scan.volume.label} holds only "
            "magnitude images; open a fastMRI file with k-space, or use the packaged model"
        )
    if guide not in ("auto", *GUIDES):
        raise InputError(f"unknown guide '{guide}'; choose from auto, {', '.join(GUIDES)}")
    usable = [name for name in scan.guides if name in card.guides]
    if guide == "auto":
        guide = usable[-1] if usable else card.guides[0]
    if guide not in scan.guides:
        needs = "raw k-space" if guide == "raw" else "a known mask"
        raise InputError(f"{scan.volume.label}: the guide '{guide}' needs {needs}")
    if guide not in card.guides:
        raise InputError(f"the model '{card.name}' was not trained with the guide '{guide}'")
    return guide
