"""Means whose intervals and tests treat both readers and cases as random.

The variance is that of Obuchowski and Rockette's model. With each reader's own mean θ_r, and the
mean covariance Cov2 that the shared cases give two readers' means,

    Var = var(θ_r) / n_readers + max(Cov2, 0).

The degrees of freedom are the harmonic mean of n_readers − 1 and n_cases − 1, weighted by those two
terms. Hillis's usual ones give too narrow an interval where a few readers agree by chance.
``benchmarks/study_coverage.py`` compares the two. No Python library has this model.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

FEWEST_READERS, FEWEST_CASES = 3, 30
"""With fewer, the simulations no longer find the intervals to cover 93 to 97% of the time."""

Kind = Literal["score", "proportion", "difference"]


@dataclass(frozen=True)
class ReaderMean:
    """The mean of the readers' means. Fields are arrays for many studies at once.

    Attributes
    ----------
    variance, df
        Of ``value``.
    size
        How many independent readings would be as precise.
    ups, downs
        The fractions of the readings that are above and below 0.
    is_count
        Whether every reading is −1, 0 or 1, so that the spread follows from the mean.
    """

    kind: Kind
    n_readers: int
    n_cases: int
    value: Any
    variance: Any
    df: Any
    size: Any
    ups: Any
    downs: Any
    is_count: Any

    @classmethod
    def of(cls, readings: NDArray, cases: NDArray, kind: Kind) -> "ReaderMean":
        """From ``[..., reader, item]`` with NaN where there is none, and each item's case.

        It needs two cases. A case's items, such as its lesions, lie side by side. With one reader,
        only the cases are random.
        """
        starts = np.flatnonzero(np.r_[True, cases[1:] != cases[:-1]])
        n_readers, n_cases, is_read = readings.shape[-2], len(starts), ~np.isnan(readings)
        counts, values = is_read.sum(axis=-1, keepdims=True), np.nan_to_num(readings)
        weights = is_read / (counts * n_readers)

        def mean(terms: NDArray) -> NDArray:
            return (weights * terms).sum(axis=(-2, -1))

        own, value = values.sum(axis=-1, keepdims=True) / counts, mean(values)
        # What each case adds to each reader's share of the mean: a linearised jackknife.
        effects = np.add.reduceat(weights * (values - own), starts, axis=-1)
        squares = (effects**2).sum(axis=(-2, -1))
        if others := n_readers - 1:
            products = (effects.sum(axis=-2) ** 2).sum(axis=-1) - squares
            of_cases = np.maximum(products, 0) * n_readers / others * n_cases / (n_cases - 1)
            of_readers = own[..., 0].var(axis=-1, ddof=1) / n_readers
        else:
            of_cases, of_readers = squares * n_cases / (n_cases - 1), 0
        # Rounded, so that readings which all agree have none.
        variance = np.round(of_readers + of_cases, 20)
        with np.errstate(divide="ignore", invalid="ignore"):
            df = variance / (of_readers / max(others, 1) + of_cases / (n_cases - 1))
            size = (mean(values**2) - value**2) / variance
        # Such readings tell only that so many cases went one way.
        df, size = np.where(variance, df, n_cases - 1), np.where(variance, size, n_cases)
        is_count = (kind != "score") & (np.abs(values).max(axis=(-2, -1)) <= 1)
        ups, downs = mean(values > 0), mean(values < 0)
        return cls(kind, n_readers, n_cases, value, variance, df, size, ups, downs, is_count)

    def statistic(self, truth: float) -> Any:
        """Student's t, if ``truth`` is the true mean.

        Counts take the variance that they would then have: that of Wilson's interval for a
        proportion, and of Tango's for a paired difference.
        """
        spread = truth * (1 - truth)
        if self.kind == "difference":
            b = -self.ups - self.downs + (2 - self.ups + self.downs) * truth
            spread = spread + (np.sqrt(np.maximum(b**2 + 8 * self.downs * spread, 0)) - b) / 2
        variance = np.where(self.is_count, spread / self.size, self.variance)
        return (self.value - truth) / np.sqrt(np.maximum(variance, 1e-24))

    @property
    def has_interval(self) -> bool:
        """False for scores that never vary."""
        return bool(self.is_count or self.variance)

    def p_above(self, limit: float) -> Any:
        """One-sided, against a true mean of ``limit`` or less."""
        return stats.t.sf(self.statistic(limit), self.df)

    def interval(self, lowest: float, highest: float) -> tuple[float, float]:
        """The true means that a test at 5% would keep, within the scale's limits."""
        quantile = stats.t.ppf(0.975, self.df)

        def excess(truth: float) -> float:
            return float(abs(self.statistic(truth)) - quantile)

        low, high = (
            float(optimize.brentq(excess, self.value, end) if excess(end) > 0 else end)
            for end in (lowest, highest)
        )
        return low, high
