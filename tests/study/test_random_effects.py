import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from napari_scndb.study.endpoints import Endpoint
from napari_scndb.study.margins import Margins
from napari_scndb.study.questions import Question
from napari_scndb.study.random_effects import ReaderMean

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/study_coverage.py"))


@pytest.mark.parametrize("scale", SIMULATION["SCALES"])
@pytest.mark.parametrize(("n_readers", "n_cases"), [(3, 40), (5, 30)])
def test_intervals_cover_and_non_inferiority_keeps_its_level(scale, n_readers, n_cases):
    rates = SIMULATION["simulate"](3000, n_readers, n_cases, scale, SIMULATION["EFFECTS"][1], 0)
    assert 0.93 <= rates["mean"] <= 0.97
    assert 0.93 <= rates["difference"] <= 0.97
    assert 0.01 <= rates["non-inferior"] <= 0.034  # 2.5% and three standard errors


def test_the_variance_is_that_of_a_two_way_analysis_of_variance():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(4, 30)) + rng.normal(size=(4, 1)) + rng.normal(size=30)
    readers, cases = table.mean(axis=1), table.mean(axis=0)
    rest = np.sum((table - readers[:, None] - cases + table.mean()) ** 2) / (3 * 29)
    wanted = (30 * readers.var(ddof=1) + 4 * cases.var(ddof=1) - rest) / table.size
    fitted = ReaderMean.of(table, np.arange(30), "score")
    assert fitted.variance == pytest.approx(wanted)
    reach = stats.t.ppf(0.975, fitted.df) * wanted**0.5
    assert fitted.interval(-9, 9) == pytest.approx((table.mean() - reach, table.mean() + reach))


def test_one_reader_gets_students_interval():
    scores = np.array([[1, 2, 2, 4, 3, 5.0]])
    wanted = stats.ttest_1samp(scores[0], 0).confidence_interval()
    assert ReaderMean.of(scores, np.arange(6), "score").interval(1, 5) == pytest.approx(wanted)


def endpoint(scale, scores):
    """``scores`` are ``[reader, case]`` by condition, with 0 where there is no answer."""
    rows = [
        {"reader": str(reader), "case": str(case), "condition": name, "score": int(score)}
        for name, table in scores.items()
        for (reader, case), score in np.ndenumerate(table)
        if score
    ]
    return Endpoint.of_question(Question("?", tuple(scale)), "score", rows, list(scores))


@pytest.mark.parametrize(("n_cases", "verdict"), [(10, "not shown"), (60, "non-inferior")])
def test_answers_that_all_agree_prove_only_as_much_as_their_cases_allow(n_cases, verdict):
    same = endpoint("ny", dict.fromkeys("ab", np.full((4, n_cases), 2)))
    (test,) = same.non_inferiority(Margins("a", proportion=0.1))
    assert (test["verdict"], test["caution"]) == (verdict, "too few cases" if n_cases < 30 else "")
    square = stats.t.ppf(0.975, n_cases - 1) ** 2
    assert same.summaries()[0]["ci_low"] == pytest.approx(n_cases / (n_cases + square))


def test_the_verdict_follows_the_margin_and_the_direction_also_with_answers_missing():
    rng = np.random.default_rng(0)
    standard = rng.integers(3, 6, (4, 60))
    worse = standard - rng.integers(0, 3, standard.shape)
    worse[0, :20] = 0
    scores = endpoint("12345", {"worse": worse, "standard": standard})
    narrow, wide = (scores.non_inferiority(Margins("standard", m))[0] for m in (0.5, 1.5))
    assert (narrow["verdict"], wide["verdict"]) == ("not shown", "non-inferior")
    assert -1.5 < wide["ci_low"] < -1 < wide["ci_high"] < -0.5
    assert scores.non_inferiority(Margins("worse", 0.5))[0]["verdict"] == "non-inferior"
    assert [row["median"] for row in scores.summaries()] == [3, 4]
    counts = [row["count"] for row in scores.distribution() if row["condition"] == "standard"]
    assert counts == np.bincount(standard.ravel())[1:].tolist()


def test_a_preference_is_tested_in_the_right_direction():
    pair = {"condition_1": "a", "condition_2": "b"}
    rows = [
        {"reader": reader, "case": case, **pair, "preference": int(case % 4 > 0)}
        for reader in "xyz"
        for case in range(40)
    ]
    preference = Endpoint.of_question(Question("?"), "ab", rows, ["a", "b"])
    tests = [preference.non_inferiority(Margins(name, 0.2))[0] for name in "ab"]
    assert [(t["mean"], t["verdict"]) for t in tests] == [
        (-0.75, "not shown"),
        (0.75, "non-inferior"),
    ]
