"""What several of ``scndb``'s commands take."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from napari_scndb.data.geometry import spacing_of
from napari_scndb.io import RAW_SAMPLE_PATH, SAMPLE_PATH
from napari_scndb.methods import method_names
from napari_scndb.pipeline.grid import numbers

ScanPath = Annotated[
    Path,
    Argument(help="Raw data, an array, NIfTI, a DICOM file or folder, 'sample' or 'sample-raw'."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Axes = Annotated[
    str | None, Option(help="A bare array's, such as row,column,slice. Default: inferred.")
]
Variable = Annotated[str | None, Option(help="Which array of a .mat, .npz or .h5 file.")]
Domain = Annotated[str | None, Option(help="A bare array's: kspace or image. Default: inferred.")]
PixelSize = Annotated[
    str | None,
    Option(metavar="MM", help="For a file without a spacing. Also ROW,COLUMN or SLICE,ROW,COLUMN."),
]
METHOD_HELP = f"{', '.join(method_names())}. Default: the first."


def millimetres(pixel_size: str | None) -> tuple[float, ...] | None:
    if pixel_size is None:
        return None
    sizes = tuple(size for part in pixel_size.split(",") for size in numbers(part, "--pixel-size"))
    spacing_of(sizes)  # so that a batch fails once, and not for each case
    return sizes


def volume_choice(text: str | None) -> int | Literal["all"] | None:
    if text is None:
        return None
    if text.lower() == "all":
        return "all"
    try:
        return int(text)
    except ValueError:
        raise BadParameter(f"give an index or all, not '{text}'", param_hint="--volume") from None


def resolved(path: Path) -> Path:
    samples = {"sample": SAMPLE_PATH, "sample-raw": RAW_SAMPLE_PATH}
    return path if path.exists() else samples.get(str(path), path)
