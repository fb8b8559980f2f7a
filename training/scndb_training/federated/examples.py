"""The copy of a site's scans that a stage trains on. It is patient data."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from napari_scndb.io.atomic import remove_all_drafts
from napari_scndb.io.scratch import is_scratch, remove_scratch, writing_scratch

FOLDER = ".scndb-training-data"


def write_examples(site_folder: Path, stacks: Iterable[NDArray]) -> None:
    with writing_scratch(site_folder / FOLDER) as draft:
        for number, images in enumerate(stacks):
            np.save(draft / f"{number}.npy", images)


def has_examples(site_folder: Path) -> bool:
    return is_scratch(site_folder / FOLDER)


def read_examples(site_folder: Path, number: int) -> NDArray[np.complex64]:
    """``[slice, coil, row, column]`` images, which stay on disk."""
    return np.load(site_folder / FOLDER / f"{number}.npy", mmap_mode="r")


def draw_strip(images: NDArray, height: int, rng: Generator) -> NDArray:
    coils = images[rng.integers(len(images))]
    tops = rng.integers(coils.shape[1] - height + 1, size=2)
    # The brighter of two, because many rows are empty.
    strip = max((coils[:, top : top + height] for top in tops), key=np.linalg.norm)
    strip = strip[:, :: rng.choice([1, -1])]
    # The conjugate keeps a mirrored image's k-space under the same mask.
    return strip[..., ::-1].conj() if rng.random() < 0.5 else strip


def remove_examples(site_folder: Path) -> None:
    remove_scratch(site_folder / FOLDER)
    remove_all_drafts(site_folder)


@contextmanager
def leaving_no_examples(site_folder: Path) -> Iterator[None]:
    """Removes those of a killed run first, and this run's however it ends."""
    remove_examples(site_folder)
    try:
        yield
    finally:
        remove_examples(site_folder)
