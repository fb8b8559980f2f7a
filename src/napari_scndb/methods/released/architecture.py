"""The settings of the checkpoint kinds ``bridge`` and ``kspace``."""

from dataclasses import dataclass

from napari_scndb.data.options import GUIDES


@dataclass(frozen=True)
class GuidedBridgeArchitecture:
    """Everything needed to rebuild θ1 and θ2. The defaults are the ``bridge`` preset."""

    n_stages: int = 5
    """U-Nets in θ1's cascade."""
    n_return_stages: int = 1
    """U-Nets in θ2, which only training runs."""
    widths: tuple[int, ...] = (32, 48, 64)
    """Channels at each U-Net level."""
    patch: int = 2
    """Pixels along each side of one first-level feature."""
    bias: bool = False
    """Without biases the U-Nets treat dim and bright anatomy alike."""
    cdem: bool = True
    """Merge contourlet subbands into each level."""
    conditioned: bool = True
    """Departure 1: see the bridge's end image and predict the residual from it."""
    noise_scale: float = 0.1
    """Departure 2: multiplies the standard deviation of the bridge's noise."""
    guides: tuple[str, ...] = GUIDES
    """Departure 4: the guides that feed hints. Empty for no hints at all."""
    n_times: int = 20
    """T, the bridge's length."""
    default_steps: int = 1
    """Sampling steps when the user names none."""
    process: str = "bridge"
    """``bridge``, or the baselines' ``ddpm`` or ``i2sb``, which see the end image as a channel."""

    @property
    def usable_guides(self) -> tuple[str, ...]:
        return self.guides or ("none",)


@dataclass(frozen=True)
class UnrolledArchitecture:
    """The federated method's k-space network."""

    n_stages: int = 4
    width: int = 24
