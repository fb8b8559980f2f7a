"""Whose scan a volume is, where no manifest says so."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from napari_scndb.data.volume import Volume
from napari_scndb.pipeline.cases import case_name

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
_SERIES_WORDS = (
    _CONTRAST_WORDS.removesuffix("|[-_ ]")
    + r"|[23]d|tra|dti|bold|spgr|bravo|haste|tirm|gad|contrast|weighted|baseline|follow[-_ ]?up"
    + r"|(ses|session|visit|rep)[-_ ]?\d+"
)
# After a separator, or joined to a name as in jonesT1.
_SERIES = re.compile(rf"(?i:(?<![^\W_])({_SERIES_WORDS})+|t[12]w?|flair)(?![^\W_])")
_OTHER = re.compile(rf"(?<![^\W_])({_OTHER_WORDS})(?![^\W_])", re.IGNORECASE)


def subject_of(volume: Volume, root: Path) -> str:
    """What the header or the path names, or else the path without words such as ``T1``."""
    if named := named_subject(volume, root):
        return named
    return "/".join(map(_without_series, subject_path(volume, root)))


def named_subject(volume: Volume, root: Path) -> str | None:
    """The patient ID, else a label such as ``sub-01`` in the path below ``root``."""
    if volume.subject:
        return volume.subject
    label = _LABEL.search("/".join(_parts(volume, root)))
    return label[0] if label else None


def subject_path(volume: Volume, root: Path) -> list[str]:
    """The folder of a file that is named by its contrast alone, else the file."""
    parts = _parts(volume, root)
    if _IMPERSONAL.fullmatch(volume.files[0].name.partition(".")[0]):
        for depth in range(len(parts) - 1, 0, -1):
            if not _IMPERSONAL.fullmatch(parts[depth - 1]):
                return parts[:depth]
    # The folders of T1/smith.nii and T2/smith.nii do not make two people.
    return [*(part for part in parts[:-1] if not _CONTRAST.fullmatch(part)), parts[-1]]


def spelling_key(subject: str) -> str:
    """The same for ``P01``, ``p01`` and ``p_01``."""
    return re.sub(r"(?<=[^\W\d_])[-_ ]+(?=\d)", "", subject.casefold())


def subject_key(subject: str) -> str:
    """Also the same for ``jones.nii``, ``jones.h5`` and the folder ``jones``."""
    stem = subject.removesuffix(_suffix(subject))
    return spelling_key(re.sub(r"(?<=[^\W\d_])[- ](?=[^\W\d_])", "_", stem))


def one_spelling(subjects: Iterable[str], key: Callable[[str], str]) -> dict[str, str]:
    """For each way in which a subject is written, the first."""
    first: dict[str, str] = {}
    return {subject: first.setdefault(key(subject), subject) for subject in subjects}


def _parts(volume: Volume, root: Path) -> list[str]:
    return list(Path(os.path.relpath(volume.files[0], root)).parts)


def _suffix(name: str) -> str:
    return Path(name).name.removeprefix(case_name(Path(name)))


def _without_series(name: str) -> str:
    """``jones.nii`` for ``jones_T1.nii`` and ``AxT2-jones-brain.nii``."""
    suffix = _suffix(name)
    stem = name.removesuffix(suffix)
    rest = _SERIES.sub("", stem)
    # Beside a bare number, knee_1 and brain_1 are all that tells two people apart.
    if any(map(str.isalpha, without_others := _OTHER.sub("", rest))):
        rest = without_others
    rest = re.sub(r"([-_ .])[-_ .]+", r"\1", rest).strip("-_ .")
    return rest + suffix if rest else name
