"""The step that follows any learned method: the packaged denoiser, or the user's own."""

from numpy.typing import NDArray

from napari_scndb.data.noise import NoiseEstimate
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
    denoiser: DenoiserModel, image: NDArray, bound: NDArray | None, device: str
) -> NoiseEstimate:
    """``image`` is a method's result for one slice, and ``bound`` its error bound."""
    (step,) = denoiser.restore([Acquisition(image)], steps=1, sample=0, rngs=[], device=device)
    assert step.error_bound is not None
    return NoiseEstimate(image, step.estimate[0], step.error_bound[0], bound, denoiser.sha256)
