"""The copy of a site's scans that a stage trains on. It is patient data."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.atomic import remove_all_drafts, write_atomically

FOLDER = "training-data"


def write_examples(site_folder: Path, scans: Iterable[Iterable[NDArray]]) -> None:
    with write_atomically(site_folder / FOLDER, private=True) as draft:
        draft.mkdir()
        for number, slices in enumerate(scans):
            np.save(draft / f"{number}.npy", np.stack(list(slices)))


def read_examples(site_folder: Path, number: int) -> NDArray[np.complex64]:
    """One scan's ``[slice, coil, row, column]`` images, which stay on disk."""
    return np.load(site_folder / FOLDER / f"{number}.npy", mmap_mode="r")


def remove_examples(site_folder: Path) -> None:
    shutil.rmtree(site_folder / FOLDER, ignore_errors=True)
    remove_all_drafts(site_folder)


@contextmanager
def leaving_no_examples(site_folder: Path) -> Iterator[None]:
    """Removes those of a killed run first, and this run's however it ends."""
    remove_examples(site_folder)
    try:
        yield
    finally:
        remove_examples(site_folder)
