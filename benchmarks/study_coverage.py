"""How often a study's 95% intervals cover the truth, and non-inferiority is claimed falsely.

Readers judge cases under two conditions. Their impression is normal, with effects of the reader,
the case, and of each with the condition, and is cut into the scale's steps. So the true means are
known exactly. The margin is the true loss, where the test should pass in 2.5% of the studies.

python benchmarks/study_coverage.py [--studies 4000]
"""

import argparse
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from napari_scndb.study.random_effects import Kind, ReaderMean

# Standard deviations: reader, case, reader with condition, case with condition, and the rest.
EFFECTS = ((0.2, 0.7, 0.1, 0.3, 0.6), (0.4, 0.6, 0.25, 0.4, 0.5), (0.3, 0.8, 0.05, 0.15, 0.5))
# The steps' thresholds, and the most items in a case.
SCALES = {
    "1 to 5": ((-2.2, -1.2, -0.2, 0.8), 1),
    "yes or no": ((-0.7,), 1),
    "lesions": ((-0.5,), 4),
}
LOSS = 0.35
SIZES = ((2, 40), (3, 10), (3, 30), (3, 100), (5, 30), (5, 100), (10, 50))


def simulate(
    n_studies: int, n_readers: int, n_cases: int, scale: str, effects: tuple[float, ...], seed: int
) -> dict[str, float]:
    """The fractions of the studies in which each thing happens."""
    rng, (thresholds, most_items) = np.random.default_rng(seed), SCALES[scale]
    cases = np.repeat(np.arange(n_cases), np.arange(n_cases) % most_items + 1)

    def effect(sd: float, conditions: int, readers: int, columns: int) -> NDArray:
        return sd * rng.standard_normal((conditions, n_studies, readers, columns), np.float32)

    reader, case, reader_with, case_with, rest = effects
    impression = effect(rest, 2, n_readers, len(cases))
    impression += effect(reader, 1, n_readers, 1) + effect(reader_with, 2, n_readers, 1)
    impression += (effect(case, 1, 1, n_cases) + effect(case_with, 2, 1, n_cases))[..., cases]
    impression[1] -= LOSS
    standard, new = np.digitize(impression, thresholds).astype(float)
    high, low = (
        stats.norm.sf(thresholds, -loss, np.linalg.norm(effects)).sum() for loss in (0, LOSS)
    )
    kind: Kind = "score" if len(thresholds) > 1 else "proportion"
    mean, difference = (
        ReaderMean.of(standard, cases, kind),
        ReaderMean.of(new - standard, cases, "difference"),
    )

    def covers(estimate: ReaderMean, truth: float) -> float:
        return float(np.mean(abs(estimate.p_above(truth) - 0.5) < 0.475))

    of_readers = np.var((new - standard).mean(axis=-1), axis=-1, ddof=1) / n_readers
    with np.errstate(divide="ignore", invalid="ignore"):
        df = np.nan_to_num((n_readers - 1) * (difference.variance / of_readers) ** 2, nan=1)
    reach = stats.t.ppf(0.975, df.clip(1, 1e6)) * np.sqrt(difference.variance)
    return {
        "mean": covers(mean, high),
        "difference": covers(difference, low - high),
        "non-inferior": float(np.mean(difference.p_above(low - high) < 0.025)),
        "Hillis": float(np.mean(abs(difference.value - (low - high)) < reach)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=4000)
    n_studies = parser.parse_args().studies
    print("| Readers | Cases | Mean | Difference | Falsely non-inferior | Difference, by Hillis |")
    print("| --- " * 6 + "|")
    for n_readers, n_cases in SIZES:
        rows = [
            simulate(n_studies, n_readers, n_cases, scale, effects, seed)
            for seed, (scale, effects) in enumerate(product(SCALES, EFFECTS))
        ]
        columns = ([100 * row[name] for row in rows] for name in rows[0])
        cells = " | ".join(f"{min(column):.1f} to {max(column):.1f}%" for column in columns)
        print(f"| {n_readers} | {n_cases} | {cells} |")


if __name__ == "__main__":
    main()
