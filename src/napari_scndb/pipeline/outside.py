"""A reconstruction that was made elsewhere, as a run beside ours."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.options import Options
from napari_scndb.data.record import OUTSIDE, Record
from napari_scndb.data.scan import Acquisition
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io import open_volumes
from napari_scndb.methods.method import Step
from napari_scndb.physics.fourier import center_crop
from napari_scndb.physics.masks import Mask
from napari_scndb.physics.matching import Mismatch, match_reference
from napari_scndb.pipeline.run import Run
from napari_scndb.pipeline.stored import SAMPLING, sampling_options

_LEAST_CORRELATION = 0.7


class OutsideRun(Run):
    """``made``, a reconstruction of ``volume``, scored and shown like any run.

    Parameters
    ----------
    options
        The mask that it was made under, which gives the zero-filled image and the true rate.
        Without one they stay unknown. A file that this program saved brings its own.
    title
        What panes and figures call it.
    """

    def __init__(
        self,
        volume: Volume,
        made: Volume,
        options: Options | None = None,
        reference: Volume | None = None,
        title: str | None = None,
    ) -> None:
        made.require_magnitude()
        record = _own_record(made, volume)
        if volume.lesions and not record:
            raise InputError(
                f"{made.label} was made without the inserted lesions; remove them first"
            )
        given = sampling_options(record.settings, volume) if record else options or Options()
        is_full = volume.source != "undersampled"
        is_unknown = is_full and given.mask is None
        mask = None if volume.is_undersampled_image else given.mask
        if is_unknown:
            mask = Mask("regular", 1)
        sampling = {name: getattr(given, name) for name in SAMPLING}
        super().__init__(volume, Options(mask, method="zero-filled", **sampling), reference)

        result = self.result
        self.planes = result.planes = None  # its slices are given
        self._image, notes = (
            (made.image, []) if record else _matched(made, result.reference or volume)
        )
        settings = replace(result.settings, method=OUTSIDE, parameters={"sha256": made.digest[:8]})
        if is_unknown:
            settings = replace(settings, mask=None, acceleration=None, center_lines=None)
            settings = replace(settings, sampled_lines=None, simulation=None)
            result.true_acceleration = None
            notes.append("its mask is unknown, so the zero-filled image is the full scan")
        elif mask is not None and not record:
            notes.append("the file does not say its mask; the one that was given is taken on trust")
        result.settings, result.warnings = settings, (*result.warnings, *notes)
        result.method = title or (
            f"{made.provenance['method']} (file)" if made.provenance else "Outside"
        )
        result.outside_files = made.files

    def _steps(
        self, acquisitions: Sequence[Acquisition], indices: Sequence[int], sample: int
    ) -> Iterator[Step]:
        inputs = self.scan.to_volume_frame(np.stack([item.zero_filled for item in acquisitions]))
        yield Step(1, inputs, self._image[list(indices)]).mapped(self.scan.turned)


def open_outside(
    path: Path,
    volume: Volume,
    options: Options | None = None,
    reference: Volume | None = None,
    title: str | None = None,
    on_note: Callable[[str], object] = lambda _: None,
) -> OutsideRun:
    """The one volume at ``path``, as an :class:`OutsideRun` whose slices are still to restore."""
    found = open_volumes(path, on_note)
    magnitudes = [made for made in found if made.labelled_kind == "magnitude"] or found
    if len(magnitudes) > 1:
        raise InputError(f"{path} holds {len(magnitudes)} volumes; give one reconstruction alone")
    return OutsideRun(volume, magnitudes[0], options, reference, title)


def _own_record(made: Volume, volume: Volume) -> Record | None:
    if not made.provenance:
        return None
    record = Record.from_stored(made.provenance, made.label)
    # Any separate reference follows the scan, and has no part in the image.
    first = replace(
        record,
        input_sha256=record.input_sha256[:1],
        input_identity=record.input_identity and record.input_identity[:1],
    )
    if not first.is_of([volume]) or made.shape != volume.shape:
        raise InputError(f"{made.label} is a reconstruction of another scan, or of other lesions")
    return record


def _matched(made: Volume, target: Volume) -> tuple[NDArray[np.float32], list[str]]:
    """``made`` in the frame and the units of ``target``, and what that took."""
    shapes = [target.shape, (target.shape[0], *target.raw.shape) if target.raw else None]
    turns = {False: made.image, True: made.image.swapaxes(1, 2)}
    matches, cause = [], f"its shape is {made.shape}, not {target.shape}"
    for is_turned, whole in turns.items():
        if whole.shape not in shapes:
            continue
        image, cause = center_crop(whole, target.shape[1:]), "it looks different"
        with suppress(Mismatch):
            flips, factor = match_reference(image, target.image)
            image = np.flip(image, flips) / np.float32(factor)
            with np.errstate(invalid="ignore", divide="ignore"):
                correlation = np.corrcoef(image.ravel(), target.image.ravel())[0, 1]
            if correlation >= _LEAST_CORRELATION:
                notes = []
                if is_turned or flips:
                    notes.append("it was mirrored or turned to match the scan")
                if factor != 1:
                    notes.append(f"it was scaled by {1 / factor:.3g} to the scan's units")
                matches.append((correlation, image, notes))
    if not matches:
        raise InputError(f"{made.label} does not show this scan: {cause}")
    _, image, notes = max(matches, key=lambda match: match[0])
    return image, notes
