"""Lesions pooled over their placements, and a sweep's rows over their seeds. Nothing is picked."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from napari_scndb.data.metrics import SCORE_NAMES
from napari_scndb.data.options import LATTICE_SETTINGS, MASK_SETTINGS
from napari_scndb.physics.intervals import PassRate
from napari_scndb.pipeline.rows import NOISE_COLUMNS, Row, asked_steps, lesion_columns

Key = TypeVar("Key", bound=Hashable)

_PROTOCOL = (
    *("title", "method", "method_version", "parameters", "model", "model_sha256", "guide"),
    *(
        "samples",
        "mask",
        "mask_file",
        *MASK_SETTINGS,
        *LATTICE_SETTINGS,
        "phase_axis",
        "simulation",
    ),
)
_AVERAGED = (
    *("true_acceleration", "scan_time", *SCORE_NAMES, *NOISE_COLUMNS, "bound_coverage", "seconds"),
    *(f"zero_filled_{name}" for name in SCORE_NAMES),
    "false_spots",
)


@dataclass(frozen=True)
class PassRule:
    """What a lesion must keep of its contrast and detectability, and the fraction that must."""

    contrast: float = 0.8
    detectability: float = 0.0
    fraction: float = 0.9

    def passes(self, score: Row) -> bool:
        """Of an entry of ``each_lesion``. Zero asks for nothing, and no noise hides nothing."""
        seen = score.get("detectability")
        is_seen = not self.detectability or seen is None or seen >= self.detectability
        return is_seen and (not self.contrast or score["kept"] >= self.contrast)

    def rate(self, row: Row) -> PassRate | None:
        """Of the scattered lesions. Those that a user has placed are no sample of the organ."""
        if not (scores := scattered(row)):
            return None
        batches = [(score["seed"], score["placement"]) for score in scores]
        return PassRate.of([*map(self.passes, scores)], [own["mask"] for own in scores], batches)

    def columns(self, row: Row) -> Row:
        if not (rate := self.rate(row)):
            return {}
        low, high = rate.interval()
        return {
            "lesions_passed": rate.fraction,
            "lesions_passed_low": low,
            "lesions_passed_high": high,
            "min_contrast": self.contrast,
            "min_detectability": self.detectability,
        }


def scattered(row: Row) -> list[Row]:
    return [score for score in row.get("each_lesion", []) if "placement" in score]


def placed(row: Row) -> list[Row]:
    return [score for score in row.get("each_lesion", []) if "placement" not in score]


def grouped(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def pooled(rows: Sequence[Row], rule: PassRule) -> list[Row]:
    """A row for each protocol: the finished rows that differ only in their seed, as one.

    It has its first row's ``id``. Each distinct mask counts once.
    """
    done = [row for row in rows if row["status"] == "done"]
    protocols = map(_pooled, grouped(done, _protocol).values())
    return [row | rule.columns(row) for row in protocols]


def _protocol(row: Row) -> tuple:
    own_mask = _mask(row) if row.get("mask") == "custom" else None
    return *map(row.get, _PROTOCOL), asked_steps(row), row.get("denoise") or 0, own_mask


def _mask(row: Row) -> object:
    """Release 0.3.0 kept no checksum, but the zero-filled score follows the mask."""
    return row.get("mask_checksum") or row.get("zero_filled_nmse")


def _pooled(rows: list[Row]) -> Row:
    by_mask = {mask: _means(own, _AVERAGED) for mask, own in grouped(rows, _mask).items()}
    scores = [score for row in rows for score in row.get("each_lesion", [])]
    return {
        **rows[0],
        **_means([*by_mask.values()], _AVERAGED),
        **_structures(rows),
        **(lesion_columns(scores) | {"each_lesion": scores} if scores else {}),
        "denoise": rows[0].get("denoise") or 0.0,  # release 0.3.0 had none
        "seed": None,
        "seeds": [row.get("seed") for row in rows],
        "warnings": list(dict.fromkeys(text for row in rows for text in row.get("warnings", []))),
    }


def _structures(rows: list[Row]) -> Row:
    """Over every slice that was restored under any of the masks, those of the lesions too."""
    others = [
        own | {"mask_checksum": k} for r in rows for k, own in r.get("other_masks", {}).items()
    ]
    counted = [row for row in (*rows, *others) if row.get("lost_fraction") is not None]
    names = ("invented_structures", "lost_fraction")
    masks = [_means(own, (*names, "slices")) for own in grouped(counted, _mask).values()]
    weights = [mask["slices"] for mask in masks]
    return {
        name: float(np.average([mask[name] for mask in masks], weights=weights))
        for name in names
        if masks
    }


def _means(rows: Sequence[Row], names: Iterable[str]) -> Row:
    known = {name: [row[name] for row in rows if row.get(name) is not None] for name in names}
    return {name: float(np.mean(values)) for name, values in known.items() if values}
