"""Whose scan a volume is, where no manifest says so."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from napari_scndb.data.volume import Volume

_BIDS = re.compile(r"sub-[A-Za-z0-9]+")
# Short labels count only at the start of a name: Siemens ends a series' name with p2 for its rate.
_LABEL = re.compile(
    r"(?<![a-z0-9])(sub-[a-z0-9]+|(subject|patient|volunteer)[-_ ]?\d+)"
    r"|(?<![^/])(subj?|pat|pt|p|case)[-_ ]?\d+",
    re.IGNORECASE,
)
_CONTRAST_WORDS = (
    r"(t[12]|pd)(w|c|ce|gd|star)?|flair|stir|dwi|adc|swi|mprage|tse|fse|gre|fs|pre|post"
    r"|ax|axial|cor|coronal|sag|sagittal|(run|echo)[-_ ]?\d+|[-_ ]"
)
_OTHER_WORDS = r"anat|brain|head|knee|mri?|image|img|scan|data|raw|kspace|nii|nifti"
_CONTRAST = re.compile(f"({_CONTRAST_WORDS})+", re.IGNORECASE)
_IMPERSONAL = re.compile(f"({_CONTRAST_WORDS}|{_OTHER_WORDS})+", re.IGNORECASE)


def subject_of(volume: Volume, root: Path) -> str:
    """The patient ID, else a label such as ``sub-01`` or ``patient7`` in the path below ``root``,
    else the folder of a file that is named by its contrast alone, else the file."""
    if volume.subject:
        return volume.subject
    file = volume.files[0]
    parts = Path(os.path.relpath(file, root)).parts
    if label := _LABEL.search("/".join(parts)):
        return label[0]
    if _IMPERSONAL.fullmatch(file.name.partition(".")[0]):
        for depth in range(len(parts) - 1, 0, -1):
            if not _IMPERSONAL.fullmatch(parts[depth - 1]):
                return "/".join(parts[:depth])
    # The folders of T1/smith.nii and T2/smith.nii do not make two people.
    return "/".join([*(part for part in parts[:-1] if not _CONTRAST.fullmatch(part)), parts[-1]])


def earlier_subject_of(volume: Volume, root: Path) -> str:
    """As releases up to 0.2.0 had it."""
    bids = _BIDS.search(volume.files[0].name)
    return volume.subject or (bids[0] if bids else str(volume.files[0]))


def subject_key(subject: str) -> str:
    """The same for ``P01``, ``p01`` and ``p_01``."""
    return re.sub(r"(?<=[^\W\d_])[-_ ]+(?=\d)", "", subject.casefold())


def one_spelling(subjects: Iterable[str]) -> dict[str, str]:
    """For each way in which a subject is written, the first."""
    first: dict[str, str] = {}
    return {subject: first.setdefault(subject_key(subject), subject) for subject in subjects}
