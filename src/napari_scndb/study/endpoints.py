"""A question's answers, or the lesions found, summarised with readers and cases both random."""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from napari_scndb.study.margins import Margins
from napari_scndb.study.questions import Question
from napari_scndb.study.random_effects import FEWEST_CASES, FEWEST_READERS, Kind, ReaderMean
from napari_scndb.study.statistics import Row, add_holm, grouped

LESIONS_FOUND = "Share of lesions found"
ONE_SIDED_LEVEL = 0.025

Readings = dict[tuple[str, str, int], int]
"""By reader, case and the lesion's number, if any."""


@dataclass(frozen=True)
class Endpoint:
    """
    Attributes
    ----------
    words
        For each value that a reading can have, lowest first.
    readings
        By condition. A preference is by its pair of conditions, and is +1 for the first.
    """

    title: str
    words: dict[int, str]
    conditions: list[str]
    readings: dict[tuple[str, ...], Readings]

    @classmethod
    def of_question(
        cls, question: Question, task: str, rows: list[Row], conditions: list[str]
    ) -> "Endpoint":
        if task == "ab":
            words = {-1: "the second is better", 0: "no difference", 1: "the first is better"}
            return cls._of(question.text, words, conditions, rows, "preference", 0)
        # Two answers count as 0 and 1, so that their mean is a proportion.
        first = 0 if len(question.scale) == 2 else 1
        words = dict(enumerate(question.scale, first))
        return cls._of(question.text, words, conditions, rows, "score", first - 1)

    @classmethod
    def of_lesions(cls, rows: list[Row], conditions: list[str]) -> "Endpoint":
        return cls._of(LESIONS_FOUND, {0: "missed", 1: "found"}, conditions, rows, "found", 0)

    @classmethod
    def _of(
        cls,
        title: str,
        words: dict[int, str],
        conditions: list[str],
        rows: list[Row],
        column: str,
        shift: int,
    ) -> "Endpoint":
        readings: dict[tuple[str, ...], Readings] = {}
        for row in rows:
            names = (row.get(name) for name in ("condition", "condition_1", "condition_2"))
            own = readings.setdefault(tuple(filter(None, names)), {})
            own[row["reader"], row["case"], row.get("lesion", 0)] = row[column] + shift
        order = sorted(readings, key=lambda names: [*map(conditions.index, names)])
        return cls(title, words, conditions, {names: readings[names] for names in order})

    @property
    def kind(self) -> Kind:
        return "difference" if -1 in self.words else "proportion" if 0 in self.words else "score"

    @property
    def widest(self) -> int:
        """The largest difference between two conditions."""
        return len(self.words) - 1 if self.kind == "score" else 1

    def summaries(self) -> list[Row]:
        """By condition, or for a preference by pair."""
        limits = min(self.words), max(self.words)
        return [
            {**_named(names), **self._described(own), **_estimated(own, self.kind, limits)}
            for names, own in self.readings.items()
        ]

    def by_reader(self) -> list[Row]:
        return [
            {"reader": reader, **_named(names), **self._described(own), "mean": _mean(own)}
            for reader in sorted({key[0] for own in self.readings.values() for key in own})
            for names, readings in self.readings.items()
            if (own := {key: value for key, value in readings.items() if key[0] == reader})
        ]

    def distribution(self) -> list[Row]:
        rows = []
        for names, own in self.readings.items():
            counts = Counter(own.values())
            for value, word in self.words.items():
                cells = {"value": value, "answer": word, "count": counts[value]}
                rows.append({**_named(names), **cells, "proportion": counts[value] / len(own)})
        return rows

    def differences(self) -> list[Row]:
        """The first of each pair less the second, with a two-sided test."""
        rows = []
        for pair in combinations(self.conditions, 2):
            if paired := self._paired(*pair):
                row = self._difference(paired)
                p = _p_above(paired, 0)
                p = None if p is None else 2 * min(p, 1 - p)
                rows.append(
                    {"condition_1": pair[0], "condition_2": pair[1], **row, "p": p, "p_holm": None}
                )
        add_holm(rows)
        return rows

    def non_inferiority(self, margins: Margins) -> list[Row]:
        """Each condition less the standard. Holm's correction keeps the level over all of them."""
        margin, rows = margins.proportion if self.kind == "proportion" else margins.points, []
        for name in self.conditions:
            if (
                margin
                and name != margins.standard
                and (paired := self._paired(name, margins.standard))
            ):
                start = {"condition": name, "standard": margins.standard, "margin": margin}
                rows.append(
                    {
                        **start,
                        **self._difference(paired),
                        "p": _p_above(paired, -margin),
                        "p_holm": None,
                    }
                )
        add_holm(rows)
        for row in rows:
            is_shown = row["p"] is not None and row["p_holm"] < ONE_SIDED_LEVEL
            row["verdict"] = (
                "non-inferior"
                if is_shown
                else "not shown"
                if row["p"] is not None
                else "not tested"
            )
        return rows

    def _described(self, readings: Readings) -> Row:
        values = list(readings.values())
        if self.kind == "proportion":
            return {"readings": len(values), "answer": self.words[1], "count": sum(values)}
        low, median, high = np.percentile(values, (25, 50, 75), method="averaged_inverted_cdf")
        return {
            "readings": len(values),
            "median": median,
            "lower_quartile": low,
            "upper_quartile": high,
        }

    def _paired(self, first: str, second: str) -> Readings:
        if self.kind == "difference":
            reverse = self.readings.get((second, first), {})
            return self.readings.get((first, second)) or {k: -v for k, v in reverse.items()}
        one, other = (self.readings.get((name,), {}) for name in (first, second))
        return {key: one[key] - other[key] for key in one if key in other}

    def _difference(self, paired: Readings) -> Row:
        return _estimated(paired, "difference", (-self.widest, self.widest))


def by_confidence(
    lesions: list[Row], marks: list[Row], searches: list[Row], highest: int
) -> list[Row]:
    """The points of an FROC curve, with the readers pooled: only marks this sure count."""
    table, known, made = [], grouped(lesions, "condition"), grouped(marks, "condition")
    for name, images in grouped(searches, "condition").items():
        hits = [row["confidence"] or 0 for row in known[name]]
        others = [row["confidence"] or 0 for row in made[name] if row["lesion"] is None]
        for least in range(highest, 0, -1):
            n_found, n_others = (sum(sure >= least for sure in own) for own in (hits, others))
            table.append(
                {
                    "condition": name,
                    "least_confidence": least,
                    "sensitivity": n_found / len(hits) if hits else None,
                    "other_marks_per_image": n_others / len(images),
                }
            )
    return table


def _named(names: tuple[str, ...]) -> Row:
    return {"condition": " against ".join(names)}


def _table(readings: Readings) -> tuple[NDArray, NDArray]:
    """``[reader, item]`` with NaN for what was not read, and each item's case."""
    readers = {name: n for n, name in enumerate(sorted({key[0] for key in readings}))}
    items = {item: n for n, item in enumerate(sorted({key[1:] for key in readings}))}
    table = np.full((len(readers), len(items)), np.nan)
    for key, value in readings.items():
        table[readers[key[0]], items[key[1:]]] = value
    return table, np.array([case for case, _ in items])


def _mean(readings: Readings) -> float:
    """Every reader weighs the same."""
    return float(np.nanmean(_table(readings)[0], axis=1).mean())


def _fitted(readings: Readings, kind: Kind) -> ReaderMean | None:
    """None if the data give no interval."""
    table, cases = _table(readings)
    if len(set(cases)) < 2:
        return None
    fitted = ReaderMean.of(table, cases, kind)
    return fitted if fitted.has_interval else None


def _p_above(paired: Readings, limit: float) -> float | None:
    fitted = _fitted(paired, "difference")
    return float(fitted.p_above(limit)) if fitted else None


def _estimated(readings: Readings, kind: Kind, limits: tuple[int, int]) -> Row:
    fitted, per_reader = (
        _fitted(readings, kind),
        Counter(r for r, _ in {key[:2] for key in readings}),
    )
    low, high = fitted.interval(*limits) if fitted else (None, None)
    lacks = {
        "readers": len(per_reader) < FEWEST_READERS,
        "cases": min(per_reader.values()) < FEWEST_CASES,
    }
    lacking = " and ".join(name for name, is_lacking in lacks.items() if is_lacking)
    return {
        "readers": len(per_reader),
        "cases": len({key[1] for key in readings}),
        "mean": _mean(readings),
        "ci_low": low,
        "ci_high": high,
        "df": float(fitted.df) if fitted else None,
        "caution": f"too few {lacking}" if lacking else "",
    }
