"""A reconstruction asked for by file names, as the command and its batches do."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import NDArray

from napari_scndb.data.reference import find_reference
from napari_scndb.data.scan import acquire
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io import open_volumes
from napari_scndb.physics.masks import Mask

if TYPE_CHECKING:
    from napari_scndb.methods.model import Model
    from napari_scndb.pipeline.run import Run


class SeveralVolumes(InputError):
    def __init__(self, path: Path, volumes: list[Volume]) -> None:
        super().__init__(f"{path} holds {len(volumes)} volumes; choose one with --volume")
        self.volumes = volumes


@dataclass(frozen=True, eq=False)
class Request:
    """The options of ``scndb reconstruct`` that apply to every case."""

    model_file: Path | None = None
    volume_index: int | None = None
    undersampled: bool = False
    mask: Mask | NDArray | None = None
    mask_file: Path | None = None
    simulation: str = "coils"
    seed: int = 0
    phase_axis: str | None = None
    guide: str = "auto"
    steps: int | None = None
    samples: int = 1
    device: str | None = None

    @cached_property
    def model(self) -> "Model":
        """Loaded late, so that a bad scan is refused before torch is even imported."""
        from napari_scndb.methods.checkpoints import load_model

        return load_model(self.model_file)

    def check_model_and_device(self) -> None:
        """For many cases: fail once now, and not once for each."""
        from napari_scndb.methods.devices import pick_device

        pick_device(self.device)
        _ = self.model

    def prepare(
        self, path: Path, reference: Path | None, on_note: Callable[[str], object]
    ) -> "Run":
        """Open ``path`` and check everything that can be checked before the first slice."""
        return self.start(*self.open(path, reference, on_note), on_note)

    def open(
        self, path: Path, reference: Path | None, on_note: Callable[[str], object]
    ) -> tuple[Volume, Volume | None]:
        volume = self._pick(path, open_volumes(path, on_note))
        if self.undersampled:
            volume = volume.as_undersampled()
        if reference and volume.source != "undersampled":
            raise InputError(f"{path} is its own reference unless it is marked --undersampled")
        truth = find_reference(volume, open_volumes(reference, on_note)) if reference else None
        return volume, truth

    def start(
        self, volume: Volume, truth: Volume | None, on_note: Callable[[str], object]
    ) -> "Run":
        from napari_scndb.pipeline.run import Run

        scan = acquire(
            volume,
            self.mask,
            simulation=self.simulation,
            seed=self.seed,
            phase_axis=self.phase_axis,
        )
        run = Run(
            scan,
            self.model,
            guide=self.guide,
            steps=self.steps,
            samples=self.samples,
            reference=truth,
            device=self.device,
        )
        run.result.mask_file = self.mask_file
        for note in volume.notes + run.result.warnings:
            on_note(f"{volume.label}: {note}")
        return run

    def _pick(self, path: Path, volumes: list[Volume]) -> Volume:
        if self.volume_index is None and len(volumes) > 1:
            raise SeveralVolumes(path, volumes)
        index = self.volume_index or 0
        if not 0 <= index < len(volumes):
            raise InputError(f"{path} has no volume {index}; the last is {len(volumes) - 1}")
        return volumes[index]
