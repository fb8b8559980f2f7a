import numpy as np
import pytest
from scipy import stats

from napari_scndb.study.statistics import (
    mean_interval,
    paired_tests,
    quadratic_kappa,
    share_interval,
)


def test_the_case_is_the_unit_of_the_paired_tests():
    rows = [
        {"case": case, "reader": reader, "condition": name, "score": score}
        for case in range(6)
        for reader in "xyz"
        for name, score in (("a", 4), ("b", 2), ("c", 2))
    ]
    tests = paired_tests(rows, ["a", "b", "c"], "score", 4)
    # Six cases that all agree have the two-sided probability 2 / 2**6.
    assert [(t["cases"], t["p"], t["p_holm"]) for t in tests] == [(6, 1 / 32, 3 / 32)] * 2 + [
        (6, 1, 1)
    ]


def test_kappa_matches_its_definition():
    one, other = np.random.default_rng(0).integers(1, 6, (2, 40))
    other[:20] = one[:20]
    observed = np.histogram2d(one, other, np.arange(0.5, 6))[0] / 40
    weights = np.subtract.outer(range(5), range(5)) ** 2
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0))
    assert quadratic_kappa(one, other, range(40))[0] == pytest.approx(
        1 - (weights * observed).sum() / (weights * expected).sum()
    )
    assert quadratic_kappa(np.ones(3), np.ones(3), range(3)) == (None, (None, None))


def test_kappas_interval_is_the_bootstrap_of_whole_cases():
    rng = np.random.default_rng(0)
    one = rng.integers(1, 6, 60)
    other = (one + rng.integers(-2, 3, 60)).clip(1, 5)
    value, (low, high) = quadratic_kappa(one, other, range(60))
    assert low < value < high < low + 0.4
    copies = (np.repeat(values, 4) for values in (one, other, range(60)))
    assert quadratic_kappa(*copies)[1] == pytest.approx((low, high))


def test_a_means_interval_is_students_and_stays_on_the_scale():
    values = [1, 2.5, 2, 4, 3]
    assert mean_interval(values, (0, 9)) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert mean_interval([4, 5], (1, 5)) == (1, 5)
    assert mean_interval([3], (1, 5)) == mean_interval([3, 3], (1, 5)) == (None, None)


@pytest.mark.parametrize("share", [0.5, 0.9])
def test_the_sensitivitys_interval_covers_where_cases_differ_and_readers_agree(share):
    rng, covered, widths = np.random.default_rng(0), 0, []
    for _ in range(400):
        lesions = rng.integers(1, 5, 15)
        found = rng.binomial(lesions, rng.beta(2 * share, 2 * (1 - share), 15))
        low, high = share_interval(3 * found, 3 * lesions, lesions.sum())
        covered += low <= share <= high
        widths.append(high - low)
    assert covered / 400 > 0.93
    assert np.mean(widths) < 0.45


@pytest.mark.parametrize("n_cases", [2, 5, 8, 30])
def test_the_signed_rank_test_is_scipys_also_with_ties(n_cases):
    values = np.random.default_rng(n_cases).choice([-2, -1, 1, 1, 2, 3], n_cases)
    pair = {"condition_1": "a", "condition_2": "b"}
    rows = [{**pair, "case": case, "preference": value} for case, value in enumerate(values)]
    (test,) = paired_tests(rows, ["a", "b"], "ab", 3)
    assert test["p"] == pytest.approx(stats.wilcoxon(values).pvalue)
