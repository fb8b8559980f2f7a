"""The gain on real scans that arrive as a 12-bit DICOM series, with only its header to go by.

python benchmarks/clinic_dicom.py CORPUS
"""

import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import MRImageStorage, generate_uid

from napari_scndb import Mask, Volume, acquire, load_model, open_volumes, reconstruct
from napari_scndb.data.metrics import score
from scndb_training.data.corpus import read_corpus, thinned

MASKS = {
    "6/8": Mask("regular", 1, partial_fourier=6 / 8),
    "1/2": Mask("regular", 1, phase_resolution=0.5),
}


def write_series(folder: Path, images: NDArray, mask: Mask) -> None:
    """With the tags that a Siemens scanner writes for this mask."""
    height, width = images.shape[1:]
    tags = {
        "SOPClassUID": MRImageStorage,
        "Modality": "MR",
        "SeriesInstanceUID": generate_uid(),
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "InPlanePhaseEncodingDirection": "ROW",
        "AcquisitionMatrix": [0, height, round(width * mask.phase_resolution), 0],
        "PercentSampling": 100 * mask.phase_resolution,
        "ScanOptions": "PFP" if mask.partial_fourier < 1 else "",
    }
    for index, plane in enumerate(images):
        dataset = Dataset()
        dataset.set_pixel_data(plane.astype("<u2"), "MONOCHROME2", 12)
        for keyword, value in (tags | {"ImagePositionPatient": [0, 0, index]}).items():
            setattr(dataset, keyword, value)
        dataset.save_as(folder / f"{index}.dcm", enforce_file_format=True)


def gain(volume: Volume, mask: Mask) -> float:
    scan = acquire(volume, mask, phase_axis="last")
    images = np.stack([scan.zero_filled(index) for index in range(len(scan))])
    to_12_bits = 4095 / images.max()
    with TemporaryDirectory() as folder:
        write_series(Path(folder), np.rint(images * to_12_bits), mask)
        series = open_volumes(folder)[0].as_undersampled()
        stored, restored = series.image, reconstruct(series, model=load_model(), denoise=0).image
    before, after = (score(volume.image * to_12_bits, image) for image in (stored, restored))
    assert before and after and before.tissue_psnr and after.tissue_psnr
    return after.tissue_psnr - before.tissue_psnr


def main(corpus: Path) -> None:
    gains = defaultdict(list)
    for entry in read_corpus(corpus, ("val", "test"), lambda _: None):
        for name, mask in MASKS.items() if entry.volume.raw else ():
            gains[name].append(gain(thinned(entry.volume, 2), mask))
    for name, own in gains.items():
        print(f"{name}: {len(own)} files, mean {np.mean(own):+.2f} dB, least {min(own):+.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
