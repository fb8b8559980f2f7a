"""Listing a large DICOM folder, beside a bare pydicom header loop.

Usage: python benchmarks/listing.py [TEMPLATE.dcm]. The default template is one of pydicom's.
"""

import sys
import tempfile
import timeit
from pathlib import Path

import pydicom
from pydicom import examples
from pydicom.uid import generate_uid

from napari_scndb import open_volumes

_SLICES_PER_SERIES = 50


def write_folder(folder: Path, n_files: int) -> None:
    dataset = pydicom.dcmread(sys.argv[1] if sys.argv[1:] else examples.get_path("mr"))
    dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    for number in range(n_files):
        series, index = divmod(number, _SLICES_PER_SERIES)
        if index == 0:
            dataset.SeriesInstanceUID, dataset.SeriesNumber = generate_uid(), series
        dataset.SOPInstanceUID, dataset.InstanceNumber = generate_uid(), index
        dataset.ImagePositionPatient = [0, 0, index]
        dataset.save_as(folder / f"IM{number}")


def measure(n_files: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_folder(folder, n_files)

        def bare_loop() -> None:
            for path in folder.iterdir():
                pydicom.dcmread(path, stop_before_pixels=True)

        # The collector stays on, as it is for users.
        bare, ours = (
            min(timeit.repeat(work, "import gc; gc.enable()", number=1, repeat=3))
            for work in (bare_loop, lambda: open_volumes(folder))
        )
    print(f"{n_files} files: {ours:.2f} s, pydicom {bare:.2f} s, ratio {ours / bare:.2f}")
    return ours


if __name__ == "__main__":
    few, many = measure(500), measure(5000)
    print(f"ten times the files take {many / few:.1f} times as long")
