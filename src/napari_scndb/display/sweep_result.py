"""A whole sweep in one call, as the command and the API run it."""

from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

from napari_scndb.data.volume import Volume
from napari_scndb.display.answer import Answer, Threshold, check_scan_time
from napari_scndb.display.row_table import table_of
from napari_scndb.display.sweep_report import SweepReport, failures
from napari_scndb.io import PathLike
from napari_scndb.io.atomic import check_output, write_atomically
from napari_scndb.pipeline.rows import Row
from napari_scndb.pipeline.sweep import Sweep
from napari_scndb.pipeline.sweep_folder import FIGURE_NAME, REPORT_NAME, SweepFolder
from napari_scndb.pipeline.sweep_plan import plan_sweep


class SweepResult:
    """What :func:`sweep` found.

    Attributes
    ----------
    rows
        A dict for each setting, with the columns of ``sweep.csv`` and each lesion's figures.
    protocols
        Those rows pooled over their seeds. Each says if it is ``safe``, and what it ``misses``.
    answers
        A few sentences for each method, on the highest true rate that is safe.
    recommendations
        For each method, the best protocol within ``scan_time``; empty without that.
    warnings
        What to know before trusting them, and the settings that gave no result.
    """

    def __init__(
        self, work: Sweep, folder: SweepFolder | None, threshold: Threshold, scan_time: float | None
    ) -> None:
        earlier = {row["id"]: row for row in folder.stored_rows()} if folder else {}
        self.rows: list[Row] = list((earlier | work.rows).values())
        self.threshold, self._work = threshold, work
        self._report = SweepReport(work, folder or work, self.rows, threshold, scan_time=scan_time)
        self.answer = answer = Answer(self.rows, threshold)
        self.protocols = answer.protocols
        self.answers = [f"{headline} {answer.caveat}" for headline in answer.headlines]
        self.recommendations = answer.recommendations(scan_time) if scan_time else []
        missing = (f"no result for {text}" for text in failures(self.rows))
        self.warnings = (*self._report.cautions, *missing)

    @property
    def table(self) -> list[list[str]]:
        """The titles, then a line of text for each protocol."""
        return table_of(self.answer)

    def write_report(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """One HTML file with the answers, the table, the plots, the images and the settings."""
        check_output(path := Path(path), self._work.input_files, overwrite)
        self._report.write_page(path)
        return path

    def __repr__(self) -> str:
        return "\n".join(
            [*self.answers, *self.recommendations, *(f"warning: {text}" for text in self.warnings)]
        )

    def _repr_html_(self) -> str:
        # In a frame, or the page's style and its ban on scripts would apply to the whole notebook.
        page = escape(self._report.page())
        return f'<iframe srcdoc="{page}" style="width: 100%; height: 40em; border: 0"></iframe>'


def sweep(
    volume: Volume,
    *,
    output: PathLike | None = None,
    overwrite: bool = False,
    min_psnr: float = Threshold.psnr,
    min_ssim: float = Threshold.ssim,
    min_contrast: float = Threshold.contrast,
    min_detectability: float = Threshold.detectability,
    min_passing: float = Threshold.passing,
    max_invented: float = Threshold.invented,
    max_lost: float = Threshold.lost,
    scan_time: float | None = None,
    on_row: Callable[[Row], object] | None = None,
    **settings: Any,
) -> SweepResult:
    """Find how far a scan can be accelerated, by every combination of the listed settings.

    Parameters
    ----------
    output
        A folder for the table, the figure and the report. Use it again to resume or to add
        settings; ``overwrite`` starts it afresh. Without one, nothing is written.
    min_psnr, min_ssim, min_contrast, min_detectability, min_passing, max_invented, max_lost
        A limit that a safe rate must meet, as in ``scndb sweep``.
    scan_time
        Recommend a protocol for this fraction of a full scan's time.
    on_row
        Called with each row as it is finished.
    **settings
        Those of :func:`napari_scndb.reconstruct`, each as one value or a list. Beside them:
        ``lesions`` (False to scatter none, or a list to place), ``lesion_size``,
        ``lesion_contrast``, ``placements``, ``slices`` (how many to score) and ``reference``.
    """
    least = (min_psnr, min_ssim, min_contrast, min_detectability, min_passing)
    threshold = Threshold(*least, max_invented, max_lost)
    path = None if output is None else Path(output)
    if scan_time is not None:
        check_scan_time(scan_time)
    work = plan_sweep(volume, None if overwrite else path, **settings)
    folder = work.folder_at(path, overwrite) if path else None
    return complete_sweep(work, folder, threshold, scan_time, on_row)


def complete_sweep(
    work: Sweep,
    folder: SweepFolder | None,
    threshold: Threshold,
    scan_time: float | None = None,
    on_row: Callable[[Row], object] | None = None,
) -> SweepResult:
    for row in work.run(folder, threshold.rule):
        if row and on_row:
            on_row(row)
    result = SweepResult(work, folder, threshold, scan_time)
    if folder:
        with folder.writing(), write_atomically(folder.path / FIGURE_NAME) as draft:
            result._report.write_page(folder.path / REPORT_NAME)
            draft.write_bytes(result._report.figure_png)
    return result
