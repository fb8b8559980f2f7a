"""What a user asks for. Keywords, flags, forms and study conditions all fill it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, get_args, get_type_hints

from numpy.typing import NDArray

from napari_scndb.data.noise import check_denoise
from napari_scndb.errors import InputError
from napari_scndb.physics.masks import PLANE_KINDS, Mask, check_seed, read_factors
from napari_scndb.physics.simulate import SIMULATIONS

GUIDES = ("none", "mask", "raw")
MAX_SAMPLES = 64
MASK_SETTINGS = (
    *("acceleration", "center_fraction", "center_lines"),
    *("partial_fourier", "phase_resolution"),
)
LATTICE_SETTINGS = ("factors", "shift")
YES_NO = {
    **dict.fromkeys(("yes", "true", "1"), True),
    **dict.fromkeys(("no", "false", "0"), False),
}


@dataclass(frozen=True, eq=False)
class Options:
    """All that can be checked without a scan or a method is checked here.

    Attributes
    ----------
    mask
        A rule, or 0s and 1s over centred k-space, by line or ``[row, column]``. None means
        ``equispaced_fraction`` at 4×. For an undersampled image it names the scanner's mask. For
        accelerated raw data it leaves further lines out, and None leaves the data as they are.
    names_mask_kind
        False if only the mask's rate or centre was given, so that the scan may choose its kind.
    mask_file
        Where those 0s and 1s came from.
    phase_axis
        ``last`` or ``first``; what the file says if None.
    simulation
        How a magnitude volume is undersampled: ``coils``, ``coils+noise`` or ``plain``.
    seed
        Sets the mask, the simulation and the noise.
    method, parameters
        A method's name, a function from an ``Acquisition`` to an image, or a ``Method``; and what
        that method takes.
    model
        For ``scndb``: a loaded model, a checkpoint's path, or the packaged ``default`` (None)
        or ``paper``.
    guide
        ``none``, ``mask``, ``raw``, or ``auto`` for all that is known.
    steps
        The network's steps; the model's default if None.
    samples
        The result is the mean of this many samples. One step gives four at most.
    denoise, denoiser
        The fraction of the estimated noise to remove from a network's result, and a checkpoint in
        place of the packaged denoiser. None means 0, except for an image restored as acquired.
    device
        ``cuda``, ``mps`` or ``cpu``; the best if None.
    batch_size
        Slices restored together; what suits the device if None. It is halved if memory runs out.
    complex_output
        Keep the restored coil images and their phase too. It needs raw data.
    """

    mask: Mask | NDArray | None = None
    mask_file: Path | None = None
    phase_axis: str | None = None
    simulation: str = "coils"
    seed: int = 0
    method: Any = "scndb"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    model: Any = None
    guide: str = "auto"
    steps: int | None = None
    samples: int = 1
    device: str | None = None
    batch_size: int | None = None
    complex_output: bool = False
    names_mask_kind: bool = True
    denoise: float | None = None
    denoiser: Path | None = None

    def __post_init__(self) -> None:
        _check_choice("simulation", self.simulation, SIMULATIONS)
        _check_choice("guide", self.guide, ("auto", *GUIDES))
        if self.phase_axis is not None:
            _check_choice("phase axis", self.phase_axis, ("last", "first"))
        check_seed(self.seed)
        check_denoise(self.denoise or 0)
        if not 1 <= self.samples <= MAX_SAMPLES:
            raise InputError(f"samples must be from 1 to {MAX_SAMPLES}, not {self.samples}")
        if self.batch_size is not None and self.batch_size < 1:
            raise InputError(f"the batch size must be at least 1, not {self.batch_size}")

    @classmethod
    def of(cls, mask: Mask | NDArray | str | None = None, **settings: Any) -> "Options":
        """From the fields, the mask's settings and the method's parameters, side by side.

        A value may be text, and None means the default. ``mask`` may be a kind's name.
        """
        given = {name: value for name, value in settings.items() if value is not None}
        # A user's method may have a parameter called shift.
        is_lattice = str(getattr(mask, "kind", mask)) in PLANE_KINDS
        names = (*MASK_SETTINGS, *LATTICE_SETTINGS) if is_lattice else MASK_SETTINGS
        if "factors" in given and is_lattice:
            line_step, partition_step = read_factors(given["factors"])
            given["factors"] = line_step, partition_step
            given.setdefault("acceleration", line_step * partition_step)
        rule = from_text(Mask, {name: given.pop(name) for name in names if name in given})
        if isinstance(mask, Mask):
            given.setdefault("seed", mask.seed)
            mask = replace(mask, **rule)
        elif isinstance(mask, str):
            mask = Mask(mask, **rule)
        elif rule and mask is not None:
            raise InputError(f"a mask of your own takes no {next(iter(rule)).replace('_', ' ')}")
        elif rule:
            mask, given["names_mask_kind"] = Mask(**rule), False
        own = {item.name: given.pop(item.name) for item in fields(cls) if item.name in given}
        own["parameters"] = {**own.get("parameters", {}), **given}
        return cls(mask, **from_text(cls, own))


def from_text(owner: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """``values``, with text read as the number or the yes or no that the dataclass declares."""
    declared = get_type_hints(owner)
    return {name: read_value(name, value, declared[name]) for name, value in values.items()}


def read_assignments(texts: list[str]) -> dict[str, str]:
    """Settings that were typed as ``name=value``."""
    settings = {}
    for text in filter(str.strip, texts):
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise InputError(f"'{text.strip()}' must be written as name=value")
        settings[name.replace("-", "_")] = value
    return settings


def read_value(name: str, text: Any, declared: Any) -> Any:
    """Text as the ``declared`` type. Any other value stays as it is."""
    if not isinstance(text, str):
        return text
    kinds, name = get_args(declared) or (declared,), name.replace("_", " ")
    if bool in kinds:
        if text.lower() not in YES_NO:
            raise InputError(f"{name} must be yes or no, not '{text}'")
        return YES_NO[text.lower()]
    try:
        if float in kinds:
            return float(Fraction(text) if "/" in text else text)
        return int(text) if int in kinds else text
    except (ValueError, ZeroDivisionError) as error:
        whole = "" if float in kinds else " with no fraction"
        raise InputError(f"{name} must be a number{whole}, not '{text}'") from error


def _check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"unknown {what} '{value}'; choose from {', '.join(choices)}")
