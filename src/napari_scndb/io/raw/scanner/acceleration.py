"""Accelerated scans whose counters number the measured lines, and not those of k-space."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.raw.kspace import Header


def with_skipped_lines(image: NDArray, header: Header) -> tuple[NDArray, Header, list[str]]:
    """Spread consecutive lines out, if the header's acceleration and its matrix both say so."""
    rate, encoded = header.acceleration, header.encoded
    # Averages may take different lines, and so fill each other's gaps.
    lines = np.unique(image["line"][image["average"] == image["average"].min()])
    first, count = int(lines[0]), len(lines)
    if rate < 2 or np.ptp(image["line"]) + 1 != count:
        return image, header, []
    claim = f"the header says {rate}× acceleration, but the lines are numbered without gaps"
    if 0 < encoded.field_of_view[1] < 0.75 * header.recon.field_of_view[1]:
        encoded = encoded.scaled(1, rate, rate)
    if (count - 1) * rate > encoded.matrix[1]:
        note = f"{claim}; they are taken as fully sampled, which is wrong if the image folds over"
        return image, header, [note]
    center = int(image["center_line"].max()) - first
    if not count / 8 < center < 7 * count / 8:
        center = count // 2
    image = image.copy()
    image["line"], image["center_line"] = (image["line"] - first) * rate, center * rate
    header = replace(header, encoded=encoded, limits=(0, count * rate))
    return image, header, [f"{claim}; they are taken as {rate} lines apart"]
