"""What a header says of the sampling along the phase axis."""

from collections.abc import Callable
from functools import lru_cache

from pydicom import Dataset

from napari_scndb.io.dicom.tags import number, text, unsigned, unsigneds
from napari_scndb.physics.detection.stated_sampling import StatedSampling
from napari_scndb.physics.masks import PhaseAxis

_AXES: dict[str, PhaseAxis] = {"ROW": "last", "COL": "first"}
# The frames of a series then share one object.
_shared = lru_cache(maxsize=64)(StatedSampling)


def stated_sampling(header: Dataset, group: Callable[[str], Dataset]) -> StatedSampling:
    """``group`` gives a functional group's dataset; in a classic file, always the header."""
    field, modifier = group("MRFOVGeometrySequence"), group("MRModifierSequence")
    # Frequency rows, frequency columns, phase rows, phase columns. Two of them are zero.
    matrix = (*unsigneds(header, "AcquisitionMatrix"), 0, 0, 0, 0)
    n_phase = max(matrix[2:4]) or unsigned(field, "MRAcquisitionPhaseEncodingStepsInPlane")
    n_readout = max(matrix[:2]) or unsigned(field, "MRAcquisitionFrequencyEncodingSteps")
    return _shared(
        _AXES.get(text(field, "InPlanePhaseEncodingDirection")[:3]),
        n_phase or None,
        n_readout or None,
        _percentage(field, "PercentSampling"),
        _percentage(field, "PercentPhaseFieldOfView"),
        _has_partial_fourier(header, modifier),
    )


def _percentage(dataset: Dataset, keyword: str) -> float | None:
    try:
        value = number(dataset, keyword)
    except ValueError:  # the image is sound without it
        return None
    return value if value and 0 < value < 1000 else None


def _has_partial_fourier(header: Dataset, modifier: Dataset) -> bool | None:
    if stated := text(modifier, "PartialFourier"):
        direction = text(modifier, "PartialFourierDirection")
        return stated == "YES" and direction in ("PHASE", "COMBINATION", "")
    options = text(header, "ScanOptions")
    return "PFP" in options.replace("\\", " ").split() if options else None
