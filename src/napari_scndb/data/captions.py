"""A result's settings in words."""

from napari_scndb.data.record import OUTSIDE, Settings
from napari_scndb.data.result import Result

_SOURCES = {
    "magnitude": "SIMULATED ({}) from a magnitude image",
    "kspace": "raw k-space, masked",
    "undersampled": "restored from the scanner's data",
}
GUIDE_WORDS = {"raw": "from raw data", "mask": "from image and mask", "none": "from image alone"}


def short_name(result: Result) -> str:
    """Enough to tell this run from the others of a scan."""
    settings = result.settings
    if settings.mask:
        parts = [f"{result.true_acceleration:.1f}× {settings.mask}"]
    else:
        parts = ["restored" if settings.source == "undersampled" else "unknown mask"]
    parts += _mask_details(settings)
    parts += [settings.model, GUIDE_WORDS[settings.guide]] if settings.model else [_method(result)]
    if settings.steps > 1:
        parts.append(f"{settings.steps} steps")
    if settings.samples > 1:
        parts.append(f"{settings.samples} samples")
    if settings.denoise:
        parts.append(f"denoise {settings.denoise:g}")
    if settings.seed:
        parts.append(f"seed {settings.seed}")
    if settings.simulation and settings.simulation != "coils":
        parts.append(settings.simulation)
    if settings.reference:
        parts.append(f"{settings.reference} reference")
    if settings.lesions:
        parts.append("with lesions")
    return ", ".join(parts)


def caption_of(result: Result) -> str:
    """The settings in one line."""
    settings, parts = result.settings, result.notices
    if settings.method == OUTSIDE:
        parts.append("made elsewhere")
    if settings.source == "undersampled" and settings.reference:
        parts.append(f"accelerated raw k-space, masked further, {settings.reference} reference")
    elif settings.mask or settings.source == "undersampled":
        parts.append(_SOURCES[settings.source].format(settings.simulation))
    if result.true_acceleration:
        parts += [f"{settings.mask} mask", *_mask_details(settings)]
        parts.append(f"true acceleration {result.true_acceleration:.2f}x")
    parts.append(f"seed {settings.seed}")
    if settings.model_sha256 is None:
        return ", ".join([*parts, _method(result)])
    parts.append(f"{GUIDE_WORDS[settings.guide]}, steps {settings.steps}")
    if settings.samples > 1:
        parts.append(f"mean of {settings.samples} samples")
    if settings.denoise:
        parts.append(f"denoise {settings.denoise:g}")
    return ", ".join([*parts, f"model {settings.model} ({settings.model_sha256[:8]})"])


def _method(result: Result) -> str:
    if result.settings.method == OUTSIDE:
        return result.method
    return f"{result.method} {result.settings.parameter_text()}".strip()


def _mask_details(settings: Settings) -> list[str]:
    details = [f"{settings.factors}, shift {settings.shift}"] if settings.factors else []
    if settings.center_lines is not None:
        details.append(f"{settings.center_lines} centre lines")
    if settings.partial_fourier < 1:
        details.append(f"partial Fourier {8 * settings.partial_fourier:g}/8")
    if settings.phase_resolution < 1:
        details.append(f"phase resolution {settings.phase_resolution:.0%}")
    return details
