"""Accelerated raw data, completed by GRAPPA. It stands in for the full scan that nobody made.

The network never makes it: it would be scored against its own inventions.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.further_mask import line_step
from napari_scndb.data.options import Options
from napari_scndb.data.volume import RawData, Volume
from napari_scndb.errors import InputError
from napari_scndb.physics.fourier import to_kspace
from napari_scndb.pipeline.run import Run

_METHOD = "grappa"


def completed_by_grappa(volume: Volume) -> Volume:
    """What :attr:`Volume.completed` gives. Its k-space is that of the cropped coil images."""
    if volume.has_2d_mask:
        raise InputError(
            f"{volume.label} has a 2-D mask, so it needs a full scan as its reference, and takes "
            "neither a further mask nor lesions"
        )
    try:
        run = Run(volume, Options(method=_METHOD, complex_output=True))
    except InputError as error:
        raise InputError(
            f"the reference would be GRAPPA's image of all lines, but {error}"
        ) from error
    assert run.scan.sampling
    rate, n_coils = line_step(run.scan.sampling), run.scan.n_coils
    if n_coils < rate:
        raise InputError(
            f"{volume.label} needs a full scan as its reference: GRAPPA takes at least {rate} "
            f"coils to unfold it, and it has {n_coils}"
        )

    @lru_cache(maxsize=8)  # lesions ask for the same few slices again and again
    def read(index: int) -> NDArray[np.complex64]:
        (step,) = run.trace(index)
        assert step.coil_images is not None
        return to_kspace(run.scan.to_volume_frame(step.coil_images))

    def load() -> NDArray[np.float32]:
        plain, clean = Run(volume, Options(method=_METHOD)), volume.without_lesions
        if clean is None:
            return plain.complete().image
        result = plain.complete(indices=sorted({lesion.slice for lesion in volume.lesions}))
        return np.where(result.finished[:, None, None], result.image, clean.completed.image)

    _, rows, columns = volume.shape
    every_line = np.ones(columns if volume.phase_axis == "last" else rows, bool)
    return replace(
        volume,
        load=load,
        source="kspace",
        raw=RawData(read, (rows, columns), every_line),
        notes=(),
        first_echo=None,
        completed_by=run.method.title,
    )
