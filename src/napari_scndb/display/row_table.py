"""Runs as one table for people to read."""

from collections.abc import Sequence

from napari_scndb.display.answer import CURVES, Curve, Threshold
from napari_scndb.display.row_names import RowNames
from napari_scndb.pipeline.rows import Row

_FIGURES = (
    Curve("true_acceleration", "True rate", "{:.2f}×"),
    Curve("scan_time", "Scan time", "{:.0%}"),
    CURVES["psnr"],
    CURVES["ssim"],
    Curve("lesion_contrast", "Lesion contrast", "{:.0%}"),
    Curve("least_lesion_contrast", "Weakest lesion", "{:.0%}"),
    Curve("lesion_ghost", "Strongest ghost", "{:.0%}"),
    Curve("false_spots", "False spots", "{:.0f}"),
    Curve("bound_coverage", "Within the error bound", "{:.0%}"),
    Curve("seconds", "Seconds", "{:.2f}"),
)


def figures_of(rows: Sequence[Row]) -> list[Curve]:
    """The columns that these rows fill."""
    return [item for item in _FIGURES if any(item.text(row) != "–" for row in rows)]


def table_of(rows: Sequence[Row], threshold: Threshold) -> list[list[str]]:
    """The titles, then a line for each row."""
    names, figures = RowNames(rows), figures_of(rows)
    lines = [
        [
            *(names.method(row), names.mask(row)),
            *(figure.text(row) for figure in figures),
            "yes" if threshold.is_met(row) else "no",
        ]
        for row in rows
    ]
    return [["Method", "Mask", *(figure.title for figure in figures), "Meets"], *lines]
