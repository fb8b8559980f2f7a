"""A manifest for a downloaded data set, with so many subjects in each split."""

from pathlib import Path

import numpy as np

from napari_scndb.errors import InputError
from scndb_training.data.corpus import Notify, find_volumes
from scndb_training.data.splits import CURRENT_RULES
from scndb_training.data.subjects import subject_key

_SPLITS = ("train", "val", "test")


def manifest_rows(folder: Path, counts: list[int], seed: int, notify: Notify) -> list[dict]:
    """Subjects are drawn at random, and those beyond ``counts`` are left out."""
    if len(counts) != len(_SPLITS) or min(counts) < 0:
        raise InputError("give three counts of subjects, for train, val and test: 360,8,20")
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    subjects = {}
    for volume in find_volumes(folder, notify):
        if volume.source == "undersampled":
            notify(f"skipped {volume.label}: it is undersampled")
        elif len(volume.files) > 1:
            raise InputError(f"{volume.label} spans several files; write its manifest yourself")
        else:
            subjects[volume.files[0]] = subject_key(CURRENT_RULES.subject_of(volume, folder))
    names = sorted(set(subjects.values()))
    if sum(counts) > len(names):
        raise InputError(f"{folder} has {len(names)} subjects, not {sum(counts)}")
    drawn = np.random.default_rng(seed).permutation(names).tolist()
    splits = dict(zip(drawn, np.repeat(_SPLITS, counts).tolist(), strict=False))
    return [
        {"file": file.relative_to(folder).as_posix(), "split": splits[name], "subject": name}
        for file, name in subjects.items()
        if name in splits
    ]
