"""One scan under many settings. Each finished row is stored at once, and never made again."""

import hashlib
import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.lesions import lesion_unit
from napari_scndb.data.options import Options
from napari_scndb.data.record import Settings
from napari_scndb.data.reference import pick_reference
from napari_scndb.data.volume import LESION_NOTICE, Volume, spread_indices
from napari_scndb.errors import InputError
from napari_scndb.methods import load_method, name_and_version
from napari_scndb.methods.cores import side_by_side
from napari_scndb.methods.own import UNVERSIONED
from napari_scndb.physics.masks import Mask, read_factors
from napari_scndb.pipeline.grid import on_same_data
from napari_scndb.pipeline.pooling import PassRule
from napari_scndb.pipeline.redaction import redacted
from napari_scndb.pipeline.replicas import noise_columns
from napari_scndb.pipeline.rows import Row, lesion_columns, result_row
from napari_scndb.pipeline.run import Run
from napari_scndb.pipeline.settings import scan_for, settings_for
from napari_scndb.pipeline.sweep_folder import SweepFolder
from napari_scndb.pipeline.sweep_lesions import (
    LesionTrial,
    Placements,
    Scattering,
    mask_checksum,
    needs_placements,
)

_MOST_LISTED = 10


class Sweep:
    """The scores are those of the scan as it is. Slices with lesions are restored a second time,
    with them, and the difference tells what became of each.

    Parameters
    ----------
    volume
        With any lesions that the user has placed.
    most_slices
        Score this many evenly spread slices, and those with lesions; all if None.
    scattering
        The lesions to scatter in those slices, if any.

    Attributes
    ----------
    rows
        By ``id``: the settings that are finished, or whose ``status`` is ``failed``.
    notes
        What a user must know of the sweep as a whole.
    """

    def __init__(
        self,
        volume: Volume,
        settings: Sequence[Options],
        reference: Volume | None = None,
        most_slices: int | None = None,
        scattering: Scattering | None = None,
    ) -> None:
        self.volume, self._clean = volume, volume.without_lesions or volume
        self._given_reference, truth = reference, pick_reference(volume, reference)
        is_masked = [options.mask is not None for options in settings]
        if truth is None and volume.is_accelerated_raw and all(is_masked):
            truth = volume.completed
        if truth is None:
            raise InputError(f"{volume.label} is undersampled, so a sweep needs a reference")
        if volume.is_undersampled_image and any(is_masked):
            raise InputError(f"{volume.label} is already undersampled, so only methods can vary")
        self.reference = truth
        n_slices = volume.shape[0]
        self._lesion_slices = list(dict.fromkeys(lesion.slice for lesion in volume.lesions))
        spread = spread_indices(n_slices, most_slices or n_slices)
        self.slices = sorted({*spread, *self._lesion_slices})
        self.rows: dict[str, Row] = {}
        self._pictures: dict[str, NDArray[np.float32]] = {}
        self._refusals: dict[str, str] = {}
        self._usable: list[Settings] = []
        self.settings = {self._id_of(o): o for o in on_same_data(volume, settings)}
        if len(self._refusals) == len(self.settings):
            raise InputError(next(iter(self._refusals.values())))
        if truth.image.max() <= 0:
            raise InputError(f"{truth.label} is empty")
        self.notes: list[str] = []
        self._placements = self._placed(scattering, spread) if scattering else None
        shown = self._lesion_slices or (self._placements.slices if self._placements else spread)
        self.shown_slice = min(shown, key=lambda index: abs(index - n_slices // 2))

    @property
    def identity(self) -> dict[str, object]:
        """What all rows of one folder share."""
        return {
            "scan": self._clean.identity,
            "reference": self._given_reference and self._given_reference.identity,
            "lesions": self.volume.recorded_lesions,
            "scattered": self._placements and self._placements.scattering.kinds,
            "slices": self.slices,
        }

    @property
    def input_files(self) -> list[Path]:
        methods = (load_method(o) for o in self.settings.values())
        files = [method.checkpoint.path for method in methods if method.checkpoint]
        files += [options.mask_file for options in self.settings.values()]
        return list({*self.volume.files, *self.reference.files, *filter(None, files)})

    def folder_at(self, path: Path, overwrite: bool = False) -> SweepFolder:
        volumes = {"scan": self._clean, "reference": self._given_reference}
        return SweepFolder(path, self.identity, volumes, self.input_files, overwrite)

    def run(
        self, folder: SweepFolder | None = None, rule: PassRule | None = None
    ) -> Iterator[Row | None]:
        """Yield each setting's row, stored or new, and None after each step of the work.

        A stored row gets further placements of lesions if ``rule`` leaves it undecided.
        """
        for key, options in self.settings.items():
            # A user's function may have been edited since, and nothing would show it.
            if folder and name_and_version(options)[1] == UNVERSIONED:
                folder.forget(key)
        for _, of_method in groupby(self.settings, lambda key: self.settings[key].method):
            keys = list(of_method)
            tasks = (self._row(key, folder, rule or PassRule()) for key in keys)
            for made in side_by_side(tasks, self._n_side_by_side(keys)):
                yield made and self._keep(*made, folder)
        if folder:
            folder.drop_outdated(self.rows)
            folder.finish_table()

    def picture(self, key: str) -> NDArray[np.float32]:
        """The shown slice of a row that ran without a folder."""
        return self._pictures[key]

    def open(self, key: str) -> Run:
        """The run of one row, with the placed lesions, and with no slice restored yet."""
        return Run(self.volume, self.settings[key], self._given_reference)

    def _n_side_by_side(self, keys: Sequence[str]) -> int:
        usable = [key for key in keys if key not in self._refusals]
        with suppress(InputError):  # its own row will say what is wrong
            if len(usable) > 1:
                return min(len(usable), self.open(usable[0]).n_side_by_side())
        return 1

    def _placed(self, scattering: Scattering, slices: list[int]) -> Placements | None:
        try:
            if self._given_reference is not None:
                raise InputError("a separate reference would lack the lesions")
            return Placements(self._clean, scattering, slices, self._usable)
        except InputError as error:
            if scattering.is_required:
                raise
            self.notes.append(f"no lesions were scattered: {self._redacted(str(error), Options())}")
            return None

    def _redacted(self, text: str, options: Options) -> str:
        labels = dict.fromkeys(self.reference.files, "the reference")
        labels |= dict.fromkeys(self.volume.files, "this scan")
        if options.mask_file:
            labels[options.mask_file] = "the mask file"
        return redacted(text, labels, [self.reference, self.volume])

    def _id_of(self, options: Options) -> str:
        """Equal for options that give the same image."""
        try:
            method = load_method(options)
            settings = settings_for(scan_for(self._clean, method, options), method, options)
        except InputError as error:
            key = _checksum(_asked(options))
            self._refusals[key] = str(error)
            return key
        self._usable.append(settings)
        facts = settings.identity()
        if settings.method_version == UNVERSIONED:  # objects of one class have one name
            facts["title"] = method.title
        return _checksum(facts)

    def _row(
        self, key: str, folder: SweepFolder | None, rule: PassRule
    ) -> Generator[None, None, tuple[Row, NDArray[np.float32] | None]]:
        """With its picture, if that is new. It stores nothing: other rows may be in work."""
        options, placements = self.settings[key], self._placements
        row, picture = folder.stored_row(key) if folder else None, None
        try:
            if row is None or (placements and needs_placements(row, placements, rule)):
                trial = LesionTrial(self._clean, options, self._given_reference)
                if row is None:
                    row, picture = yield from self._measure(key, trial)
                if placements:
                    yield from trial.scatter(row, placements, rule)
                if trial.picture is not None and not self._lesion_slices:
                    picture = trial.picture
                row |= lesion_columns(row.get("each_lesion", []))
        except InputError as error:
            message = self._redacted(str(error), options)
            return {**_asked(options), "id": key, "status": "failed", "message": message}, None
        row["has_default_steps"] = options.steps is None
        return json.loads(json.dumps(row | rule.columns(row))), picture

    def _keep(self, row: Row, picture: NDArray | None, folder: SweepFolder | None) -> Row:
        key = row["id"]
        if folder:
            if row["status"] == "done" and row != folder.stored_row(key):
                picture = folder.picture(key) if picture is None else picture
                folder.store(row, picture, self.settings[key])
            folder.list_row(row)
        elif picture is not None:
            self._pictures[key] = picture.copy()  # a view would keep the whole volume
        self.rows[key] = row
        return row

    def _measure(
        self, key: str, trial: LesionTrial
    ) -> Generator[None, None, tuple[Row, NDArray[np.float32]]]:
        """All but the scattered lesions, and the shown slice."""
        options, clean, index = self.settings[key], trial.clean.result, self.shown_slice
        for _ in trial.clean.restore(*self.slices):
            yield None
        row, shown = result_row(clean), clean
        if noise := (yield from trial.noise(index)):
            row |= noise_columns(clean, index, *noise)
        if self._lesion_slices:
            sick, row["each_lesion"] = self.open(key), []
            for other in self._lesion_slices:
                row["each_lesion"] += yield from trial.scores(sick, trial.clean, other)
            shown = sick.result
        marks = [LESION_NOTICE] if self._placements else []
        invented = [own.facts for own in clean.differences or [] if own.kind == "invented"]
        lost = [own.facts for own in clean.differences or [] if own.kind == "lost"]
        row |= {
            "id": key,
            "status": "done",
            "notices": ", ".join(dict.fromkeys([*marks, *shown.notices, *clean.notices])),
            "warnings": [self._redacted(text, options) for text in clean.warnings],
            "mask_file": _own_mask_name(options),
            "mask_checksum": mask_checksum(trial.clean.scan),
            "other_masks": {},
            "lesion_unit": lesion_unit(self.volume),
            "differences": [*invented[:_MOST_LISTED], *lost[:_MOST_LISTED]],
        }
        return row, shown.image[index]


def _asked(options: Options) -> Row:
    """As much of a row as is known of settings that could not run."""
    method, mask = load_method(options), options.mask
    row = {name: getattr(options, name) for name in ("phase_axis", "guide", "steps", "samples")}
    if isinstance(mask, Mask):
        row |= asdict(mask) | {"mask": mask.kind, "acceleration": float(mask.acceleration)}
        row["factors"] = mask.factors and "{}x{}".format(*read_factors(mask.factors))
    return row | {
        "method": name_and_version(options)[0],
        "title": method.title,
        "parameters": " ".join(f"{name}={value}" for name, value in method.parameters.items()),
        "model": method.checkpoint and method.checkpoint.name,
        "mask_file": _own_mask_name(options),
        "simulation": options.simulation,
        "seed": options.seed,
    }


def _own_mask_name(options: Options) -> str | None:
    """Its file's. An array in memory is named by its lines, so that two can be told apart."""
    if options.mask_file:
        return options.mask_file.name
    if options.mask is None or isinstance(options.mask, Mask):
        return None
    return f"own mask {_checksum(np.flatnonzero(options.mask).tolist())[1:7]}"


def _checksum(facts: object) -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number."""
    return "s" + hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:15]
