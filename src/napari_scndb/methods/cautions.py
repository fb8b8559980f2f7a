"""Where a scan lies outside what a model was trained for."""

from collections.abc import Iterator

from napari_scndb.data.sampling import Sampling
from napari_scndb.methods.card import ModelCard
from napari_scndb.physics.masks import PLANE_KINDS

SMALLEST_TRAINED_WIDTH, SMALLEST_TRAINED_PLANE_CENTER = 64, 8
_CUTS = {"partial_fourier": "partial Fourier", "phase_resolution": "reduced phase resolution"}


def outside_training(sampling: Sampling, card: ModelCard) -> Iterator[str]:
    """A card lists the keys of ``_CUTS`` among its masks if it was trained on them."""
    rule, width = sampling.rule, min(sampling.measured.shape[1:])
    if sampling.is_plane and not {*PLANE_KINDS} & {*card.masks}:
        yield "the model was not trained on 2-D masks"
    elif rule and rule.kind not in card.masks:
        yield f"the model was not trained on {rule.kind} masks"
    for name, words in _CUTS.items():
        if rule and getattr(rule, name) < 1 and name not in card.masks:
            yield f"the model was not trained on {words}"
    low, high = min(card.accelerations), max(card.accelerations)
    # Without a rule only the true rate is known, which strays from the nominal one.
    rate, slack = (rule.acceleration, 1.0) if rule else (sampling.true_acceleration, 1.3)
    if not low / slack <= rate <= high * slack:
        yield f"the model was trained for {low:g}× to {high:g}×, not {rate:.3g}×"
    narrowest = SMALLEST_TRAINED_PLANE_CENTER if sampling.is_plane else round(0.15 * width / rate)
    if width < SMALLEST_TRAINED_WIDTH:
        yield f"{width} phase-encoding lines are fewer than the model was trained for"
    elif (n_center := sampling.n_calibration_lines) < narrowest:
        yield f"a centre of {n_center} lines is narrower than the model was trained for"
