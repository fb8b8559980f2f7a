"""What a ``fit`` command asks for: a new run, or the stored one that it must agree with."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from napari_scndb.errors import InputError
from napari_scndb.methods.checkpoints import load_model
from napari_scndb.methods.model import Model
from napari_scndb.methods.packaged import PACKAGED, earlier_weights
from napari_scndb.methods.released.unrolled import KspaceModel
from scndb_training.fitting.stored_run import StoredRun
from scndb_training.recipes.presets import Changes, load_recipe, with_changes
from scndb_training.recipes.recipe import MaskRecipe, Recipe
from scndb_training.recipes.settings import read_toml

_MAY_CHANGE = ("steps", "save_every", "validate_every")
# Runs up to release 0.2.0 stored neither their preset nor their length. These have changed since.
_EARLIER_PRESETS = {
    "default": {"steps": 9000, "validate_every": 1000},
    "finetune": {"steps": 1000, "validate_every": 250},
    "shipped": {"steps": 4200, "validate_every": 1400},
    "paper": {"steps": 200_000, "validate_every": 1000},
    "paper-knee": {"steps": 200_000, "validate_every": 1000},
    "paper-ixi": {"steps": 200_000, "validate_every": 1000},
}


@dataclass(frozen=True)
class FitRequest:
    preset: str
    changes: Changes
    init: str | None = None
    """The file of the initial weights, or the name of packaged ones."""

    @classmethod
    def read(
        cls, preset: str | None, file: Path | None, init: str | None, **options: int | None
    ) -> "FitRequest":
        """The file may name another ``preset``, and the ``options`` change the file."""
        changes = read_toml(file) if file else {}
        changes |= {name: value for name, value in options.items() if value is not None}
        named = changes.pop("preset", preset or ("finetune" if init else "default"))
        return cls(str(named), changes, init)

    @cached_property
    def start(self) -> Model | None:
        if self.init is None:
            return None
        model = load_model(PACKAGED.get(self.init, self.init))
        if isinstance(model, KspaceModel):
            raise InputError(f"{self.init} is a site's federated model, which fit cannot train")
        return model

    def new_run(self) -> StoredRun:
        recipe = load_recipe(
            self.preset, self.changes, self.start.networks.architecture if self.start else None
        )
        guides = recipe.guides if isinstance(recipe, MaskRecipe) else ()
        if unknown := set(guides) - set(recipe.architecture.usable_guides):
            raise InputError(f"this architecture has no guide '{unknown.pop()}'")
        run = StoredRun(recipe, self.preset, starts_packaged=self.init in PACKAGED)
        return run.starting_from(self.start)

    def continued(self, run: StoredRun, folder: Path) -> StoredRun:
        """``run`` at the length asked for. The presets and packaged weights may have changed."""
        if run.preset is None:
            run = self._completed(run)
        if not (self.init in PACKAGED and run.starts_packaged):
            ours = self.start and self.start.sha256
            if ours != (run.started_from and run.started_from["sha256"]):
                raise InputError(
                    f"{folder} holds a run with other initial weights; choose a new folder"
                )
        recipe = self._recipe_for(run)
        for name, value in vars(run.recipe).items():
            if name not in _MAY_CHANGE and getattr(recipe, name) != value:
                raise InputError(f"{folder} holds a run with other {name}; choose a new folder")
        return replace(run, recipe=recipe)

    def start_of(self, run: StoredRun) -> Model | None:
        """The run's initial weights, which may be an earlier release's packaged ones."""
        if run.started_from and (path := earlier_weights(run.started_from["sha256"])):
            return load_model(path)
        return self.start

    def _recipe_for(self, run: StoredRun) -> Recipe:
        recipe = run.recipe
        is_given = bool(run.started_from) and not recipe.keeps_architecture
        if run.preset == self.preset:
            return with_changes(recipe, self.changes, keep_architecture=is_given)
        return load_recipe(self.preset, self.changes, recipe.architecture if is_given else None)

    def _completed(self, run: StoredRun) -> StoredRun:
        """What releases up to 0.2.0 did not store, from the command that they also had."""
        if length := _EARLIER_PRESETS.get(self.preset):
            run = replace(run, preset=self.preset, recipe=with_changes(run.recipe, length))
        start = self.start_of(run)
        if start and run.started_from and start.sha256 == run.started_from["sha256"]:
            is_packaged = bool(earlier_weights(start.sha256))
            run = replace(run, starts_packaged=is_packaged).starting_from(start)
        return run
