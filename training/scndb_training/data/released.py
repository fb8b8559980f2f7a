"""Frozen: how earlier releases split a corpus, so that their runs hold the same subjects out."""

import re
from pathlib import Path

from napari_scndb.data.volume import Volume
from scndb_training.data.splits import SplitRules
from scndb_training.data.subjects import named_subject, spelling_key, subject_path


def _subject_in_0_2_0(volume: Volume, root: Path) -> str:
    bids = re.search(r"sub-[A-Za-z0-9]+", volume.files[0].name)
    return volume.subject or (bids[0] if bids else str(volume.files[0]))


def _subject_in_0_3_0(volume: Volume, root: Path) -> str:
    return named_subject(volume, root) or "/".join(subject_path(volume, root))


def _is_not_no(cell: str) -> bool:
    return cell.lower() != "no"


RELEASED_RULES = {
    "0.2.0": SplitRules(_subject_in_0_2_0, None, _is_not_no),
    "0.3.0": SplitRules(_subject_in_0_3_0, spelling_key, _is_not_no),
}
