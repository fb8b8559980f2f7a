"""Options that several of ``scndb-train``'s commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Checkpoint = Annotated[Path | None, Option(help="A checkpoint. Default: the packaged one.")]
Data = Annotated[Path, Argument(help="A folder of scans, or a manifest (CSV).")]
Device = Annotated[str, Option(help="cuda, mps, cpu, or auto for the best.")]
Folder = Annotated[Path, Option("--output", "-o", help="The run's folder. Reuse it to resume.")]
Split = Annotated[str, Option(help="Splits, with commas between; or all.")]
