"""What a checkpoint says about the run that made it."""

from dataclasses import asdict
from typing import Any

from napari_scndb.methods.card import ModelCard
from scndb_training.data.corpus import Entry
from scndb_training.recipes.recipe import CascadeRecipe, MaskRecipe, Recipe


def describe_data(train: list[Entry]) -> dict[str, Any]:
    return {
        "volumes": len(train),
        "slices": sum(entry.volume.shape[0] for entry in train),
        "subjects": len({entry.subject for entry in train}),
        "anatomies": sorted({entry.anatomy for entry in train}),
        "credits": sorted({entry.credit for entry in train} - {""}),
    }


def make_card(
    name: str, recipe: Recipe, data: dict[str, Any], started_from: dict[str, Any] | None
) -> ModelCard:
    training: dict[str, Any] = {"recipe": asdict(recipe)}
    if started_from:
        training["started_from"] = started_from
    if not isinstance(recipe, MaskRecipe):
        return ModelCard(name, [], [], ["none"], data, training=training)
    masks, rates = list(recipe.masks), list(recipe.accelerations)
    if recipe.regular_share:
        masks, rates = [*masks, "regular"], [*rates, *recipe.regular_rates]
    if isinstance(recipe, CascadeRecipe) and recipe.trains_planes:
        masks += recipe.plane_masks
    if recipe.cut_share or recipe.cut_only_share:
        masks += ["partial_fourier", "phase_resolution"]
    if recipe.cut_only_share:
        rates.append(1)
    return ModelCard(
        name=name,
        masks=list(dict.fromkeys(masks)),
        accelerations=sorted(set(rates)),
        guides=list(dict.fromkeys(recipe.guides)),
        data=data,
        training=training,
    )
