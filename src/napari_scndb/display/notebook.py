"""A result as a notebook shows it."""

import base64
import io
from html import escape

import numpy as np

from napari_scndb.data.captions import caption_of
from napari_scndb.data.result import Result
from napari_scndb.display.figure import draw_figure

_DPI = 90


def result_html(result: Result) -> str:
    """The finished slice nearest the middle, the scores of all, and the warnings."""
    finished = np.flatnonzero(result.finished)
    lines = [f"{len(finished)} of {len(result.finished)} slices: {caption_of(result)}"]
    if metrics := result.metrics:
        lines += [
            f"Zero-filled: {metrics.zero_filled}",
            f"{result.method}: {metrics.reconstruction}",
        ]
    lines += [f"Warning: {warning}" for warning in result.warnings]
    text = f"<p>{'<br>'.join(map(escape, lines))}</p>"
    if not len(finished):
        return text
    index = int(finished[np.abs(finished - len(result.finished) // 2).argmin()])
    picture = io.BytesIO()
    draw_figure(result, index).savefig(picture, format="png", dpi=_DPI)
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="Slice {index + 1}" src="data:image/png;base64,{encoded}">{text}'
