"""The way into a method through whitened coils, and the one way out into the file's own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.scan import Acquisition, Scan
from napari_scndb.methods.method import Step
from napari_scndb.physics.arrays import as_numpy, stacked
from napari_scndb.physics.coils.whitening import Whitening
from napari_scndb.physics.fourier import root_sum_of_squares

Restore = Callable[..., Iterator[Step]]


def whitening_for(scan: Scan, guide: str) -> Whitening | None:
    """None without a noise scan, and where the method has no coils or no lines to restore."""
    raw = scan.volume.raw
    if guide != "raw" or raw is None or raw.noise_covariance is None:
        return None
    has_work = len(raw.noise_covariance) > 1 and scan.true_acceleration != 1
    return Whitening.of(raw.noise_covariance) if has_work else None


def whitened_steps(
    restore: Restore, whitening: Whitening, acquisitions: Sequence[Acquisition], **settings: Any
) -> Iterator[Step]:
    """Those of ``restore`` for the whitened acquisitions, as they are in the given ones' coils.

    An image is multiplied by what undoing does to its coil images' root sum of squares. That keeps
    what a method adds to that sum, such as the noise of the missing lines.
    """
    given = [_whitened(item, whitening) for item in acquisitions]
    shape = (len(given), len(whitening.deviations), *given[0].zero_filled.shape)
    for step in restore(given, **settings):
        made = step.coil_images
        has_coils = made is not None and made.shape == shape
        white = made if made is not None and has_coils else stacked([*map(_unfolded, given)])
        own = stacked([*map(whitening.undone, white)])
        before, after = (as_numpy(root_sum_of_squares(coils)) for coils in (white, own))
        gain = np.divide(after, before, np.ones_like(after), where=before > 0)
        step = replace(step, coil_images=None).mapped(gain.__mul__)
        is_wanted = has_coils and acquisitions[0].wants_coil_images
        yield replace(step, coil_images=own) if is_wanted else step


def _whitened(acquisition: Acquisition, whitening: Whitening) -> Acquisition:
    assert acquisition.coil_images is not None
    coils = whitening.whitened(acquisition.coil_images)
    return replace(
        acquisition,
        zero_filled=as_numpy(root_sum_of_squares(coils)),
        coil_images=coils,
        wants_coil_images=True,
    )


def _unfolded(acquisition: Acquisition) -> NDArray[np.complex64]:
    """For a method that gives only a magnitude: blurred coil images, from the calibration lines."""
    coils, encoding = acquisition.coil_images, acquisition.encoding
    assert coils is not None and encoding is not None
    spans, taper = encoding.calibration_spans, np.zeros(encoding.measured.shape, np.float32)
    windows = [np.hanning(span.stop - span.start + 2)[1:-1] for span in spans]
    taper[spans] = reduce(np.multiply.outer, windows)
    return encoding.filtered(coils, taper)
