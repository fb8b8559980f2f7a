"""What several of ``scndb``'s commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_scndb.io import SAMPLE_PATH

ScanPath = Annotated[
    Path, Argument(help="Raw data, an array, a NIfTI or DICOM file, a DICOM folder, or 'sample'.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Axes = Annotated[
    str | None, Option(help="A bare array's, such as row,column,slice. Default: inferred.")
]
Variable = Annotated[str | None, Option(help="Which array of a .mat, .npz or .h5 file.")]
Domain = Annotated[str | None, Option(help="A bare array's: kspace or image. Default: inferred.")]


def resolved(path: Path) -> Path:
    return SAMPLE_PATH if path == Path("sample") and not path.exists() else path
