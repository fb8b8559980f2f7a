"""The two ways in which a separate reference scan stands in for a scan's own samples."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

POOR_FIT = 0.2
FILLED_NOTE = "the centre lines are filled in from a separate reference scan"
POOR_FIT_NOTE = "; the coils differ too little to do that well, so expect ghosts"
_REGULARISATION = 1e-4


def matching_factor(ours: NDArray, theirs: NDArray) -> tuple[complex, float, bool]:
    """The factor from the reference's lines to the scan's, its error, and whether that is noise."""
    ours, theirs = ours.astype(np.complex128), theirs.astype(np.complex128)
    if not (ours.any() and theirs.any()):
        return 1, np.inf, False
    factor = complex(np.vdot(theirs, ours) / np.vdot(theirs, theirs))
    # The factor fits the strongest line in any case, so the others judge it.
    judged = np.argsort(-np.square(np.abs(ours)).sum(axis=(0, 1)))[int(ours.shape[-1] > 1) :]
    by_row = np.square(np.abs(ours - factor * theirs))[..., judged].sum(axis=(0, 2))
    error = float(np.sqrt(by_row.sum()) / (np.linalg.norm(ours[..., judged]) or 1))
    # Noise is level along the readout, and an image peaks.
    return factor, error, bool(error < 1e-3 or by_row.max() < 3 * np.median(by_row))


def fitted_kernel(sources: NDArray, wanted: NDArray) -> tuple[NDArray[np.complex64], float]:
    """The GRAPPA kernel for which ``sources @ kernel`` is ``wanted``, and its relative error.

    The methods' own kernel needs torch, which opening a file does not load.
    """
    gram = (sources.conj().T @ sources).astype(np.complex128)
    gram += _REGULARISATION * gram.diagonal().real.mean() * np.eye(len(gram))
    kernel = linalg.solve(gram, sources.conj().T @ wanted).astype(np.complex64)
    return kernel, float(np.linalg.norm(sources @ kernel - wanted) / np.linalg.norm(wanted))
