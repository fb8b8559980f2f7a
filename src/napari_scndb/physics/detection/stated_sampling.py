"""What an image's header says of how its k-space was sampled."""

from dataclasses import dataclass

from napari_scndb.physics.masks import PhaseAxis


@dataclass(frozen=True)
class StatedSampling:
    """Each field is None where the header is silent. Vendors fill them differently.

    Attributes
    ----------
    phase_axis
        The image axis along which the phase was encoded.
    n_phase, n_readout
        The acquisition matrix. The stored image is often interpolated to a larger one.
    percent_sampling
        The phase resolution on Siemens and Philips. GE also counts partial Fourier in it.
    percent_phase_field
        The field of view along the phase axis, against that along the readout.
    partial_fourier
        Whether one side of k-space was cut along the phase axis. No public tag says by how much.
    """

    phase_axis: PhaseAxis | None = None
    n_phase: int | None = None
    n_readout: int | None = None
    percent_sampling: float | None = None
    percent_phase_field: float | None = None
    partial_fourier: bool | None = None
