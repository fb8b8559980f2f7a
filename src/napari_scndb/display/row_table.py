"""A sweep's protocols as one table for people to read."""

from napari_scndb.display.answer import CURVES, Answer, Curve

_FIGURES = (
    Curve("true_acceleration", "True rate", "{:.2f}×"),
    Curve("scan_time", "Scan time", "{:.0%}"),
    CURVES["passing"],
    Curve("lesion_contrast", "Contrast kept", "{:.0%}"),
    CURVES["detectability"],
    Curve("lesion_ghost", "Strongest ghost", "{:.0%}"),
    Curve("invented_structures", "Invented a slice", "{:.3g}"),
    CURVES["lost"],
    Curve("false_spots", "False spots", "{:.3g}"),  # rows of release 0.3.0 have these instead
    CURVES["psnr"],
    Curve("noise_free_psnr", "Against no noise", "{:.1f}"),
    CURVES["ssim"],
    Curve("g_factor", "g-factor", "{:.2f}"),
    Curve("bound_coverage", "Within the error bound", "{:.0%}"),
    Curve("seconds", "Seconds", "{:.2f}"),
)


def table_of(answer: Answer) -> list[list[str]]:
    """The titles, then a line for each protocol. A column that none fills is left out."""
    rows, names = answer.protocols, answer.names
    figures = [item for item in _FIGURES if any(item.text(row) != "–" for row in rows)]
    lines = [
        [
            *(names.method(row), names.mask(row)),
            *(figure.text(row) for figure in figures),
            "no" if row["misses"] else "yes",
        ]
        for row in rows
    ]
    return [["Method", "Mask", *(figure.title for figure in figures), "Meets"], *lines]
