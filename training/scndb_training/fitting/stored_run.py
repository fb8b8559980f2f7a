"""What a resume file holds beside Lightning's own state."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from napari_scndb.errors import InputError
from napari_scndb.io.reading import reading
from napari_scndb.methods.model import Model
from scndb_training.recipes.presets import stored_recipe
from scndb_training.recipes.recipe import Recipe

MODEL_FILE, RESUME_FILE = "model.safetensors", "resume.ckpt"
FORMAT_VERSION = 3
STATE_KEY = "_Keeper"

Gains = dict[str, float]
"""By guide, the body's PSNR over zero-filled in dB."""


@dataclass
class StoredRun:
    recipe: Recipe
    preset: str | None
    started_from: dict[str, Any] | None = None
    """The checksum and the card of the initial weights."""
    starts_packaged: bool = False
    data: dict[str, Any] = field(default_factory=dict)
    """The counts on the card, by which releases up to 0.2.0 knew the scans."""
    scans: str = ""
    """A checksum of every scan's identity and split."""
    split_as_in: str = ""
    """The earlier release whose rules split the scans, so that the same ones stay held out."""
    step: int = 0
    cpu_seconds: float = 0.0
    start_gains: Gains | None = None
    best_gains: Gains | None = None
    best_step: int = 0

    def starting_from(self, start: Model | None) -> "StoredRun":
        if start is None:
            return self
        return replace(self, started_from={"sha256": start.sha256, **asdict(start.card)})

    def state(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}


def read_run(folder: Path) -> StoredRun | None:
    """The run in ``folder``, or None if it is free for a new one."""
    path = folder / RESUME_FILE
    if not path.exists():
        if folder.is_file() or (folder / MODEL_FILE).exists():
            raise InputError(f"{folder} is a file or holds a model already; choose a new folder")
        return None
    with reading(path, "a resume file"):
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        saved = checkpoint["callbacks"][STATE_KEY] | {"step": int(checkpoint["global_step"])}
        version = saved.pop("format_version")
        if version > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer napari-scndb; upgrade to resume it")
        if version == 1:
            saved = _from_version_1(saved)
        elif version == 2:
            saved["split_as_in"] = "0.2.0" if saved.pop("splits_as_before") else "0.3.0"
        run = StoredRun(**saved | {"recipe": stored_recipe(saved["recipe"])})
    return run if run.step else None


def _from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Its best score is left behind: that was the whole image's, under other masks."""
    recipe = saved["identity"]
    data, start = recipe.pop("data"), recipe.pop("initial weights")
    return {
        "recipe": recipe,
        "preset": None,
        "started_from": start and {"sha256": start},
        "data": data,
        "split_as_in": "0.2.0",
        "step": saved["step"],
        "cpu_seconds": saved.get("cpu_seconds", 0.0),
    }
