"""Paired tests and agreement between readers, from an unblinded study's rows."""

from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

Row = dict[str, Any]


def paired_tests(rows: list[Row], conditions: list[str], task: str) -> list[Row]:
    """Wilcoxon's signed-rank test for each pair of conditions, with Holm's correction.

    The case is the unit: its readers are averaged first, because they saw the same images.
    """
    tests: list[Row] = []
    for first, second in combinations(conditions, 2):
        by_case: dict[str, list[float]] = defaultdict(list)
        for case, difference in _differences(rows, first, second, task):
            by_case[case].append(difference)
        if not by_case:
            continue
        # Rounded, so that equal differences tie instead of differing in their last bit.
        means = np.round([np.mean(values) for values in by_case.values()], 9)
        tests.append(
            {
                "condition_1": first,
                "condition_2": second,
                "cases": len(means),
                "mean_difference": float(means.mean()),
                "cases_favouring_1": int((means > 0).sum()),
                "cases_favouring_2": int((means < 0).sum()),
                "p": float(stats.wilcoxon(means[means != 0]).pvalue) if means.any() else 1.0,
            }
        )
    corrected = 0.0
    for rank, test in enumerate(sorted(tests, key=lambda test: test["p"])):
        test["p_holm"] = corrected = max(corrected, min(1.0, test["p"] * (len(tests) - rank)))
    return tests


def _differences(rows: list[Row], first: str, second: str, task: str) -> list[tuple[str, float]]:
    """How far each reader favours ``first`` in each case: in score points, or as +1, 0 or -1."""
    if task == "ab":
        pairs = [row for row in rows if (row["condition_1"], row["condition_2"]) == (first, second)]
        return [(row["case"], row["preference"]) for row in pairs]
    scores = {(row["case"], row["reader"], row["condition"]): row["score"] for row in rows}
    return [
        (case, score - scores[case, reader, second])
        for (case, reader, condition), score in scores.items()
        if condition == first and (case, reader, second) in scores
    ]


def agreement(rows: list[Row], task: str) -> list[Row]:
    """For each pair of readers, over the trials that both answered."""
    answer = "score" if task == "score" else "preference"
    by_reader: dict[str, dict[tuple, int]] = defaultdict(dict)
    for row in rows:
        trial = tuple(row.get(name) for name in ("case", "condition", "condition_1", "condition_2"))
        by_reader[row["reader"]][trial] = row[answer]
    table = []
    for first, second in combinations(sorted(by_reader), 2):
        if shared := sorted(by_reader[first].keys() & by_reader[second].keys()):
            one, other = (
                np.array([by_reader[name][key] for key in shared]) for name in (first, second)
            )
            table.append(
                {
                    "reader_1": first,
                    "reader_2": second,
                    "trials": len(shared),
                    "identical_share": float((one == other).mean()),
                    "quadratic_kappa": quadratic_kappa(one, other),
                }
            )
    return table


def quadratic_kappa(one: np.ndarray, other: np.ndarray) -> float | None:
    """Cohen's kappa with quadratic weights; None if both readers only ever gave one answer."""
    by_chance = one.var() + other.var() + (one.mean() - other.mean()) ** 2
    return float(1 - np.mean((one - other) ** 2) / by_chance) if by_chance else None
