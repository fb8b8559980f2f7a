"""The checkpoints that ship in the package. Nothing here needs torch."""

from pathlib import Path

from napari_scndb.io import PathLike

_ASSETS = Path(__file__).parent.parent / "assets"
PACKAGED = {name: _ASSETS / f"scndb_{name}.safetensors" for name in ("default", "paper")}
PACKAGED_DENOISER = _ASSETS / "scndb_denoiser.safetensors"
DESCRIPTIONS = {
    "default": "an unrolled cascade with CDEM, which gives the better image",
    "paper": "the nested diffusion bridge, as published",
}


def checkpoint_file(name: PathLike | None = None) -> Path:
    """A file, or else the packaged checkpoint of that name."""
    if name is None:
        return PACKAGED["default"]
    if str(name) in PACKAGED and not Path(name).is_file():
        return PACKAGED[str(name)]
    return Path(name)


def earlier_weights(sha256: str) -> Path | None:
    """An earlier release's packaged checkpoint. Findings belong to the image that it drew."""
    files = (PACKAGED["default"].parent / "earlier").glob("*.safetensors")
    return next((file for file in files if sha256.startswith(file.stem)), None)
