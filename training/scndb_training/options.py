"""Options that several of ``scndb-train``'s commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_scndb.errors import InputError

_MAX_NAME_LENGTH = 64


def _checked_name(name: str) -> str:
    if not 0 < len(name) <= _MAX_NAME_LENGTH:
        raise InputError(f"a model's name has 1 to {_MAX_NAME_LENGTH} characters")
    return name


Checkpoint = Annotated[Path | None, Option(help="A checkpoint. Default: the packaged one.")]
Data = Annotated[Path, Argument(help="A folder of scans, or a manifest (CSV).")]
Device = Annotated[str, Option(help="cuda, mps, cpu, or auto for the best.")]
Folder = Annotated[Path, Option("--output", "-o", help="The run's folder. Reuse it to resume.")]
Name = Annotated[
    str, Option(help="The model's name, which results record.", callback=_checked_name)
]
Split = Annotated[str, Option(help="Splits, with commas between; or all.")]
