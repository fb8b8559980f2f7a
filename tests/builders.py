"""Small files in the real formats."""

import h5py
import nibabel
import numpy as np
from pydicom import Dataset
from pydicom.uid import MRImageStorage, generate_uid

from napari_scndb.methods.cascade.architecture import CascadeArchitecture
from napari_scndb.methods.released.architecture import GuidedBridgeArchitecture
from napari_scndb.methods.scndb.architecture import BridgeArchitecture
from napari_scndb.physics.fourier import to_kspace
from napari_scndb.physics.masks import Mask
from napari_scndb.physics.simulate import sensitivities, unit_axis

TINY = GuidedBridgeArchitecture(n_stages=2, widths=(8, 8))
TINY_CASCADE = CascadeArchitecture(
    n_stages=2,
    widths=(8, 8),
    n_raw_stages=2,
    raw_widths=(8, 8),
    fits_sensitivities=True,
    locates_errors=True,
    locates_raw_errors=True,
)
TINY_PAPER = BridgeArchitecture((8, 8), (1,), (4, 4), (1,))
AXIAL = np.array([[0, -1.5, 0, 40], [-2, 0, 0, 30], [0, 0, 4, -10], [0, 0, 0, 1]])


def phantom(shape=(3, 48, 64)):
    """An off-centre ellipse with a spot, brighter in each next slice. It has no symmetry."""
    y, x = unit_axis(shape[1])[:, None], unit_axis(shape[2])
    plane = 60.0 * ((y - 0.1) ** 2 + (x / 0.8) ** 2 < 0.6) + 40 * (
        np.hypot(y + 0.2, x - 0.3) < 0.15
    )
    plane += np.random.default_rng(0).uniform(0, 2, shape[1:])
    return (plane * np.linspace(1, 2, shape[0])[:, None, None]).astype(np.float32)


def write_nifti(path, image, affine=AXIAL):
    nibabel.save(nibabel.Nifti1Image(np.moveaxis(image, 0, 2), affine), path)
    return path


def coil_kspace(shape=(2, 4, 48, 64)):
    n_slices, n_coils, rows, columns = shape
    maps = sensitivities(unit_axis(rows), unit_axis(columns), np.random.default_rng(1), n_coils)
    return to_kspace(phantom((n_slices, rows, columns))[:, None] * maps)


def write_h5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values
    return path


def xml_header(encoded, recon, limits=None, prefix="", more=""):
    center, maximum = limits or (encoded[1] // 2, encoded[1] - 1)
    body = f"""<ismrmrdHeader XMLNS="http://www.ismrm.org/ISMRMRD"><encoding>
        <encodedSpace><matrixSize><x>{encoded[0]}</x><y>{encoded[1]}</y></matrixSize></encodedSpace>
        <reconSpace><matrixSize><x>{recon[0]}</x><y>{recon[1]}</y></matrixSize>
        <fieldOfView_mm><x>96</x><y>72</y><z>3</z></fieldOfView_mm></reconSpace>
        <encodingLimits><kspace_encoding_step_1><maximum>{maximum}</maximum>
        <center>{center}</center></kspace_encoding_step_1></encodingLimits>{more}
        </encoding></ismrmrdHeader>"""
    if prefix:
        body = body.replace("</", "\0").replace("<", f"<{prefix}:").replace("\0", f"</{prefix}:")
    return body.replace("XMLNS", f"xmlns:{prefix}" if prefix else "xmlns").encode()


def write_series(folder, image, stem="IM", edit=None, **tags):
    """A classic axial series. ``edit(dataset, index)`` may change each file before it is saved."""
    folder.mkdir(parents=True, exist_ok=True)
    common = {
        "SOPClassUID": MRImageStorage,
        "Modality": "MR",
        "PatientName": "Phantom^Test",
        "PatientID": "PHANTOM-77",
        "StudyInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "FrameOfReferenceUID": generate_uid(),
        "SeriesNumber": 1,
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [2, 1.5],
        "SliceThickness": 3,
    }
    for index, plane in enumerate(image):
        dataset = Dataset()
        dataset.set_pixel_data(plane.astype("<u2"), "MONOCHROME2", 16)
        dataset.update({**common, "InstanceNumber": index + 1, **tags})
        dataset.ImagePositionPatient = [-40, -30, 4 * index - 10]
        if edit:
            edit(dataset, index)
        dataset.save_as(folder / f"{stem}{index}", enforce_file_format=True)
    return folder


def write_undersampled(folder, n_scans, n_coils):
    """A site's folder. One coil is stored without a coil axis, as fastMRI does."""
    folder.mkdir(parents=True)
    for number in range(n_scans):
        lines = Mask(seed=number).lines(64)
        kspace = coil_kspace((2, n_coils, 28, 64)) * lines
        write_h5(
            folder / f"{number}.h5", kspace=kspace[:, 0] if n_coils == 1 else kspace, mask=lines
        )
    return folder
