"""Keeping each person, file and scan on one side of a split."""

import filecmp
import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from napari_scndb.data.options import YES_NO
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from scndb_training.data.subjects import subject_key, subject_of

_VALIDATION_FRACTION = 0.1
_SAMPLED_BYTES = 2**16


@dataclass(frozen=True)
class SplitRules:
    """All that decides where a scan lands. A stored run keeps those that it began with."""

    subject_of: Callable[[Volume, Path], str]
    subject_key: Callable[[str], str] | None
    """Equal for all spellings of a subject. None looks for neither spellings nor copies."""
    is_fully_sampled: Callable[[str], bool | None]
    """From a manifest's cell; None if that says neither."""


def _is_fully_sampled(cell: str) -> bool | None:
    spellings = YES_NO | {"": True, "y": True, "t": True, "n": False, "f": False}
    return spellings.get(cell.lower().removesuffix(".0"))


CURRENT_RULES = SplitRules(subject_of, subject_key, _is_fully_sampled)


class Ledger:
    """Notes the split of all that a manifest lists, and refuses whatever turns up in a second."""

    def __init__(self, manifest: Path, key: Callable[[str], str]) -> None:
        self.manifest, self._key = manifest, key
        self._first: dict[Hashable, tuple[str, str]] = {}
        self._alike: dict[tuple[int, int], list[Path]] = defaultdict(list)

    def enter_subject(self, subject: str, name: str, split: str, guessed: bool = False) -> None:
        how = " (going by the header or the path, as no subject is listed)" if guessed else ""
        if subject:
            self._enter(self._key(subject), f"the subject {subject}{how}", name, split)

    def enter_file(self, file: Path, name: str, split: str) -> None:
        """By its bytes, so that a split which is not wanted need not be opened."""
        if split:
            self._enter(self._original(file), "one file", name, split)

    def enter_scan(self, volume: Volume, name: str, split: str) -> None:
        self._enter(("scan", _fingerprint(volume)), "one scan", name, split)

    def _enter(self, key: Hashable, what: str, name: str, split: str) -> None:
        first_name, first_split = self._first.setdefault(key, (name, split))
        if first_split != split:
            raise InputError(
                f"{self.manifest}: {what} is in two splits, as {first_name} in {first_split} "
                f"and as {name} in {split}"
            )

    def _original(self, file: Path) -> Path:
        """The first file that was entered with these bytes."""
        file = file.resolve()
        if not file.is_file():
            return file
        size = file.stat().st_size
        with file.open("rb") as stream:
            stream.seek(size // 2)
            alike = self._alike[size, hash(stream.read(_SAMPLED_BYTES))]
        for other in alike:
            if filecmp.cmp(file, other, shallow=False):
                return other
        alike.append(file)
        return file


def held_out(subjects: set[str], scans: Iterable[tuple[str, Volume]]) -> set[str]:
    """A tenth of the subjects, by their names alone. Two who share a scan count as one."""
    people, owners = DisjointSet(subjects), dict[str, str]()
    for subject, volume in scans:
        people.merge(subject, owners.setdefault(_fingerprint(volume), subject))
    groups = sorted(people.subsets(), key=lambda group: min(map(_lot, group)))
    count = max(1, round(_VALIDATION_FRACTION * len(groups))) if len(groups) > 1 else 0
    return set().union(*groups[:count])


def _lot(subject: str) -> tuple[bytes, str]:
    return hashlib.sha256(Path(subject).name.encode()).digest(), subject


def _fingerprint(volume: Volume) -> str:
    """Looser than ``Volume.identity``: an anonymised or converted copy is the same scan."""
    if not volume.raw:
        return volume.digest
    return hashlib.sha256(volume.raw.read(volume.shape[0] // 2).tobytes()).hexdigest()
