"""Holds the trajectory that an ISMRMRD file stores against its label and its counters."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from napari_scndb.io.raw.kspace import not_cartesian
from napari_scndb.io.raw.scanner.readouts import Measurement

PATH = np.dtype([("start", "f8", 2), ("step", "f8", 2), ("bend", "f8")])
"""A readout's first point, its mean step, and the most steps by which it strays from that line."""

_SLACK = 0.25


def path_of(points: NDArray, head: np.void) -> tuple[NDArray, NDArray, float]:
    samples = int(head["number_of_samples"])
    if samples < 2 or points.size % samples or points.size < 2 * samples:
        return np.zeros(2), np.zeros(2), 0
    kept = slice(int(head["discard_pre"]), samples - int(head["discard_post"]))
    points = points.reshape(samples, -1)[kept, :2].astype(np.float64)
    if len(points) < 2 or not np.ptp(points, axis=0).any():
        return np.zeros(2), np.zeros(2), 0
    straight, step = np.linspace(points[0], points[-1], len(points), retstep=True)
    spacing = np.linalg.norm(np.diff(points, axis=0), axis=1).mean()
    return points[0], step, float(np.abs(points - straight).max() / spacing)


def on_its_trajectory(measurement: Measurement, paths: NDArray, is_other: bool) -> Measurement:
    """Refuses all but parallel lines on a grid, and numbers the lines by their places on it."""
    readouts, is_image = measurement.readouts.copy(), measurement.readouts["is_image"]
    paths, notes = paths[is_image], measurement.notes
    if (paths["bend"] > 1).any():
        raise not_cartesian(measurement.path, "spiral or otherwise curved, by its trajectory")
    lengths = np.linalg.norm(paths["step"], axis=1)
    if not lengths.all():
        note = "the header calls the trajectory 'other' and stores none; it is read as Cartesian"
        return replace(measurement, notes=(*notes, note)) if is_other else measurement
    along = paths["step"][0] / lengths[0]
    across = np.array([-along[1], along[0]])
    if (np.abs(paths["step"] @ across) * readouts["samples"][is_image] > lengths).any():
        raise not_cartesian(measurement.path, "radial or like BLADE, by its trajectory")
    is_backwards = paths["step"] @ along < 0
    if is_backwards.any() and not readouts["is_reversed"].any():
        readouts["is_reversed"][is_image] = is_backwards

    places = paths["start"] @ (across * np.sign(across[np.abs(across).argmax()]))
    lines = readouts["line"][is_image]
    if not np.ptp(places) or (np.ptp(lines) and _is_linear(places, lines)):
        return replace(measurement, readouts=readouts)
    gaps = np.diff(np.sort(places))
    count = round(np.ptp(places) / np.quantile(gaps[gaps > _SLACK * lengths[0] / 4], 0.05))
    numbers = (places - places.min()) * count / np.ptp(places)
    if np.abs(numbers - np.rint(numbers)).max() > _SLACK:
        raise not_cartesian(measurement.path, "off the Cartesian grid, by its trajectory")
    readouts["line"][is_image] = np.rint(numbers)
    readouts["center_line"][is_image] = np.rint(numbers[np.abs(places).argmin()])
    note = "the lines are sorted by the stored trajectory, which their counters contradict"
    return replace(measurement, readouts=readouts, notes=(*notes, note))


def _is_linear(places: NDArray, lines: NDArray) -> bool:
    slope, offset = np.polyfit(lines, places, 1)
    return bool(np.abs(slope * lines + offset - places).max() <= _SLACK * abs(slope))
