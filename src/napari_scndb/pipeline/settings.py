"""Fits a user's options to one scan and one method, or says why they do not fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_scndb.data.noise import DEFAULT_DENOISE
from napari_scndb.data.options import Options
from napari_scndb.data.record import Settings, encode_plane
from napari_scndb.data.sampling import Sampling
from napari_scndb.data.scan import Acquisition, Scan, scan_of
from napari_scndb.data.volume import Volume, spread_indices
from napari_scndb.errors import InputError
from napari_scndb.methods import name_and_version
from napari_scndb.methods.devices import pick_device
from napari_scndb.methods.method import CannotCalibrate, Method
from napari_scndb.physics.detection.found_sampling import (
    JUDGED_SLICES,
    FoundSampling,
    find_sampling,
)
from napari_scndb.physics.encoding import encoding_of
from napari_scndb.physics.mirroring import MIRRORS
from napari_scndb.physics.simulate import NOISY_COILS

if TYPE_CHECKING:
    from napari_scndb.methods.cascade.denoiser import DenoiserModel


def scan_for(volume: Volume, method: Method, options: Options) -> Scan:
    """A classical method for raw data gets simulated coils from a magnitude volume.

    They come with noise, without which it would unfold nearly any rate.
    """
    if options.complex_output and not volume.raw and options.simulation != NOISY_COILS:
        raise InputError(f"{volume.label} holds only magnitudes; complex output needs raw data")
    if method.guides == ("raw",) and not method.is_learned and volume.source == "magnitude":
        if options.simulation == "plain":
            raise InputError(f"{method.label} needs coils, and the plain simulation has none")
        options = replace(options, simulation=NOISY_COILS)
    is_unexplained = volume.is_undersampled_image and options.mask is None
    if method.finds_sampling and is_unexplained and not options.phase_axis:
        volume.require_magnitude()
        options = replace(options, phase_axis=volume.found_sampling.phase_axis)
    return scan_of(volume, options)


def found_in(scan: Scan) -> FoundSampling:
    """What the zero-filled image and its header show of the sampling along the phase axis."""
    volume, axis = scan.volume, scan.phase_axis
    if not volume.is_undersampled_image:
        judged = spread_indices(len(scan), JUDGED_SLICES)
        slices = np.stack([scan[index].zero_filled for index in judged])
        return find_sampling(scan.turned(slices), None, axis)
    if volume.found_sampling.phase_axis in (None, axis):
        return volume.found_sampling
    found = find_sampling(volume.image, volume.stated_sampling, axis)
    if found.verdict == "full":
        return replace(found, description="any skipped lines lie along the other phase axis")
    return found


@dataclass(frozen=True)
class Preparation:
    """All that is decided before the first slice. The settings say what the method will see."""

    settings: Settings
    cautions: tuple[str, ...]
    is_left_alone: bool


def prepare(scan: Scan, method: Method, options: Options) -> Preparation:
    settings, sampling = settings_for(scan, method, options), scan.sampling
    given = scan.planes or scan
    judged = (as_given(given[i], settings) for i in spread_indices(len(given), JUDGED_SLICES))
    note = method.why_left_alone(sampling, judged)
    is_left_alone, takes_mask = note is not None, "mask" in method.guides
    if (
        method.finds_sampling
        and settings.guide == "none"
        and not note
        and (takes_mask or not sampling)
    ):
        found = found_in(scan)
        note, is_left_alone = f"from the image alone: {found.description}", found.verdict == "full"
        if is_left_alone:
            note += ", so no line is restored"
        elif found.lines is not None and takes_mask:
            settings = replace(settings, found_lines=_indices(found.lines))
        elif found.lines is not None:
            every = np.ones_like(found.lines)
            sampling = Sampling.of(found.lines, every, len(scan), scan.phase_axis, found.rule)
        elif not takes_mask:
            note += "; the model may not have been trained for them"
    cautions = [*method.cautions(sampling)] if sampling else []
    return Preparation(settings, (*cautions, note) if note else tuple(cautions), is_left_alone)


def as_given(acquisition: Acquisition, settings: Settings) -> Acquisition:
    """No more than the guide allows, with the mask that was found in the image."""
    if settings.complex_output:
        return replace(acquisition, wants_coil_images=True)
    if settings.guide == "raw":
        return acquisition
    if settings.guide == "mask":
        return replace(acquisition, coil_images=None)
    if settings.found_lines is None:
        return Acquisition(acquisition.zero_filled)
    lines = np.isin(np.arange(acquisition.zero_filled.shape[-1]), settings.found_lines)
    return Acquisition(acquisition.zero_filled, encoding_of(lines))


def settings_for(scan: Scan, method: Method, options: Options) -> Settings:
    check_encoding(scan, method)
    guide, checkpoint = _guide(scan, method, options.guide), method.checkpoint
    found = scan.sampling.n_calibration_lines if scan.sampling else 0
    if found < method.fewest_calibration_lines:
        raise CannotCalibrate(
            f"{method.label} cannot calibrate: it needs {method.fewest_calibration_lines} "
            f"adjacent lines at the centre of k-space, and {scan.volume.label} has {found}"
        )
    has_coils = guide == "raw" or (method.passes_data_through and "raw" in scan.guides)
    if options.complex_output and not has_coils:
        raise InputError(
            f"{method.label} works on magnitudes under the guide '{guide}'; complex output needs "
            "raw data and the guide 'raw'"
        )
    denoise = _denoise(scan.volume, method, options)
    name, version = name_and_version(options)
    return Settings(
        source=scan.volume.source,
        **_mask_settings(scan),
        phase_axis=scan.phase_axis,
        simulation=scan.simulation,
        seed=int(scan.seed),
        method=name,
        method_version=version,
        parameters={k: np.asarray(value).tolist() for k, value in method.parameters.items()},
        guide=guide,
        steps=_steps(scan, method, guide, options),
        samples=int(options.samples),
        model=checkpoint.name if checkpoint else None,
        model_sha256=checkpoint.sha256 if checkpoint else None,
        device=device_for(method, options, guide),
        lesions=scan.volume.recorded_lesions,
        complex_output=bool(options.complex_output),
        denoise=denoise,
        denoiser_sha256=denoiser_for(options).sha256 if denoise else None,
    )


def check_encoding(scan: Scan, method: Method) -> None:
    if scan.sampling and (encoding := scan.sampling[0]).kind not in method.encodings:
        raise InputError(f"{method.label} does not take {encoding.description}")


def denoiser_for(options: Options) -> "DenoiserModel":
    from napari_scndb.methods.denoising import load_denoiser  # it needs torch

    return load_denoiser(options.denoiser)


def _denoise(volume: Volume, method: Method, options: Options) -> float:
    if options.denoise is None:
        is_as_acquired = method.finds_sampling and volume.is_undersampled_image
        return DEFAULT_DENOISE if is_as_acquired else 0.0
    if options.denoise and not method.is_learned:
        raise InputError(f"{method.label} takes no denoise; that is for SC-NDB's results")
    return float(options.denoise)


def as_meant(volume: Volume, options: Options) -> Volume:
    """An image that is proved zero-filled is restored as it is, unless a mask is asked for."""
    asks_to_simulate = options.mask is not None or options.simulation != Options.simulation
    if volume.source != "magnitude" or asks_to_simulate or volume.lesions:
        return volume
    volume.require_magnitude()
    if not volume.found_sampling.is_aliased:
        return volume
    note = "it is zero-filled, so it is restored as it is; name a mask to undersample it again"
    return replace(volume.as_undersampled(), notes=(*volume.notes, note))


def device_for(method: Method, options: Options, guide: str = "none") -> str:
    return pick_device(options.device, with_coils=guide == "raw") if method.is_learned else "cpu"


def input_cautions(volume: Volume) -> Iterator[str]:
    yield from volume.notes
    if volume.provenance:
        yield "this file is itself a reconstruction, not a scan"
    if count := volume.n_negative:
        yield f"{count} negative values, down to {volume.image.min():.4g}, are taken as zero"


def _mask_settings(scan: Scan) -> dict[str, Any]:
    rule, lines = scan.sampling.rule if scan.sampling else None, scan.lines
    own_mask = "file" if scan.volume.is_accelerated_raw and not scan.has_further_mask else "custom"
    fraction, count = (rule.center, rule.center_count) if rule else (None, None)
    plane = (scan.planes or scan).turned(lines[0]) if lines is not None and scan.is_plane else None
    lattice = rule.lattice if rule else None
    return {
        "mask": rule.kind if rule else None if lines is None else own_mask,
        "acceleration": float(rule.acceleration) if rule else None,
        "center_fraction": None if fraction is None else float(fraction),
        "center_lines": None if count is None else int(count),
        "partial_fourier": float(rule.partial_fourier) if rule else 1.0,
        "phase_resolution": float(rule.phase_resolution) if rule else 1.0,
        "sampled_lines": None if lines is None or scan.is_plane else _indices(lines),
        "sampled_plane": None if plane is None else encode_plane(plane),
        "factors": f"{lattice.line_step}x{lattice.partition_step}" if lattice else None,
        "shift": lattice.shift if lattice else None,
    }


def _indices(lines: np.ndarray) -> tuple:
    return tuple(np.flatnonzero(lines).tolist() if lines.ndim == 1 else map(_indices, lines))


def _steps(scan: Scan, method: Method, guide: str, options: Options) -> int:
    steps = method.default_steps(scan, guide) if options.steps is None else options.steps
    if method.max_steps == 1 and (steps, options.samples) != (1, 1):
        raise InputError(f"{method.label} has one step and one sample only")
    if not 1 <= steps <= method.max_steps:
        raise InputError(f"steps must be from 1 to {method.max_steps}, not {steps}")
    n_mirrors = len(scan.sampling[0].mirrors if scan.sampling else MIRRORS)
    if options.samples > n_mirrors and steps == 1:
        raise InputError(f"one step gives {n_mirrors} different samples at most; take 2 steps")
    return int(steps)


def _guide(scan: Scan, method: Method, guide: str) -> str:
    if method.guides == ("raw",) and "raw" not in scan.guides:
        raise InputError(
            f"{method.label} works on raw k-space, and {scan.volume.label} holds only magnitude "
            "images; open a file with k-space, or use SC-NDB with the packaged model"
        )
    usable = [name for name in scan.guides if name in method.guides]
    if guide == "auto":
        guide = usable[-1] if usable else method.guides[0]
    if guide not in scan.guides:
        needs = "raw k-space" if guide == "raw" else "a known mask"
        hint = f", or the simulation {NOISY_COILS}" if scan.volume.source == "magnitude" else ""
        raise InputError(f"{scan.volume.label}: the guide '{guide}' needs {needs}{hint}")
    if guide not in method.guides:
        lacks = "was not trained with" if method.is_learned else "does not take"
        raise InputError(f"{method.label} {lacks} the guide '{guide}'")
    if scan.is_plane and method.is_learned and guide != "raw":
        raise InputError(f"under a 2-D mask {method.label} needs the guide 'raw', not '{guide}'")
    return guide
