"""The slices that a review's readers saw, with their scores.

Each file holds the slices that were new at one moment and is never written again, so readers can
share the folder without a lock.
"""

import json
import secrets
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.result import NewSlice, Result
from napari_scndb.io.atomic import remove_all_drafts, write_atomically
from napari_scndb.io.reading import reading

_ARRAYS = ("image", "zero_filled", "spread", "error_bound")
_WHAT = "a review's images"

SliceScores = dict[int, dict[str, float | None]]


def keep_slices(folder: Path, result: Result, indices: list[int]) -> None:
    arrays: dict[str, Any] = {
        f"{index}_{name}": stack[index]
        for name in _ARRAYS
        if (stack := getattr(result, name)) is not None
        for index in indices
    }
    scores = json.dumps({index: slice_scores(result, index) for index in indices})
    remove_all_drafts(folder)
    with write_atomically(folder / f"{secrets.token_hex(8)}.npz") as draft:
        np.savez(draft, scores=scores, **arrays)


def slice_scores(result: Result, index: int) -> dict[str, float | None]:
    """Empty for an unfinished slice, and without a reference."""
    metrics = result.slice_metrics(index)
    return asdict(metrics.reconstruction) if metrics else {}


def kept_scores(folder: Path) -> SliceScores:
    """Has an entry for each kept slice."""
    scores: SliceScores = {}
    for path in _files(folder):
        with reading(path, _WHAT), np.load(path) as file:
            scores = _scores_in(file) | scores
    return scores


def zero_filled_slices(folder: Path) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """Each is read when it is asked for."""
    for path in _files(folder):
        yield from _zero_filled_in(path)


def hide_unless(folder: Path, is_right: Callable[[int, NDArray[np.float32]], bool]) -> None:
    """Put a dot before each file whose first zero-filled slice is not right, so it is not read."""
    for path in _files(folder):
        if not is_right(*next(_zero_filled_in(path))):
            with reading(path, _WHAT):
                path.rename(path.with_name(f".misread-{path.name}"))


def _zero_filled_in(path: Path) -> Iterator[tuple[int, NDArray[np.float32]]]:
    with reading(path, _WHAT), np.load(path) as file:
        for index in _scores_in(file):
            yield index, file[f"{index}_zero_filled"]


def load_slices(folder: Path, result: Result) -> None:
    """Put the kept slices into ``result``."""
    for path in _files(folder):
        with reading(path, _WHAT), np.load(path) as file:
            for index in _scores_in(file):
                if result.finished[index]:
                    continue
                image, zero_filled, spread, bound = (file.get(f"{index}_{n}") for n in _ARRAYS)
                if spread is None:
                    result.spread = None
                result.add_slices([NewSlice(index, zero_filled, image, spread, bound)])


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.npz"))


def _scores_in(file: Any) -> SliceScores:
    return {int(index): scores for index, scores in json.loads(str(file["scores"])).items()}
