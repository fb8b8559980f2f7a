"""A result as one row of a table."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from napari_scndb.data.lesion_scores import false_spots, score_lesions
from napari_scndb.data.metrics import SCORE_NAMES
from napari_scndb.data.options import MASK_SETTINGS
from napari_scndb.data.result import Metrics, Result

Row = dict[str, Any]

LESION_COLUMNS = (
    *("lesion_contrast", "least_lesion_contrast", "zero_filled_lesion_contrast"),
    *("lesion_ghost", "false_spots"),
)
COLUMNS = (
    *("method", "mask", "acceleration", "true_acceleration", "scan_time", *SCORE_NAMES),
    *(*LESION_COLUMNS, "bound_coverage", *(f"zero_filled_{name}" for name in SCORE_NAMES)),
    *(name for name in MASK_SETTINGS if name != "acceleration"),
    *("phase_axis", "source", "simulation", "seed", "lesions", "parameters", "guide", "steps"),
    *("samples", "model", "model_sha256", "device", "slices", "seconds", "notices"),
    *("denoise", "invented_structures", "lost_fraction"),
    *("reference", "method_version"),
)


def result_row(result: Result) -> Row:
    """Its settings and its scores over the finished slices."""
    return scored_row(result, result.metrics) | {
        "bound_coverage": _bound_coverage(result),
        **result.difference_counts(),
    }


def scored_row(result: Result, metrics: Metrics | None) -> Row:
    """``scan_time`` is a fraction of the full scan's."""
    rate = result.true_acceleration
    return {
        **result.settings.columns(),
        "title": result.method,
        "notices": ", ".join(result.notices),
        "true_acceleration": rate,
        "scan_time": rate and 1 / rate,
        **(score_columns(metrics) if metrics else {}),
        "slices": int(result.finished.sum()),
        "seconds": result.seconds,
    }


def score_columns(metrics: Metrics) -> dict[str, float | None]:
    before = {f"zero_filled_{name}": value for name, value in asdict(metrics.zero_filled).items()}
    return asdict(metrics.reconstruction) | before


def lesion_columns(result: Result, clean: Result, indices: Sequence[int]) -> Row:
    """Over the lesions of these slices. ``each_lesion`` has every one's own figures."""
    scores = [score for index in indices for score in score_lesions(result, clean, index)]
    kept = [score.kept for score in scores]
    return {
        "lesions": len(result.settings.lesions),
        "notices": ", ".join(dict.fromkeys([*result.notices, *clean.notices])),
        "lesion_contrast": float(np.mean(kept)),
        "least_lesion_contrast": min(kept),
        "zero_filled_lesion_contrast": float(np.mean([s.zero_filled_kept for s in scores])),
        "lesion_ghost": max(score.ghost for score in scores),
        "false_spots": sum(len(false_spots(result, clean, index)) for index in indices),
        "each_lesion": [asdict(score) for score in scores],
    }


def _bound_coverage(result: Result) -> float | None:
    """The fraction of the body whose error lies within the error bound."""
    if result.error_bound is None or result.reference is None:
        return None
    n_within = n_body = 0
    for index in np.flatnonzero(result.finished).tolist():
        error, body = (
            np.abs(result.image[index] - result.reference.image[index]),
            result.body(index),
        )
        n_within += int((error <= result.error_bound[index])[body].sum())
        n_body += int(body.sum())
    return n_within / n_body if n_body else None
