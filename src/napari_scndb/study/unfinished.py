"""The reviews and studies that the user has begun and not finished."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from napari_scndb.errors import InputError, describe
from napari_scndb.review import journal
from napari_scndb.review.findings import Review, make_private, reviews_folder
from napari_scndb.study.blinded import Study

_STUDIES = ".studies"


@dataclass(frozen=True)
class Unfinished:
    """``reader`` is empty for a study that nobody has opened here yet."""

    work: Review | Study
    reader: str
    title: str
    state: str
    last_used: datetime


def remember(study: Study, reader: str = "") -> None:
    """A study may lie anywhere, so its place is noted among the reviews."""
    try:
        make_private(reviews_folder() / _STUDIES)
        journal.append(reviews_folder() / _STUDIES, reader, study=str(study.folder.resolve()))
    except OSError as error:  # it can still be read
        logging.getLogger("napari_scndb").warning("the study is not listed: %s", describe(error))


def unfinished() -> list[Unfinished]:
    """The latest first."""
    return sorted([*_reviews(), *_studies()], key=lambda item: item.last_used, reverse=True)


def _reviews() -> Iterator[Unfinished]:
    for review in Review.saved():
        scan = review.whereabouts()
        for reader in review.readers:
            own = [finding for (name, _), finding in review.findings.items() if name == reader]
            n_scored = sum(bool(finding.score) for finding in own)
            if not any(own) or n_scored == scan.get("n_slices"):
                continue
            # Releases up to 0.3.0 noted neither the scan's place nor its size.
            counted = f"{n_scored} of {scan['n_slices']} slices" if scan else str(n_scored)
            folder = f", in {Path(scan['files'][0]).parent.name}" if scan.get("files") else ""
            run = review.title(is_unmatched=False)
            title = f"Review of {scan.get('name', 'a scan')}{folder}: {run}"
            last_used = datetime.fromisoformat(max(finding.time for finding in own))
            yield Unfinished(review, reader, title, f"{counted} scored", last_used)


def _studies() -> Iterator[Unfinished]:
    opened = {
        (e["study"], e["reader"]): e["time"] for e in journal.entries(reviews_folder() / _STUDIES)
    }
    for (folder, reader), time in opened.items():
        with suppress(InputError, OSError):  # it was moved, or its drive is not there
            study = Study(Path(folder))
            standing = study.standing(reader)
            is_begun = not reader and study.responses()
            if is_begun or standing.n_answered == study.n_trials:
                continue
            state = f"{standing.n_answered} of {study.n_trials} trials answered"
            if standing.opens:
                state += f"; the next sitting opens on {journal.moment_text(standing.opens)}"
            title = f"Blinded study {study.folder.parent.name}/{study.folder.name}"
            yield Unfinished(study, reader, title, state, datetime.fromisoformat(time))
