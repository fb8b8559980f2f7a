"""``scndb noise``."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

from napari_scndb.cli.arguments import (
    METHOD_HELP,
    Axes,
    Domain,
    Json,
    ScanPath,
    Variable,
    resolved,
)
from napari_scndb.cli.terminal import progress, warn
from napari_scndb.data.captions import caption_of
from napari_scndb.data.options import read_assignments
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_output, write_atomically
from napari_scndb.io.mask_file import read_mask
from napari_scndb.pipeline.cases import Case
from napari_scndb.pipeline.replicas import DEFAULT_REPLICAS, noise_maps


def noise(
    path: ScanPath,
    output: Annotated[Path, Option("--output", "-o", help="A .npz file.")],
    method: Annotated[str | None, Option(help=METHOD_HELP)] = None,
    model: str | None = None,
    mask: str | None = None,
    acceleration: float | None = None,
    mask_file: Path | None = None,
    parameter: Annotated[
        list[str] | None,
        Option("--parameter", "-p", help="name=value: the method's, or any further setting."),
    ] = None,
    replicas: Annotated[int, Option(help="Reconstructions with fresh noise.")] = DEFAULT_REPLICAS,
    slices: Annotated[
        list[int] | None, Option("--slice", help="From 0. Repeat it. Default: the middle one.")
    ] = None,
    volume: Annotated[int | None, Option(help="Its index in 'scndb info'.")] = None,
    axes: Axes = None,
    variable: Variable = None,
    domain: Domain = None,
    overwrite: Annotated[bool, Option("--overwrite")] = False,
    as_json: Json = False,
) -> None:
    """Map the noise, the SNR and the g-factor of any method, by pseudo-replicas."""
    if output.suffix != ".npz":
        raise InputError(f"{output}: the maps are written to a .npz file")
    if mask and mask_file:
        raise InputError("a mask file takes no mask kind")
    scan, _ = Case(resolved(path), volume, False, None, axes, variable, domain).open(warn)
    check_output(output, [*scan.files, *filter(None, [mask_file])], overwrite)
    settings: dict[str, Any] = {
        "mask": read_mask(mask_file) if mask_file else mask,
        "method": method,
        "model": model,
        "acceleration": acceleration,
    } | read_assignments(parameter or [])
    counts: dict[str, Any] = {"replicas": replicas, "slices": slices or None}
    with progress("replicas", replicas * len(set(slices or [0]))) as advance:
        maps = noise_maps(scan, **settings | counts, on_replica=advance)
    result, indices = maps.result, np.flatnonzero(maps.result.finished).tolist()
    for warning in result.warnings:
        warn(warning)
    with write_atomically(output) as draft, draft.open("wb") as file:
        np.savez(
            file,
            image=result.image[indices],
            noise=maps.noise[indices],
            snr=maps.snr[indices],
            g_factor=maps.g_factor[indices],
            slices=indices,
            record=result.record_text(replicas=replicas),
        )
    medians = [{"slice": index, **maps.medians(index)} for index in indices]
    if as_json:
        print(json.dumps({**result.summary(), "slices": medians}))
        return
    print(caption_of(result))
    for index in indices:
        print(f"slice {index}: {maps.in_brief(index)}")
    print(f"wrote {output}")
