"""Make a noisy DICOM exam from the sample, and restore it:  python restore_dicom.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

import napari_scndb as scndb

NOISE = 0.06
"""Of the 99th percentile."""


def write_series(folder: Path, volume: scndb.Volume, image: np.ndarray, exam: Dataset) -> None:
    """As a scanner would, with a file for each slice. The folder names the series."""
    geometry, series_uid = volume.geometry, generate_uid()
    assert geometry.spacing and geometry.orientation is not None and geometry.positions is not None
    folder.mkdir(parents=True)
    for number, (plane, position) in enumerate(zip(image, geometry.positions, strict=True), 1):
        file = Dataset()
        file.update(exam)
        file.file_meta = FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.SeriesInstanceUID, file.SeriesDescription = series_uid, f"T1, {folder.name}"
        file.SeriesNumber, file.InstanceNumber = len(list(folder.parent.iterdir())), number
        file.ImagePositionPatient = [round(value, 4) for value in position]
        file.ImageOrientationPatient = [round(value, 6) for value in geometry.orientation]
        file.PixelSpacing = [round(value, 6) for value in geometry.spacing[1:]]
        file.set_pixel_data(plane.round().astype(np.uint16), "MONOCHROME2", bits_stored=16)
        file.save_as(folder / f"{number:03}.dcm", enforce_file_format=True)


def write_exam(folder: Path) -> None:
    sample, exam = scndb.open_sample(), Dataset()
    exam.SOPClassUID, exam.Modality, exam.ImageType = MRImageStorage, "MR", ["ORIGINAL", "PRIMARY"]
    exam.PatientName, exam.PatientID = "Tutorial", "SAMPLE"
    exam.StudyInstanceUID, exam.FrameOfReferenceUID = generate_uid(), generate_uid()
    deviation = NOISE * np.percentile(sample.image, 99)
    real, imaginary = np.random.default_rng(0).normal(0, deviation, (2, *sample.shape))
    write_series(folder / "noisy", sample, np.hypot(sample.image + real, imaginary), exam)
    write_series(folder / "clean", sample, sample.image, exam)


folder = Path(sys.argv[1])
if not (folder / "exam").exists():
    write_exam(folder / "exam")

noisy, clean = scndb.open_volumes(folder / "exam")
result = scndb.reconstruct(noisy.as_undersampled(), reference=clean)
assert result.metrics
before, after = result.metrics.zero_filled, result.metrics.reconstruction
print(f"PSNR in the body: {before.tissue_psnr:.1f} dB, and {after.tissue_psnr:.1f} dB restored")
print("saved as", scndb.save(result, folder / "restored", overwrite=True))
