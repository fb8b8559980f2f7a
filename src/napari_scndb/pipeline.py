"""The one path from a volume to a result. The panel, the commands and the API all take it."""

import time
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_scndb.acquisition.acquire import Acquisition, Scan, acquire
from napari_scndb.acquisition.masks import Mask, calibration_lines
from napari_scndb.devices import pick_device
from napari_scndb.errors import InputError
from napari_scndb.model.checkpoint import load_model
from napari_scndb.model.config import GUIDES, MAX_SAMPLES, SMALLEST_TRAINED_WIDTH
from napari_scndb.model.restorer import BridgeModel, ModelCard, Step
from napari_scndb.reference import pick_reference
from napari_scndb.result import Result, Settings
from napari_scndb.volume import Volume

# Samples see the slice mirrored in turn. Where they then disagree, the network is guessing.
_MIRRORS = ((), (-2, -1), (-2,), (-1,))
_SPREAD_BLUR = 2.5


def reconstruct(
    volume: Volume,
    mask: Mask | NDArray | None = None,
    *,
    model: BridgeModel | None = None,
    on_slice: Callable[[int, NDArray[np.float32]], object] | None = None,
    simulation: str = "coils",
    guide: str = "auto",
    steps: int | None = None,
    samples: int = 1,
    seed: int | None = None,
    phase_axis: str | None = None,
    reference: Volume | None = None,
    device: str | None = None,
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
    )
    return run.complete(on_slice)


class Run:
    """Checked settings and their growing :attr:`result`. Slices may be restored in any order."""

    def __init__(
        self,
        scan: Scan,
        model: BridgeModel,
        *,
        guide: str = "auto",
        steps: int | None = None,
        samples: int = 1,
        reference: Volume | None = None,
        device: str | None = None,
    ) -> None:
        architecture = model.networks.architecture
        steps = architecture.default_steps if steps is None else steps
        if not 1 <= steps <= architecture.n_times:
            raise InputError(f"steps must be from 1 to {architecture.n_times}, not {steps}")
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
            guide=_pick_guide(guide, scan, model.card),
            steps=int(steps),
            samples=int(samples),
            model=model.card.name,
            model_sha256=model.sha256,
            device=pick_device(device),
        )
        self.scan, self.model = scan, model
        self.result = Result(
            volume,
            pick_reference(volume, reference),
            settings,
            scan.true_acceleration,
            warnings=tuple(_outside_training(scan, model.card)),
            model_file=model.path,
        )

    def restore(self, index: int) -> Iterator[None]:
        """Add one slice to the result, pausing after each bridge step. Stopping early adds none."""
        settings = self.result.settings
        started = time.perf_counter()
        acquisition = self.scan[index]
        samples = []
        for sample in range(settings.samples):
            for step in self._walk(acquisition, index, sample):
                estimate = step.estimate
                yield
            samples.append(estimate)
        image = np.asarray(np.mean(samples, axis=0, dtype=np.float64), np.float32)
        spread = self.scan.to_volume_frame(_spread(samples)) if len(samples) > 1 else None
        self.result.seconds += time.perf_counter() - started
        to_frame = self.scan.to_volume_frame
        self.result.add_slice(index, to_frame(acquisition.zero_filled), to_frame(image), spread)

    def trace(self, index: int) -> Iterator[Step]:
        """The first sample's steps for one slice, as the network sees them: turned, not cropped."""
        return self._walk(self.scan[index], index, 0)

    def _walk(self, acquisition: Acquisition, index: int, sample: int) -> Iterator[Step]:
        settings = self.result.settings
        axes = _MIRRORS[sample % len(_MIRRORS)]
        for step in self.model.restore(
            acquisition.mirrored(axes),
            guide=settings.guide,
            steps=settings.steps,
            rng=np.random.default_rng([settings.seed, index, sample]),
            device=settings.device,
        ):
            yield Step(step.t, np.flip(step.state, axes), np.flip(step.estimate, axes))

    def complete(
        self,
        on_slice: Callable[[int, NDArray[np.float32]], object] | None = None,
        indices: list[int] | None = None,
    ) -> Result:
        """Restore these slices, or all that are unfinished."""
        for index in indices or np.flatnonzero(~self.result.finished).tolist():
            for _ in self.restore(index):
                pass
            if on_slice:
                on_slice(index, self.result.image[index])
        return self.result


def _spread(samples: list[NDArray]) -> NDArray[np.float32]:
    """The samples' standard deviation, pooled with the neighbours' because there are so few."""
    variance = np.var(samples, axis=0, ddof=1, dtype=np.float64)
    return np.sqrt(ndimage.gaussian_filter(variance, _SPREAD_BLUR)).astype(np.float32)


def _pick_guide(guide: str, scan: Scan, card: ModelCard) -> str:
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


def _outside_training(scan: Scan, card: ModelCard) -> Iterator[str]:
    if scan.volume.provenance:
        yield "this file is itself a reconstruction, not a scan"
    if count := scan.volume.n_negative:
        yield f"{count} negative values, down to {scan.volume.image.min():.4g}, are taken as zero"
    if scan.lines is None or scan.true_acceleration is None:
        return
    if scan.mask and scan.mask.kind not in card.masks:
        yield f"the model was not trained on {scan.mask.kind} masks"
    low, high = min(card.accelerations), max(card.accelerations)
    # Without a rule only the true rate is known, which strays from the nominal one.
    rate, slack = (scan.mask.acceleration, 1.0) if scan.mask else (scan.true_acceleration, 1.3)
    if not low / slack <= rate <= high * slack:
        yield f"the model was trained for {low:g}× to {high:g}×, not {rate:.3g}×"
    width = len(scan.lines)
    if width < SMALLEST_TRAINED_WIDTH:
        yield f"{width} phase-encoding lines are fewer than the model was trained for"
    elif (n_center := int(calibration_lines(scan.lines).sum())) < round(0.15 * width / rate):
        yield f"a centre of {n_center} lines is narrower than the model was trained for"
