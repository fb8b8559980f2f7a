"""Means, paired tests, sensitivity and agreement, from the rows of one unblinded question.

The case is always the unit, since its readers saw the same images. Intervals are at 95%, and hold
for other cases with these readers. One that the data cannot give is None.
:mod:`napari_scndb.study.endpoints` has those that hold for other readers too.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Row = dict[str, Any]
Interval = tuple[float, float] | tuple[None, None]

_RESAMPLES = 2000
_FEWEST_CASES_TO_RESAMPLE = 10
_MOST_CASES_TO_ENUMERATE = 13


def grouped(rows: Iterable[Row], *names: str) -> dict[Any, list[Row]]:
    """By one column's value, or by a tuple of several."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row.get(name) for name in names) if names[1:] else row[names[0]]].append(row)
    return groups


def mean_interval(values: Sequence[float] | NDArray, limits: tuple[float, float]) -> Interval:
    """Student's, cut to the ``limits`` of the scale."""
    if np.ptp(values) < 1e-9:
        return None, None
    reach = _t_quantile(len(values)) * np.std(values, ddof=1) / len(values) ** 0.5
    low, high = np.clip(np.mean(values) + np.array([-reach, reach]), *limits).tolist()
    return low, high


def share_interval(hits: NDArray, totals: NDArray, n_independent: int) -> Interval:
    """Wilson's, for counts by case.

    The sample size is that which gives the variance seen between cases, and at most
    ``n_independent``: a lesion that three readers looked for is still one lesion.
    """
    if (n_cases := len(totals)) < 2:
        return None, None
    fraction = hits.sum() / totals.sum()
    variance = n_cases / (n_cases - 1) * np.sum((hits - fraction * totals) ** 2) / totals.sum() ** 2
    size = min(fraction * (1 - fraction) / variance, n_independent) if variance else n_independent
    weight = _t_quantile(n_cases) ** 2 / size
    reach = np.sqrt(weight * fraction * (1 - fraction) + weight**2 / 4)
    low, high = ((fraction + weight / 2 + np.array([-reach, reach])) / (1 + weight)).clip(0, 1)
    return float(low), float(high)


def case_means(rows: list[Row], column: str) -> list[float]:
    return [fmean(row[column] for row in own) for own in grouped(rows, "case").values()]


def mean_scores(rows: list[Row], conditions: list[str], highest: int) -> list[Row]:
    """With two answers, also the ``proportion`` of the second."""
    table, by_condition = [], grouped(rows, "condition")
    for name in filter(by_condition.get, conditions):
        means = case_means(by_condition[name], "score")
        summary = {"condition": name, "cases": len(means), "mean_score": fmean(means)}
        summary |= _bounds(mean_interval(means, (1, highest)))
        table.append(summary | {"proportion": fmean(means) - 1} if highest == 2 else summary)
    return table


def sensitivity(rows: list[Row], conditions: list[str]) -> list[Row]:
    """From a row per reader and image, with ``lesions``, ``found`` and ``other_marks``."""
    table, by_condition = [], grouped(rows, "condition")
    for name in filter(by_condition.get, conditions):
        own = by_condition[name]
        sick = [case for case in grouped(own, "case").values() if case[0]["lesions"]]
        hits, totals = (
            np.array([sum(row[column] for row in case) for case in sick])
            for column in ("found", "lesions")
        )
        n_lesions, others = sum(case[0]["lesions"] for case in sick), case_means(own, "other_marks")
        table.append(
            {
                "condition": name,
                "cases": len(others),
                "lesions": n_lesions,
                "chances": int(totals.sum()),
                "found": int(hits.sum()),
                "sensitivity": float(hits.sum() / totals.sum()) if sick else None,
                **_bounds(share_interval(hits, totals, n_lesions)),
                "other_marks_per_image": fmean(others),
                **_bounds(mean_interval(others, (0, np.inf)), "other_marks_"),
            }
        )
    return table


def paired_tests(rows: list[Row], conditions: list[str], task: str, widest: float) -> list[Row]:
    """Wilcoxon's signed-rank test for each pair of conditions, with Holm's correction.

    ``widest`` is the largest difference that the scale allows.
    """
    tests: list[Row] = []
    differences = _differences(rows, conditions, task)
    for pair in filter(differences.get, combinations(conditions, 2)):
        # Rounded, so that equal differences tie instead of differing in their last bit.
        means = np.round([fmean(values) for values in differences[pair].values()], 9)
        tests.append(
            {
                "condition_1": pair[0],
                "condition_2": pair[1],
                "cases": len(means),
                "mean_difference": float(means.mean()),
                **_bounds(mean_interval(means, (-widest, widest))),
                "cases_favouring_1": int((means > 0).sum()),
                "cases_favouring_2": int((means < 0).sum()),
                "p": _signed_rank_p(means[means != 0]),
            }
        )
    add_holm(tests)
    return tests


def add_holm(tests: list[Row]) -> None:
    """Give each test that has a ``p`` its ``p_holm``, corrected for all of them."""
    corrected, made = 0.0, [test for test in tests if test["p"] is not None]
    for rank, test in enumerate(sorted(made, key=lambda test: test["p"])):
        test["p_holm"] = corrected = max(corrected, min(1.0, test["p"] * (len(tests) - rank)))


def _signed_rank_p(differences: NDArray) -> float:
    if len(differences) > _MOST_CASES_TO_ENUMERATE:
        return float(stats.wilcoxon(differences).pvalue)
    # What SciPy does for so few, where each test with ties takes it most of a second.
    ranks = stats.rankdata(np.abs(differences))
    sums = (np.arange(2 ** len(ranks))[:, None] >> np.arange(len(ranks)) & 1) @ ranks
    seen = ranks[differences > 0].sum()
    return float(min(1, 2 * np.mean(sums <= seen), 2 * np.mean(sums >= seen)))


def _differences(
    rows: list[Row], conditions: list[str], task: str
) -> dict[tuple[str, str], dict[str, list[float]]]:
    """By pair and case, how far each reader favours the first: in points, or as +1, 0 or -1."""
    found: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    if task == "ab":
        for row in rows:
            found[row["condition_1"], row["condition_2"]][row["case"]].append(row["preference"])
        return found
    for (case, _), own in grouped(rows, "case", "reader").items():
        scores = {row["condition"]: row["score"] for row in own}
        for first, second in combinations([name for name in conditions if name in scores], 2):
            found[first, second][case].append(scores[first] - scores[second])
    return found


def agreement(rows: list[Row], task: str) -> list[Row]:
    """For each pair of readers, over the trials that both answered."""
    by_reader = grouped(rows, "reader")
    return [
        {"reader_1": first, "reader_2": second, **alike}
        for first, second in combinations(sorted(by_reader), 2)
        if (alike := _agreement_of(by_reader[first], by_reader[second], task))
    ]


def self_agreement(rows: list[Row], repeats: list[Row], task: str) -> list[Row]:
    """For each reader, over the trials that they answered twice."""
    by_reader = grouped(rows, "reader")
    return [
        {"reader": reader, **alike}
        for reader, again in sorted(grouped(repeats, "reader").items())
        if (alike := _agreement_of(by_reader[reader], again, task))
    ]


def _agreement_of(first: list[Row], second: list[Row], task: str) -> Row:
    answer, trial = (
        "score" if task == "score" else "preference",
        ("condition", "condition_1", "condition_2"),
    )
    both = [grouped(rows, "case", *trial) for rows in (first, second)]
    if not (shared := [key for key in both[0] if key in both[1]]):
        return {}
    one, other = (np.array([rows[key][0][answer] for key in shared]) for rows in both)
    kappa, interval = quadratic_kappa(one, other, [key[0] for key in shared])
    identical = float((one == other).mean())
    return {
        "trials": len(shared),
        "identical_share": identical,
        "quadratic_kappa": kappa,
        **_bounds(interval),
    }


def quadratic_kappa(one: NDArray, other: NDArray, cases: Sequence) -> tuple[float | None, Interval]:
    """Cohen's kappa with quadratic weights, and its bootstrap interval over the cases.

    Kappa is None if both readers only ever gave one answer.
    """

    def kappa(sums: NDArray) -> NDArray:
        count, first, second, squares, disagreement = sums.T
        with np.errstate(invalid="ignore"):
            return 1 - count * disagreement / (count * squares - 2 * first * second)

    terms = (np.ones(len(one)), one, other, one**2 + other**2, (one - other) ** 2)
    places = np.unique(cases, return_inverse=True)[1]
    sums = np.stack([np.bincount(places, term) for term in terms], axis=1)
    value, n_cases = float(kappa(sums.sum(axis=0))), len(sums)
    if np.isnan(value):
        return None, (None, None)
    if n_cases < _FEWEST_CASES_TO_RESAMPLE:
        return value, (None, None)
    rng = np.random.default_rng(0)
    draws = (
        np.bincount(rng.integers(n_cases, size=n_cases), None, n_cases) for _ in range(_RESAMPLES)
    )
    low, high = np.nanpercentile(kappa(np.array([draw @ sums for draw in draws])), (2.5, 97.5))
    return value, (float(low), float(high)) if low < high else (None, None)


def _t_quantile(n_cases: int) -> float:
    return float(stats.t.ppf(0.975, n_cases - 1))


def _bounds(interval: Interval, prefix: str = "") -> Row:
    return {f"{prefix}ci_low": interval[0], f"{prefix}ci_high": interval[1]}
