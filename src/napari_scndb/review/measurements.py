"""Readers' rulers and ROIs. Each is kept in one review, and holds for every run of its scan."""

from dataclasses import asdict
from typing import Any

from numpy.typing import NDArray

from napari_scndb.data.result import Result
from napari_scndb.display.listing import input_title
from napari_scndb.display.measures import Measure, roi_values
from napari_scndb.review.findings import Review

COLUMNS = (
    *("slice", "slice_number", "reader", "measurement", "shape", "role", "points"),
    *("length", "area", "unit", "pane", "pixels", "mean", "sd", "snr", "cnr"),
    *("noise_roi", "background_roi"),
)


def measures_of(result: Result) -> dict[str, list[Measure]]:
    """By reader, in the order of their numbers."""
    found: dict[str, dict[int, Measure]] = {}
    for review in Review.all_of(result):
        for (reader, _), finding in review.findings.items():
            found.setdefault(reader, {}).update(finding.measures)
    return {reader: [own[n] for n in sorted(own)] for reader, own in sorted(found.items()) if own}


def save_measure(result: Result, reader: str, measure: Measure) -> None:
    review = next(iter(_holding(result, reader, measure)), None) or Review.of(result)
    review.record(reader, measure.slice, measure=asdict(measure))


def remove_measure(result: Result, reader: str, measure: Measure) -> None:
    for review in _holding(result, reader, measure):
        review.record(reader, measure.slice, unmeasure=measure.number)


def measurement_rows(result: Result) -> list[dict[str, Any]]:
    """A row for each ruler, and for each ROI in each grey pane of this run that has its slice."""
    rows, spacing = [], result.volume.geometry.spacing
    for reader, measures in measures_of(result).items():
        for measure in measures:
            row = {
                "slice": measure.slice,
                "slice_number": measure.slice + 1,
                "reader": reader,
                "measurement": measure.number,
                "shape": measure.shape,
                "points": " ".join(f"({row} {column})" for row, column in measure.ends),
                "unit": "mm" if spacing else "pixels",
            }
            if not measure.is_roi:
                rows.append(row | {"length": measure.length(spacing)})
                continue
            row["role"], pixel_area = measure.role, spacing[1] * spacing[2] if spacing else 1
            beside, planes = (
                [m for m in measures if m.slice == measure.slice],
                _planes(result, measure.slice),
            )
            for pane, plane in planes.items():
                values = roi_values(beside, plane)[measure.number]
                rows.append(
                    row | asdict(values) | {"pane": pane, "area": values.pixels * pixel_area}
                )
            if not planes:
                rows.append(row)
    return sorted(rows, key=lambda row: row["slice"])


def _holding(result: Result, reader: str, measure: Measure) -> list[Review]:
    reviews = Review.all_of(result)
    return [r for r in reviews if measure.number in r.finding(reader, measure.slice).measures]


def _planes(result: Result, index: int) -> dict[str, NDArray]:
    reference, planes = result.reference, {}
    if reference:
        planes[reference.reference_title] = reference.image[index]
    if result.finished[index]:
        planes[input_title(result.volume)] = result.zero_filled[index]
        planes["Result" if result.method in planes else result.method] = result.image[index]
    return planes
