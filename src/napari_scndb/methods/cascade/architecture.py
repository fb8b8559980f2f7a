"""The cascades' settings."""

from dataclasses import dataclass

from napari_scndb.data.options import GUIDES


@dataclass(frozen=True)
class CascadeArchitecture:
    """The packaged kind: one cascade for magnitude images and one for raw data."""

    n_stages: int = 5
    """U-Nets in the cascade for magnitude images."""
    widths: tuple[int, ...] = (32, 48, 64)
    """Channels at each level of those U-Nets."""
    fits_sensitivities: bool = False
    """Its hints also come from a fit of the phase and coils."""
    n_raw_stages: int = 4
    raw_widths: tuple[int, ...] = (48, 64, 96)
    fewest_coils: int = 8
    """Over eight coils may be compressed to so few, where the others hold little but noise."""
    locates_errors: bool = False
    """A further network refines the error bound from the steps' disagreement."""
    locates_raw_errors: bool = False
    cdem: bool = True
    """Merge contourlet subbands into each level."""
    noise_scale: float = 0.01
    """Multiplies the standard deviation of the bridge's noise."""
    n_times: int = 20
    """T, the bridge's length."""
    first_step_weight: float = 1.0
    """In the mean of the steps, where the second counts 2, the third 3 and so on."""
    default_steps: int = 4
    """Sampling steps on a magnitude image when the user names none."""
    default_raw_steps: int = 4
    """The same on raw data."""
    well_posed_steps: int = 0
    """Above 0, the steps in its place where the coils and the calibration suffice for the mask."""

    @property
    def usable_guides(self) -> tuple[str, ...]:
        return GUIDES

    def weight_of_step(self, index: int) -> float:
        """Its fraction of the running mean of the steps."""
        weights = [self.first_step_weight, *range(2, index + 2)]
        return weights[-1] / sum(weights)
