"""Lines up averages whose phase has drifted, so that they do not cancel."""

import numpy as np
from numpy.typing import NDArray

# Averages that would lose less of their correlation are summed as they are: 0.2 radians.
_HARMLESS_LOSS = 0.02
_FAINTEST_CORRELATION = 0.1


def aligned(average: NDArray, earlier: NDArray) -> NDArray:
    """``average`` with the phase of ``earlier``. Both are ``[line, coil, row]``, with gaps."""
    products, most = _products(average, earlier)
    if not most.any():
        return average * _turn_between_lines(average, earlier)
    # A line follows its own phase as far as that stands above chance, and else the whole's.
    chance = most / np.sqrt(average[0].size)
    turns = np.exp(
        1j * np.angle(products + (5 * chance + 1e-12 * most.max()) * _unit(products.sum()))
    )
    gained = (products * (turns.conj() - 1)).real.sum()
    if gained < _HARMLESS_LOSS * most.sum():
        return average
    return average * turns.astype(np.complex64)[:, None, None]


def _products(ours: NDArray, theirs: NDArray) -> tuple[NDArray, NDArray]:
    """For each line: the inner product, and the product of the norms."""
    ours, theirs = (part.reshape(len(part), -1).astype(np.complex128) for part in (ours, theirs))
    norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return np.einsum("ij,ij->i", ours.conj(), theirs), norms


def _unit(value: complex) -> complex:
    return complex(np.exp(1j * np.angle(value)))


def _turn_between_lines(average: NDArray, earlier: NDArray) -> np.complex64:
    """For averages that take the lines by turns.

    A line's correlation with the next has one phase throughout k-space. A drift adds to it at
    every other step, and takes away from it at the rest.
    """
    steps = _products(average[:-1], earlier[1:]), _products(earlier[:-1], average[1:])
    out_of, into = (
        (products[norms > 0] / norms[norms > 0]).sum() / max(np.count_nonzero(norms), 16)
        for products, norms in steps
    )
    turn = np.sqrt(_unit(out_of * np.conj(into)))
    if min(abs(out_of), abs(into)) < _FAINTEST_CORRELATION:
        return np.complex64(1)
    # The opposite turn fits as well, but moves the body to the edges.
    if (into * turn).real < 0:
        turn = -turn
    return np.complex64(turn if 1 - turn.real > _HARMLESS_LOSS else 1)
