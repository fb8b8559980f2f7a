"""Builds a study: every image is made beforehand and stored under a random name."""

import os
import secrets
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.options import YES_NO
from napari_scndb.data.volume import spread_indices
from napari_scndb.display.view import window_of
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import write_atomically
from napari_scndb.io.folders import case_paths
from napari_scndb.io.tables import read_table
from napari_scndb.physics.masks import MAX_SEED
from napari_scndb.pipeline.cases import Case
from napari_scndb.pipeline.run import Run
from napari_scndb.review import journal
from napari_scndb.study.blinded import IMAGES, KEY_FILE, STUDY_FILE, TASKS, WHITE
from napari_scndb.study.conditions import Condition

MAX_CASES, MAX_CONDITIONS = 5000, 12
_QUESTIONS = {"score": "How good is this image?", "ab": "Which image is better?"}


def read_cases(source: Path, on_note: Callable[[str], object]) -> list[Case]:
    """Each child of a folder, or each row of a CSV list with a ``file`` column."""
    if not source.exists():
        raise InputError(f"{source}: no such file or folder")
    if source.is_dir():
        cases = [Case(path) for path in case_paths(source, on_note)]
    else:
        cases = [_listed_case(source, row) for row in read_table(source, required="file")]
    if not 0 < len(cases) <= MAX_CASES:
        raise InputError(f"{source}: {len(cases)} cases; a study takes 1 to {MAX_CASES:,}")
    seen = set()
    for case in cases:
        if not case.path.exists():
            raise InputError(f"{case.path}: no such file or folder")
        if (identity := (case.path.resolve(), case.volume)) in seen:
            raise InputError(f"{source}: {case.path.name} is listed twice")
        seen.add(identity)
    return cases


def _listed_case(source: Path, row: dict[str, str]) -> Case:
    name, volume, reference = (row.get(column, "") for column in ("file", "volume", "reference"))
    undersampled = YES_NO.get(row.get("undersampled", "").lower() or "no")
    # A column with blanks comes out of pandas as 1.0, and out of some spreadsheets as 1,00.
    whole, _, decimals = volume.replace(",", ".").partition(".")
    if not name:
        raise InputError(f"{source}: a row names no file")
    if volume and (not whole.isdecimal() or decimals.strip("0")):
        raise InputError(f"{source}: the volume of {name} is '{volume}', not an index")
    if undersampled is None:
        raise InputError(
            f"{source}: undersampled is '{row['undersampled']}' for {name}, not yes or no"
        )
    path, truth = (source.parent / text.replace("\\", "/") for text in (name, reference))
    return Case(path, int(whole) if volume else None, undersampled, truth if reference else None)


def create_study(
    cases: list[Case],
    conditions: list[Condition],
    folder: Path,
    *,
    task: str = "score",
    question: str | None = None,
    most_slices: int | None = None,
    seed: int = 0,
    case_list: Path | None = None,
    on_case: Callable[[], object] = lambda: None,
    on_note: Callable[[str], object] = lambda _: None,
) -> None:
    """Case ``i`` takes the seed ``seed + i`` under every condition, so its images share a mask."""
    if task not in TASKS:
        raise InputError(f"unknown task '{task}'; choose {' or '.join(TASKS)}")
    if not 2 <= len(conditions) <= MAX_CONDITIONS:
        raise InputError(f"a study compares 2 to {MAX_CONDITIONS} conditions")
    if len({condition.name for condition in conditions}) < len(conditions):
        raise InputError("two conditions have one name; set name=… on one of them")
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise InputError(f"{folder} exists and may hold answers; choose a new folder")
    public, secret = [], []
    with write_atomically(folder) as draft:
        (draft / IMAGES).mkdir(parents=True)
        for number, case in enumerate(cases):
            own_seed = (seed + number) % (MAX_SEED + 1)
            runs = case.start_each([replace(c.options, seed=own_seed) for c in conditions], on_note)
            volume = runs[0].result.volume
            indices = spread_indices(volume.shape[0], most_slices or volume.shape[0])
            names = [secrets.token_hex(8) for _ in conditions]
            white = window_of((runs[0].result.reference or volume).image[indices])[1]
            # Written in the order of their random names, so the file system keeps no hint.
            for place in np.argsort(names):
                image = _image(conditions[place], runs[place], indices) * (WHITE / white)
                path = draft / IMAGES / f"{names[place]}.npy"
                np.save(path, np.rint(image).clip(0, 2**16 - 1).astype(np.uint16, order="C"))
                os.utime(path, (1e9, 1e9))
            orientation = volume.geometry.orientation
            public.append(
                {
                    "images": sorted(names),
                    "spacing": volume.geometry.spacing,
                    "orientation": None if orientation is None else orientation.tolist(),
                }
            )
            images = {n: _described(c, r) for n, c, r in zip(names, conditions, runs, strict=True)}
            secret.append(
                {"path": str(case.path), "volume": case.volume, "slices": indices, "images": images}
            )
            on_case()
        journal.write_json(
            draft / STUDY_FILE, task=task, question=question or _QUESTIONS[task], cases=public
        )
        journal.write_json(
            draft / KEY_FILE,
            conditions=[condition.name for condition in conditions],
            cases=secret,
            case_list=case_list and str(case_list.resolve()),
        )


def _image(condition: Condition, run: Run, indices: list[int]) -> NDArray:
    result = run.result
    if not condition.shows_reference:
        return run.complete(indices=indices).image[indices]
    if result.reference is None:
        raise InputError(f"{result.volume.label} is undersampled and has no reference to show")
    return result.reference.image[indices]


def _described(condition: Condition, run: Run) -> dict[str, Any]:
    settings = asdict(run.result.settings) | {"true_acceleration": run.result.true_acceleration}
    return {"condition": condition.name, "settings": {} if condition.shows_reference else settings}
