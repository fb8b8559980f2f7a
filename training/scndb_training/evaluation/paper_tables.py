"""The paper's comparisons: each row is trained for the same steps, then scored at its own rate."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_scndb.cli.terminal import markdown_table, tell
from napari_scndb.errors import InputError
from napari_scndb.pipeline.grid import method_grid, sampling_grid
from napari_scndb.pipeline.rows import Row
from scndb_training.data.corpus import Entry
from scndb_training.evaluation.evaluate import evaluate
from scndb_training.evaluation.selection import Contest
from scndb_training.evaluation.summary import by_columns, mean
from scndb_training.fitting.fit import fit
from scndb_training.fitting.request import FitRequest
from scndb_training.fitting.trainer import Hardware
from scndb_training.recipes.recipe import BridgeRecipe


@dataclass(frozen=True)
class Variant:
    """What sets a row apart from SC-NDB, and the paper's PSNR for it on knees at 4×."""

    name: str
    published_psnr: float
    is_nested: bool
    architecture: dict[str, Any]


_BASELINE = {"cdem": False, "n_times": 200, "default_steps": 200}
_SCNDB = Variant("both", 34.84, True, {"cdem": True})
TABLES = {
    "ablation": (
        Variant("plain-bridge", 33.79, False, {"cdem": False}),
        Variant("cdem", 34.15, False, {"cdem": True}),
        Variant("self-consistency", 34.62, True, {"cdem": False}),
        _SCNDB,
    ),
    "baselines": (
        Variant("ddpm", 32.78, False, _BASELINE | {"process": "ddpm"}),
        Variant("i2sb", 33.45, False, _BASELINE | {"process": "i2sb", "noise_scale": 0.134}),
        Variant("bbdm", 33.79, False, _BASELINE),
        _SCNDB,
    ),
}


@dataclass(frozen=True)
class PaperTable:
    """``request`` is SC-NDB's own training. Each row changes it as little as it can."""

    name: str
    request: FitRequest
    n_seeds: int
    hardware: Hardware

    def __post_init__(self) -> None:
        if self.name not in TABLES:
            raise InputError(f"unknown table '{self.name}'; choose {' or '.join(TABLES)}")

    def scores(self, data: Path, folder: Path, scored: list[Entry]) -> list[Row]:
        """A row for each variant, seed and volume. Runs that ``folder`` holds go on or are kept."""
        recipe = self.request.new_run().recipe
        if not (isinstance(recipe, BridgeRecipe) and recipe.nested_share):
            raise InputError(f"the preset '{self.request.preset}' has no nested loss to compare")
        files = {}
        for seed in range(self.n_seeds):
            for variant in TABLES[self.name]:
                name = f"{variant.name}-{seed}"
                tell(f"training {name}")
                request = self._request(variant, seed)
                files[variant.name, seed] = fit(data, folder / name, request, name, self.hardware)
        conditions = sampling_grid(
            mask=recipe.masks[0],
            acceleration=recipe.accelerations[0],
            guide="none",
            simulation="plain" if recipe.plain_share == 1 else "coils",
        )
        rows = []
        for (name, seed), file in files.items():
            contest = Contest(method_grid(model=file, device=self.hardware.device), conditions, 0)
            rows += [{"variant": name, "run": seed} | row for row in evaluate(contest, scored, 1)]
        return rows

    def markdown(self, rows: list[Row]) -> str:
        lines = []
        for (data,), own in by_columns(rows, ["data"]).items():
            figures = _figures(own, "zero_filled_")
            lines.append([data, "zero-filled", *figures, "–", "–"])
            for variant in TABLES[self.name]:
                scored = [row for row in own if row["variant"] == variant.name]
                runs = (mean(run, "tissue_psnr") for run in by_columns(scored, ["run"]).values())
                by_seed = "; ".join(f"{psnr:.2f}" for psnr in runs)
                published = f"{variant.published_psnr:.2f}"
                lines.append([data, variant.name, *_figures(scored, ""), by_seed, published])
        titles = ["data", "model", "PSNR, dB", "SSIM, %", "tissue PSNR, dB", "by seed"]
        return markdown_table([*titles, "the paper's PSNR, knee at 4×"], lines)

    def _request(self, variant: Variant, seed: int) -> FitRequest:
        changes: dict[str, Any] = self.request.changes | {"seed": seed}
        changes["architecture"] = changes.get("architecture", {}) | variant.architecture
        if not variant.is_nested:
            changes["nested_share"] = 0.0
        return replace(self.request, changes=changes)


def _figures(rows: list[Row], prefix: str) -> list[str]:
    psnr, ssim, tissue = (mean(rows, prefix + name) for name in ("psnr", "ssim", "tissue_psnr"))
    return [f"{psnr:.2f}", f"{100 * ssim:.2f}", f"{tissue:.2f}"]
