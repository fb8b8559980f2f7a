"""A whole sweep in one call, as the command and the API run it."""

from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

from napari_scndb.data.volume import Volume
from napari_scndb.display.answer import Threshold, answers, finished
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
    answers
        A sentence for each method, on the highest true rate that meets the threshold.
    warnings
        What to know before trusting them, and the settings that gave no result.
    """

    def __init__(self, work: Sweep, folder: SweepFolder | None, threshold: Threshold) -> None:
        earlier = {row["id"]: row for row in folder.stored_rows()} if folder else {}
        self.rows: list[Row] = list((earlier | work.rows).values())
        self.threshold, self._work = threshold, work
        self._report = SweepReport(work, folder or work, self.rows, threshold)
        self.answers = answers(self.rows, threshold)
        missing = (f"no result for {text}" for text in failures(self.rows))
        self.warnings = (*self._report.cautions, *missing)

    @property
    def table(self) -> list[list[str]]:
        """The titles, then a line of text for each finished row."""
        return table_of(finished(self.rows), self.threshold)

    def write_report(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """One HTML file with the answers, the table, the plots, the images and the settings."""
        check_output(path := Path(path), self._work.input_files, overwrite)
        self._report.write_page(path)
        return path

    def __repr__(self) -> str:
        return "\n".join([*self.answers, *(f"warning: {text}" for text in self.warnings)])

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
    on_row: Callable[[Row], object] | None = None,
    **settings: Any,
) -> SweepResult:
    """Find how far a scan can be accelerated, by every combination of the listed settings.

    Parameters
    ----------
    output
        A folder for the table, the figure and the report. Use it again to resume or to add
        settings; ``overwrite`` starts it afresh. Without one, nothing is written.
    min_psnr, min_ssim, min_contrast
        The threshold: tissue PSNR, tissue SSIM and the fraction of every lesion's contrast.
    on_row
        Called with each row as it is finished.
    **settings
        Those of :func:`napari_scndb.reconstruct`, each as one value or a list. Beside them:
        ``lesions`` (True to scatter some, or a list of them), ``lesion_size``,
        ``lesion_contrast``, ``slices`` (how many to score) and ``reference``.
    """
    threshold, work = Threshold(min_psnr, min_ssim, min_contrast), plan_sweep(volume, **settings)
    folder = None if output is None else work.folder_at(Path(output), overwrite)
    return complete_sweep(work, folder, threshold, on_row)


def complete_sweep(
    work: Sweep,
    folder: SweepFolder | None,
    threshold: Threshold,
    on_row: Callable[[Row], object] | None = None,
) -> SweepResult:
    for row in work.run(folder):
        if row and on_row:
            on_row(row)
    result = SweepResult(work, folder, threshold)
    if folder:
        with folder.writing(), write_atomically(folder.path / FIGURE_NAME) as draft:
            result._report.write_page(folder.path / REPORT_NAME)
            draft.write_bytes(result._report.figure_png)
    return result
