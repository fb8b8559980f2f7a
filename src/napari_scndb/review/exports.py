"""A review as a CSV file, a figure or a web page. None names the patient unless asked to."""

import base64
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from napari_scndb.data.captions import caption_of
from napari_scndb.data.metrics import SCORE_NAMES
from napari_scndb.data.record import RESEARCH_NOTICE
from napari_scndb.data.result import Result
from napari_scndb.display.figure import draw_figure
from napari_scndb.display.listing import plain_words
from napari_scndb.display.measures import number_text
from napari_scndb.display.view import starting_window
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_output, write_atomically
from napari_scndb.io.tables import write_table
from napari_scndb.review.findings import FLAGS, SCORES, Review, scan_of_review
from napari_scndb.review.images import kept_scores, slice_scores
from napari_scndb.review.measurements import COLUMNS, measurement_rows, measures_of

FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".tif", ".tiff")


def export_findings(result: Result, path: Path, *, overwrite: bool = False) -> None:
    """Every reader's findings on this scan, from all of its runs, with scores and settings.

    What the rulers and ROIs measure in this run goes into :func:`measurements_file`.
    """
    check_output(path, result.input_files, overwrite)
    if measured := measurement_rows(result):
        check_output(measurements_file(path), result.input_files, overwrite)
    rows, checksum = [], _checksum(result)
    for review in Review.all_of(result):
        settings = review.made_with.settings.columns()
        run = {"true_acceleration": review.run["true_acceleration"], **settings}
        kept, is_open = kept_scores(review.images_folder), review.describes(result)
        for row in review.rows():
            scores = (is_open and slice_scores(result, row["slice"])) or kept.get(row["slice"], {})
            cells = {name: scores.get(name) for name in SCORE_NAMES}
            rows.append({"scan": checksum, **row, **cells, **run})
    if not rows:
        raise InputError("this scan has no findings yet")
    # The newest column comes last, so that the others stay where they were.
    write_table(
        path, sorted(rows[0], key=lambda name: name == "measurements"), rows, overwrite=overwrite
    )
    if measured:
        run = {"true_acceleration": result.true_acceleration, **result.settings.columns()}
        measured = [{"scan": checksum, **row, **run} for row in measured]
        write_table(
            measurements_file(path), ["scan", *COLUMNS, *run], measured, overwrite=overwrite
        )


def measurements_file(path: Path) -> Path:
    return path.with_stem(f"{path.stem}_measurements")


def export_figure(
    result: Result, index: int, path: Path, *, overwrite: bool = False, **options: Any
) -> None:
    """``options`` are those of :func:`napari_scndb.display.figure.draw_figure`."""
    if path.suffix.lower() not in FIGURE_SUFFIXES:
        raise InputError(f"{path}: a figure must be one of {', '.join(FIGURE_SUFFIXES)}")
    check_output(path, result.input_files, overwrite)
    figure = draw_figure(result, index, **options)
    with write_atomically(path, overwrite=overwrite) as draft:
        figure.savefig(draft, dpi=300)


def export_report(
    result: Result,
    path: Path,
    *,
    overwrite: bool = False,
    identify: bool = False,
    window: tuple[float, float] | None = None,
) -> None:
    """One HTML file with the settings, the scores and a picture of each slice with a finding."""
    check_output(path, result.input_files, overwrite)
    review = Review.of(result)
    by_slice: dict[int, dict[str, Any]] = {}
    for (reader, index), finding in sorted(review.findings.items()):
        if replace(finding, measures={}):
            by_slice.setdefault(index, {})[reader] = finding
    if (worst := result.worst_slice()) is not None:
        by_slice.setdefault(worst, {})
    measures = [measure for own in measures_of(result).values() for measure in own]
    for measure in measures:
        by_slice.setdefault(measure.slice, {})
    window = window or starting_window(result.volume, result.reference)
    slices, places = [], list[Any]()
    for index, findings in sorted(by_slice.items()):
        if not result.finished[index]:
            slices.append((index, findings, ""))
            continue
        points = [point for finding in findings.values() for point in finding.points]
        picture = io.BytesIO()
        figure = draw_figure(result, index, window, points=points, measures=measures)
        if places:  # finding the layout takes most of the time, and every slice has the same
            figure.set_layout_engine(None)
            for axes, place in zip(figure.axes, places, strict=True):
                axes.set_position(place)
        figure.savefig(picture, format="png", dpi=110, pil_kwargs={"compress_level": 1})
        places = places or [axes.get_position() for axes in figure.axes]
        slices.append((index, findings, base64.b64encode(picture.getvalue()).decode()))
    volume = result.volume
    identity = {"Scan": volume.name, "Patient ID": volume.subject} if identify else {}
    templates = Environment(loader=PackageLoader("napari_scndb.review", "."), autoescape=True)
    page = templates.get_template("report.html").render(
        notice=RESEARCH_NOTICE,
        result=result,
        caption=caption_of(result),
        checksum=_checksum(result),
        identity={name: value for name, value in identity.items() if value},
        slices=slices,
        worst=worst,
        cautions=[plain_words(text, volume.geometry) for text in result.warnings],
        measured=measurement_rows(result),
        number=number_text,
        flags=FLAGS,
        scores=SCORES,
    )
    with write_atomically(path, overwrite=overwrite) as draft:
        draft.write_text(page, "utf-8")


def _checksum(result: Result) -> str:
    """As its oldest reviews have it, so that old and new exports can be joined."""
    first = min(Review.all_of(result), key=lambda r: r.run.get("scndb_format", 1), default=None)
    return (first.folder.parent.name if first else scan_of_review(result.volume).checksum)[:12]
