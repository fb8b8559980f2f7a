"""All the tables of an unblinded study, and what to know before trusting them."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import pairwise
from statistics import fmean, median

from napari_scndb.errors import InputError
from napari_scndb.study import statistics
from napari_scndb.study.blinded import CONFIDENCE, Study
from napari_scndb.study.endpoints import LESIONS_FOUND, Endpoint, by_confidence
from napari_scndb.study.random_effects import FEWEST_CASES, FEWEST_READERS
from napari_scndb.study.statistics import Row, grouped
from napari_scndb.study.unblind import Unblinded


class Analysis:
    """``tables`` are by the word that ends each file's name."""

    def __init__(
        self, study: Study, found: Unblinded, on_step: Callable[[], object] = lambda: None
    ) -> None:
        if not found.answers:
            raise InputError(f"{study.folder}: no reader has answered yet")
        self.study, self.found = study, found
        self.tables: dict[str, list[Row]] = {"": found.answers, "tests": [], "agreement": []}
        self.endpoints: list[Endpoint] = []
        self.n_readers = len({row["reader"] for row in found.answers})
        conditions, task = found.conditions, study.task
        answers, repeats = (grouped(rows, "question") for rows in (found.answers, found.repeats))
        for question in study.questions:
            text, rows = question.text, answers[question.text]
            endpoint = Endpoint.of_question(question, task, rows, conditions)
            self._add(
                "tests", text, statistics.paired_tests(rows, conditions, task, endpoint.widest)
            )
            self._add("agreement", text, statistics.agreement(rows, task))
            if task == "score":
                self._add(
                    "scores", text, statistics.mean_scores(rows, conditions, len(question.scale))
                )
            if study.n_repeats:
                self._add(
                    "intra_reader", text, statistics.self_agreement(rows, repeats[text], task)
                )
            self._add_endpoint(endpoint)
            on_step()
        if study.n_repeats:
            self.tables["repeats"] = found.repeats
        if study.asks_for_marks:
            self.tables["marks"] = found.marks
        if study.asks_for_marks and found.has_lesions:
            self._add_lesions()
            on_step()

    def rows(self, table: str, endpoint: Endpoint) -> list[Row]:
        return [row for row in self.tables.get(table, ()) if row["question"] == endpoint.title]

    def readers(self) -> list[Row]:
        """How each one read."""
        table = []
        for reader, rows in sorted(
            grouped([*self.found.answers, *self.found.repeats], "reader").items()
        ):
            trials = grouped(rows, "case", "sitting", "condition", "condition_1", "condition_2")
            viewed = [row["fraction_viewed"] for row in rows if row["fraction_viewed"] is not None]
            table.append(
                {
                    "reader": reader,
                    "trials": self.found.n_complete[reader],
                    "seconds": median(
                        sum(row["seconds"] for row in own) for own in trials.values()
                    ),
                    "viewed": fmean(viewed) if viewed else None,
                    "washout": min(_days_between_sittings(rows), default=None),
                }
            )
        return table

    def cautions(self) -> Iterator[str]:
        for name, count in self.found.n_complete.items():
            if count < self.study.n_trials:
                yield f"{name} has answered {count} of {self.study.n_trials} trials"
        estimates = [*self.tables.get("summary", ()), *self.tables.get("differences", ())]
        if self.n_readers == 1:
            yield "too few readers: with one, the intervals and tests hold for that reader alone"
        elif any("readers" in row["caution"] for row in estimates):
            yield (
                f"too few readers: with fewer than {FEWEST_READERS} the intervals may be too "
                "narrow, and non-inferiority may be claimed too readily"
            )
        if any("cases" in row["caution"] for row in estimates):
            yield (
                f"too few cases: where a figure rests on fewer than {FEWEST_CASES} for any reader, "
                "its interval and its test are only rough"
            )
        fractions = [row["fraction_viewed"] or 1 for row in self.found.answers]
        if n_partial := sum(fraction < 1 for fraction in fractions):
            yield f"{n_partial} of {len(fractions)} answers came before every slice was viewed"

    def _add(self, name: str, question: str, rows: list[Row]) -> None:
        self.tables.setdefault(name, []).extend(row | {"question": question} for row in rows)

    def _add_endpoint(self, endpoint: Endpoint) -> None:
        self.endpoints.append(endpoint)
        self._add("summary", endpoint.title, endpoint.summaries())
        self._add("distribution", endpoint.title, endpoint.distribution())
        self._add("differences", endpoint.title, endpoint.differences())
        self._add("readers", endpoint.title, endpoint.by_reader())
        if self.found.margins:
            self._add(
                "noninferiority", endpoint.title, endpoint.non_inferiority(self.found.margins)
            )

    def _add_lesions(self) -> None:
        found, conditions = self.found, self.found.conditions
        self.tables["lesions"] = found.lesions
        self.tables["sensitivity"] = statistics.sensitivity(found.searches, conditions)
        fractions = [
            r | {"score": r["found"] / r["lesions"]} for r in found.searches if r["lesions"]
        ]
        self._add(
            "tests", LESIONS_FOUND, statistics.paired_tests(fractions, conditions, "score", 1)
        )
        self._add_endpoint(Endpoint.of_lesions(found.lesions, conditions))
        if self.study.asks_for_confidence:
            rows = by_confidence(found.lesions, found.marks, found.searches, len(CONFIDENCE.scale))
            self.tables["confidence"] = sorted(
                rows, key=lambda row: conditions.index(row["condition"])
            )


def _days_between_sittings(rows: list[Row]) -> Iterator[float]:
    """For one reader: from each showing of a case to its next, in another sitting."""
    for own in grouped(rows, "case").values():
        for earlier, later in pairwise(sorted(own, key=lambda row: row["time"])):
            if earlier["sitting"] != later["sitting"]:
                start, end = (datetime.fromisoformat(row["time"]) for row in (earlier, later))
                yield (end - start).total_seconds() / 86400
