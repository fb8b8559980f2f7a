"""A result as one row of a table."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from napari_scndb.data.metrics import SCORE_NAMES
from napari_scndb.data.options import LATTICE_SETTINGS, MASK_SETTINGS
from napari_scndb.data.result import Metrics, Result

Row = dict[str, Any]

LESION_COLUMNS = (
    *("lesions_passed", "lesions_passed_low", "lesions_passed_high", "lesion_contrast"),
    *("least_lesion_contrast", "zero_filled_lesion_contrast", "lesion_ghost"),
    *("lesion_detectability", "full_scan_detectability"),
)
NOISE_COLUMNS = ("noise_psnr", "noise_free_psnr", "snr", "g_factor")
COLUMNS = (
    *("method", "mask", "acceleration", "true_acceleration", "scan_time", *SCORE_NAMES),
    *(*LESION_COLUMNS, "invented_structures", "lost_fraction", *NOISE_COLUMNS),
    *("bound_coverage", *(f"zero_filled_{name}" for name in SCORE_NAMES)),
    *(name for name in (*MASK_SETTINGS, *LATTICE_SETTINGS) if name != "acceleration"),
    *("phase_axis", "source", "simulation", "seed", "lesions", "parameters", "guide", "steps"),
    *("samples", "model", "model_sha256", "device", "slices", "seconds", "notices"),
    *("denoise", "reference", "method_version"),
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


def asked_steps(row: Row) -> int | str | None:
    """A model's default follows the mask, and is still one setting of a sweep."""
    return "default" if row.get("has_default_steps") else row.get("steps")


def score_columns(metrics: Metrics) -> dict[str, float | None]:
    before = {f"zero_filled_{name}": value for name, value in asdict(metrics.zero_filled).items()}
    return asdict(metrics.reconstruction) | before


def lesion_columns(scores: Sequence[Row]) -> Row:
    """Over a row's ``each_lesion``."""
    if not scores:
        return {}

    def median(name: str) -> float | None:
        known = [score[name] for score in scores if score.get(name) is not None]
        return float(np.median(known)) if known else None

    kept = [score["kept"] for score in scores]
    return {
        "lesions": len(scores),
        "lesion_contrast": float(np.mean(kept)),
        "least_lesion_contrast": min(kept),
        "zero_filled_lesion_contrast": float(np.mean([s["zero_filled_kept"] for s in scores])),
        "lesion_ghost": max(score["ghost"] for score in scores),
        "lesion_detectability": median("detectability"),
        "full_scan_detectability": median("full_scan_detectability"),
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
