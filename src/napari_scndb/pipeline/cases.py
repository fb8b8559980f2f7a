"""A scan asked for by file name, as the commands, batches and studies do."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from napari_scndb.data.options import Options
from napari_scndb.data.reference import find_reference
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io import open_volumes
from napari_scndb.io.formats import UnclearArray, suffixes
from napari_scndb.pipeline.run import Run

OnNote = Callable[[str], object]


def case_name(path: Path) -> str:
    """Without the suffix of its format."""
    for suffix in suffixes():
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)]
    return path.name


class SeveralVolumes(InputError):
    def __init__(self, path: Path, volumes: list[Volume]) -> None:
        super().__init__(f"{path} holds {len(volumes)} volumes; choose one with --volume")
        self.volumes = volumes


@dataclass(frozen=True)
class Case:
    path: Path
    volume: int | None = None
    undersampled: bool = False
    reference: Path | None = None
    axes: str | None = None
    variable: str | None = None
    domain: str | None = None

    def start(self, options: Options, on_note: OnNote) -> Run:
        """Open the files and check everything that can be checked before the first slice."""
        volume, reference = self.open(on_note)
        run = Run(volume, options, reference)
        for note in dict.fromkeys([*volume.notes, *run.result.warnings]):
            on_note(f"{volume.label}: {note}")
        return run

    def open(self, on_note: OnNote) -> tuple[Volume, Volume | None]:
        """The volume, and its separate reference if it has one."""
        volume = self._pick(self._volumes(self.path, on_note))
        if self.undersampled:
            volume = volume.as_undersampled()
        if not self.reference:
            return volume, None
        if volume.source != "undersampled":
            raise InputError(f"{self.path} is its own reference unless it is marked --undersampled")
        try:
            candidates = open_volumes(self.reference, on_note)
        except UnclearArray:
            candidates = self._volumes(self.reference, on_note)
        return volume, find_reference(volume, candidates)

    def _volumes(self, path: Path, on_note: OnNote) -> list[Volume]:
        return open_volumes(
            path, on_note, axes=self.axes, variable=self.variable, domain=self.domain
        )

    def _pick(self, volumes: list[Volume]) -> Volume:
        if self.volume is None and len(volumes) > 1:
            raise SeveralVolumes(self.path, volumes)
        index = self.volume or 0
        if not 0 <= index < len(volumes):
            raise InputError(f"{self.path} has no volume {index}; the last is {len(volumes) - 1}")
        return volumes[index]
