"""Training settings. Stored runs hold them by name."""

from dataclasses import dataclass

from napari_scndb.errors import InputError
from napari_scndb.methods.cascade.architecture import CascadeArchitecture
from napari_scndb.methods.cascade.denoiser import DenoiserArchitecture
from napari_scndb.methods.released.architecture import GuidedBridgeArchitecture
from napari_scndb.methods.scndb.architecture import BridgeArchitecture
from napari_scndb.methods.scndb.baselines import PROCESSES
from napari_scndb.physics.masks import BENCHMARK_KINDS, PLANE_KINDS, WHOLE_STEP_KINDS, Mask

AnyArchitecture = (
    CascadeArchitecture | DenoiserArchitecture | BridgeArchitecture | GuidedBridgeArchitecture
)


@dataclass(frozen=True)
class Recipe:
    """What every kind takes. A stored run that lacks a setting had its default."""

    architecture: AnyArchitecture
    keeps_architecture: bool = False
    """With initial weights of another architecture, keep this one and take the weights that fit."""
    steps: int = 9_000
    cpu_minutes: float = 0.0
    """Above 0, the run also ends after this much processor time, and its schedules follow that."""
    seed: int = 0
    save_every: int = 100
    """Steps between resume files."""
    validate_every: int = 1000

    optimizer: str = "muon"
    """``muon`` (AdamW for what is no convolution) or ``adamw``."""
    learning_rate: float = 1.8e-3
    weight_decay: float = 0.02
    warmup_steps: int = 100
    cooldown_share: float = 0.7
    """The learning rate falls to zero over this last fraction of the steps."""
    ema_decay: float = 0.995
    gradient_clip: float = 0.1
    """The largest gradient norm; 0 for no limit."""

    batch_pixels: int = 32 * 1024
    """A batch holds about this many pixels."""
    strip_heights: tuple[int, ...] = (32, 32, 48, 64)
    """Rows in a full-width training strip. Empty for whole slices."""
    skipped_slices: int = 0
    """Leave out this many at the start of each training volume."""
    balance_share: float = 0.0
    """0 draws all slices alike, and 1 every anatomy of every source alike."""
    intact_share: float = 0.15
    """Fraction of the examples without a mask that are clean, and must come back unchanged."""

    l2_share: float = 0.5
    """The loss's norm is this much RMS error and the rest mean absolute error."""

    def __post_init__(self) -> None:
        for name in ("steps", "save_every", "validate_every", "batch_pixels", "learning_rate"):
            if getattr(self, name) <= 0:
                raise InputError(f"{name} must be above 0")
        for name, value in vars(self).items():
            if name.endswith(("_share", "_start", "ema_decay")) and not 0 <= value <= 1:
                raise InputError(f"{name} must be from 0 to 1")
        if self.optimizer not in ("muon", "adamw"):
            raise InputError(f"unknown optimizer '{self.optimizer}'; choose muon or adamw")


@dataclass(frozen=True)
class DenoiserRecipe(Recipe):
    architecture: DenoiserArchitecture
    unfolded_rates: tuple[int, ...] = (1, 1, 1, 2, 2, 2, 3, 3, 3, 4)
    """Of parallel imaging, drawn uniformly. At 1 the image is only noisy."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.strip_heights and self.unfolded_rates) or {*self.unfolded_rates} - {
            1,
            2,
            3,
            4,
        }:
            raise InputError("the denoiser needs strip_heights, and unfolded_rates from 1 to 4")


@dataclass(frozen=True)
class MaskRecipe(Recipe):
    """For the networks that restore skipped lines."""

    masks: tuple[str, ...] = ("equispaced_fraction",) * 3 + BENCHMARK_KINDS
    """Drawn uniformly, so a repeated entry is more frequent. So are the next two."""
    accelerations: tuple[float, ...] = (2, 3, 4, 4, 4, 4, 4, 4, 5, 6, 8, 8, 8, 8, 10, 12)
    guides: tuple[str, ...] = ("none", "mask", "mask", "raw")
    regular_share: float = 0.0
    """Fraction of masks that are a scanner's ``regular`` one in place of those above."""
    regular_rates: tuple[int, ...] = (2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6)
    cut_share: float = 0.0
    """Fraction of masks that are also cut by partial Fourier or a reduced phase resolution."""
    cut_only_share: float = 0.0
    """Fraction of masks that are cut in that way and skip no other line."""
    padded_share: float = 0.0
    """Fraction of full scans whose k-space is padded with zeros, as in an interpolated image."""
    plain_share: float = 0.12
    """Fraction of magnitude slices simulated with ``plain`` instead of ``coils``."""
    part_phase_share: float = 0.0
    """Fraction of augmented magnitude slices whose separate parts each get their own phase."""
    augment: bool = True
    """Vary resolution, contrast, shading, phase, coils and noise."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for rate in self.regular_rates or [0]:
            Mask("regular", rate)
        if not (self.masks and self.accelerations and self.guides):
            raise InputError("masks, accelerations and guides each need an entry")
        if planes := [kind for kind in self.masks if kind in PLANE_KINDS]:
            raise InputError(
                f"{planes[0]} is a 2-D mask; the twin kind takes those under plane_masks, with a "
                "plane_share above 0"
            )
        for acceleration in self.accelerations:
            for kind in self.masks_at(acceleration) or self.masks:
                Mask(kind, acceleration)

    def masks_at(self, acceleration: float) -> list[str]:
        """The kinds that can have this rate."""
        is_whole = float(acceleration).is_integer()
        return [kind for kind in self.masks if is_whole or kind not in WHOLE_STEP_KINDS]


@dataclass(frozen=True)
class CascadeRecipe(MaskRecipe):
    architecture: CascadeArchitecture
    walk_steps: tuple[int, ...] = (1, 2, 2, 3)
    """Steps that a batch takes, each from the network's own last estimate.

    Only the first four are trained, since later ones all start from the fourth.
    """
    invented_weight: float = 0.0
    """Of a further loss on detail that the image has and the target lacks."""
    lost_weight: float = 0.0
    """The same for the reverse. Without it, the network avoids inventions by blurring."""
    plane_share: float = 0.0
    """Fraction of the batches for the guide ``raw`` that are pieces under a 2-D mask."""
    plane_masks: tuple[str, ...] = ("poisson", "caipirinha") * 3 + PLANE_KINDS
    """Drawn uniformly, at the rates of ``accelerations``."""

    def __post_init__(self) -> None:
        super().__post_init__()
        n_times = self.architecture.n_times
        if not (self.walk_steps and all(1 <= count <= n_times for count in self.walk_steps)):
            raise InputError(f"walk_steps must be from 1 to {n_times}")
        if not self.architecture.first_step_weight > 0:
            raise InputError("first_step_weight must be above 0")
        if min(self.invented_weight, self.lost_weight) < 0:
            raise InputError("invented_weight and lost_weight must not be below 0")
        if not self.plane_masks or {*self.plane_masks} - {*PLANE_KINDS}:
            raise InputError(f"plane_masks takes some of {', '.join(PLANE_KINDS)}")

    @property
    def trains_planes(self) -> bool:
        return self.plane_share > 0 and "raw" in self.guides


@dataclass(frozen=True)
class BridgeRecipe(MaskRecipe):
    """For Algorithm 1."""

    architecture: BridgeArchitecture | GuidedBridgeArchitecture
    mixed_precision: bool = False
    """Run the convolutions in bfloat16."""
    end_time_share: float = 0.8
    """Fraction of draws at t = T, on top of the uniform ones."""
    nested_share: float = 0.08
    """Fraction of steps that also run θ2 and the nested terms."""
    nested_weight: float = 0.1
    """λ in Eq. 11."""
    nested_start: float = 0.5
    """λ is zero until this fraction of the steps, then rises to its value at the last."""
    nested_noise: float = 1.2
    """k in Eq. 8."""

    def __post_init__(self) -> None:
        super().__post_init__()
        architecture = self.architecture
        if architecture.process not in PROCESSES:
            raise InputError(f"unknown process; choose {', '.join(PROCESSES)}")
        is_guided = isinstance(architecture, GuidedBridgeArchitecture) and (
            architecture.conditioned or architecture.guides
        )
        if architecture.process != "bridge" and (self.nested_share or is_guided):
            raise InputError("nested_share, conditioned and guides need the process 'bridge'")
