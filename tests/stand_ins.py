"""A tiny file for each name that the docs' commands use."""

import csv
import shutil

import numpy as np
from builders import coil_kspace, phantom, write_h5, write_nifti, write_series, write_undersampled
from raw_builders import Protocol, readouts_of, write_twix
from scipy.io import savemat
from slab_builders import (
    CAIPIRINHA,
    slab_kspace,
    slab_protocol,
    slab_readouts,
    with_integrated_block,
)

from napari_scndb import Mask

_CORPUS = {
    "a_16coil.h5": "train",
    "b.nii": "train",
    "brain_pulseq-1_16coil.h5": "val",
    "brain_midas-1_lowfield.h5": "test",
    "c.nii": "test",
}


def write_stand_ins(folder, checkpoint):
    kspace, image = coil_kspace((1, 4, 48, 64)), (10 * phantom()).round()
    for name in ("scan.h5", "knee.h5", "brain.h5"):
        write_h5(folder / name, kspace=kspace)
    savemat(folder / "scan.mat", {"kspace": coil_kspace((3, 1, 48, 64))[:, 0].transpose(1, 2, 0)})
    np.save(folder / "mine.npy", Mask("poisson", 4).plane((48, 64)))
    write_nifti(folder / "sample.nii", np.resize(image, (25, 48, 64)))
    for number in range(3):
        write_series(folder / "exam", image[:1], f"S{number}-", SeriesNumber=number + 1)
    for name in ("fast", "full"):
        write_series(folder / name, image[:1])
    for name in ("cases", "scans", "knee"):
        (folder / name).mkdir()
        for number in range(4):
            write_nifti(folder / name / f"P{number}.nii", image[:1] + number)
    shutil.copytree(folder / "knee", folder / "ixi")
    write_undersampled(folder / "undersampled", 2, 2)
    for name in ("start", "runs/image/model", "runs/raw/model"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(checkpoint, folder / f"{name}.safetensors")
    _write_twix_files(folder)
    _write_corpus(folder / "CORPUS", kspace, image[:1])


def _write_twix_files(folder):
    (plane,) = coil_kspace((1, 4, 96, 64))
    r2 = readouts_of(plane, Mask("regular", 2).lines(64))
    echoes = [*readouts_of(plane), *readouts_of(0.7 * plane, echo=1)]
    for name, readouts in (("r2.dat", r2), ("scan.dat", r2), ("gre.dat", echoes)):
        write_twix(folder / name, Protocol((48, 64, 1), (96, 128, 4), readouts=readouts))
    slab = slab_kspace(n_coils=4)
    scans = {
        "caipirinha.dat": with_integrated_block(slab, CAIPIRINHA),
        "full-3d.dat": slab_readouts(slab, np.ones_like(CAIPIRINHA)),
    }
    for name, readouts in scans.items():
        write_twix(folder / name, slab_protocol(readouts))


def _write_corpus(folder, kspace, image):
    folder.mkdir()
    for number, name in enumerate(_CORPUS, 1):
        if name.endswith(".h5"):
            write_h5(folder / name, kspace=number * kspace)
        else:
            write_nifti(folder / name, number * image)
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("file", "split"), *_CORPUS.items()])
