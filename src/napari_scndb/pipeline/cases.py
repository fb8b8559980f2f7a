"""A scan asked for by file name, as the commands, batches and studies do."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from napari_scndb.data.echoes import are_one_scan
from napari_scndb.data.options import Options
from napari_scndb.data.reference import find_reference
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io import open_volumes
from napari_scndb.io.formats import UnclearArray, suffixes
from napari_scndb.pipeline.run import Run, with_method
from napari_scndb.pipeline.settings import as_meant

OnNote = Callable[[str], object]


def case_name(path: Path) -> str:
    """Without the suffix of its format."""
    for suffix in suffixes():
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)]
    return path.name


def with_pixel_size(
    volumes: list[Volume], sizes: tuple[float, ...] | None, on_note: OnNote
) -> list[Volume]:
    """Those whose file gives a spacing keep it."""
    if not sizes:
        return volumes
    for label in dict.fromkeys(volume.label for volume in volumes if volume.geometry.spacing):
        on_note(f"{label} gives its own spacing, so --pixel-size is not used")
    return [volume if volume.geometry.spacing else volume.with_spacing(sizes) for volume in volumes]


class SeveralVolumes(InputError):
    def __init__(self, path: Path, volumes: list[Volume]) -> None:
        super().__init__(f"{path} holds {len(volumes)} volumes; choose one with --volume")
        self.volumes = volumes


@dataclass(frozen=True)
class Case:
    path: Path
    volume: int | Literal["all"] | None = None
    undersampled: bool = False
    reference: Path | None = None
    axes: str | None = None
    variable: str | None = None
    domain: str | None = None
    pixel_size: tuple[float, ...] | None = None
    """Millimetres for a file that gives none: one size, row and column, or slice too."""

    def start(self, options: Options, on_note: OnNote, takes_echoes: bool = False) -> list[Run]:
        """Open the files and check everything that can be checked before the first slice.

        There is a run for each chosen volume. With ``takes_echoes``, the echoes or frames of one
        scan need no choice.
        """
        runs = []
        for volume, reference in self._open_each(on_note, takes_echoes):
            runs.append(Run(as_meant(volume, options), options, reference))
            options = with_method(options, runs[-1].method)
            for note in runs[-1].result.warnings:
                on_note(f"{volume.label}: {note}")
        return runs

    def open(self, on_note: OnNote) -> tuple[Volume, Volume | None]:
        """The one chosen volume, and its separate reference if it has one."""
        (opened,) = self._open_each(on_note, takes_echoes=False)
        return opened

    def _open_each(self, on_note: OnNote, takes_echoes: bool) -> list[tuple[Volume, Volume | None]]:
        found = self._pick(self._volumes(self.path, on_note), on_note, takes_echoes)
        volumes = with_pixel_size(found, self.pixel_size, on_note)
        if self.undersampled:
            volumes = [volume.as_undersampled() for volume in volumes]
        if not self.reference:
            return [(volume, None) for volume in volumes]
        if any(volume.source != "undersampled" for volume in volumes):
            raise InputError(f"{self.path} is its own reference unless it is marked --undersampled")
        try:
            candidates = open_volumes(self.reference, on_note)
        except UnclearArray:
            candidates = self._volumes(self.reference, on_note)
        if len(volumes) == 1:
            return [(volumes[0], find_reference(volumes[0], candidates))]
        candidates = [other for other in candidates if other.labelled_kind == "magnitude"]
        if len(candidates) != len(volumes):
            raise InputError(
                f"{self.reference} must hold a reference for each of the {len(volumes)} volumes, "
                f"in their order; it has {len(candidates)}"
            )
        pairs = zip(volumes, candidates, strict=True)
        return [(volume, find_reference(volume, [other])) for volume, other in pairs]

    def _volumes(self, path: Path, on_note: OnNote) -> list[Volume]:
        return open_volumes(
            path, on_note, axes=self.axes, variable=self.variable, domain=self.domain
        )

    def _pick(self, volumes: list[Volume], on_note: OnNote, takes_echoes: bool) -> list[Volume]:
        if len(volumes) > 1 and self.volume in (None, "all"):
            magnitudes = [volume for volume in volumes if volume.labelled_kind == "magnitude"]
            if self.volume is None and not (takes_echoes and are_one_scan(volumes)):
                raise SeveralVolumes(self.path, volumes)
            if magnitudes and (n_others := len(volumes) - len(magnitudes)):
                on_note(f"{self.path}: left out {n_others} volumes that are not magnitudes")
            return magnitudes or volumes
        index = 0 if self.volume in (None, "all") else int(self.volume)
        if not 0 <= index < len(volumes):
            raise InputError(f"{self.path} has no volume {index}; the last is {len(volumes) - 1}")
        return [volumes[index]]
