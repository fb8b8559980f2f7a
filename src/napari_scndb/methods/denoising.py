"""The step that follows any learned method: the packaged denoiser, or the user's own."""

from collections.abc import Sequence

from napari_scndb.data.noise import NoiseEstimate
from napari_scndb.data.result import NewSlice
from napari_scndb.data.scan import Acquisition
from napari_scndb.errors import InputError
from napari_scndb.io import PathLike
from napari_scndb.methods.cascade.denoiser import DenoiserModel
from napari_scndb.methods.checkpoints import load_model
from napari_scndb.methods.packaged import PACKAGED_DENOISER


def load_denoiser(path: PathLike | None) -> DenoiserModel:
    model = load_model(path or PACKAGED_DENOISER)
    if not isinstance(model, DenoiserModel):
        raise InputError(f"{path} is no denoiser; the preset 'denoiser' trains one")
    return model


def estimate_noise(
    denoiser: DenoiserModel, slices: Sequence[NewSlice], device: str
) -> list[NoiseEstimate]:
    """Of a method's results, as one batch."""
    given = [Acquisition(own.image) for own in slices]
    (step,) = denoiser.restore(given, steps=1, sample=0, rngs=[], device=device)
    assert step.error_bound is not None
    return [
        NoiseEstimate(own.image, clean, bound, own.error_bound, denoiser.sha256)
        for own, clean, bound in zip(slices, step.estimate, step.error_bound, strict=True)
    ]
