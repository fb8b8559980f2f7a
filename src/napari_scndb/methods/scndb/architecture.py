"""The settings of θ1 and θ2."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BridgeArchitecture:
    """The defaults are those of the packaged checkpoint ``paper``."""

    widths: tuple[int, ...] = (32, 64, 96)
    """Channels at each level of θ1."""
    depths: tuple[int, ...] = (1, 2, 3)
    """Residual blocks at each level of θ1, down and again up. The last serves further levels."""
    return_widths: tuple[int, ...] = (16, 16, 32)
    return_depths: tuple[int, ...] = (1, 1, 1)
    """The same for θ2."""
    patch: int = 2
    """Pixels along each side of one first-level feature."""
    cdem: bool = True
    """Merge the state's contourlet subbands into each level."""
    n_times: int = 20
    """T, the bridge's length."""
    default_steps: int = 20
    """Sampling steps when the user names none."""
    process: str = "bridge"
    """``bridge``, or the baselines' ``ddpm`` or ``i2sb``."""
    noise_scale: float = 1.0
    """Multiplies the noise's standard deviation. The paper's bridge has 1, and I2SB 0.134."""

    @property
    def usable_guides(self) -> tuple[str, ...]:
        return ("none",)
