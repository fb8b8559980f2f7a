"""Write the two samples as a corpus for scndb-train:  python small_corpus.py FOLDER

One head gives both `train` and `val`, so only the scores on `test` say anything of other people.
"""

import csv
import sys
from pathlib import Path

import h5py
import nibabel
import numpy as np

import napari_scndb as scndb

folder = Path(sys.argv[1])
folder.mkdir(parents=True)

image = scndb.open_sample().image
middle = len(image) // 2
slices = {"train": np.delete(image, middle, axis=0), "val": image[middle : middle + 1]}
for split, own in slices.items():
    nibabel.save(nibabel.Nifti1Image(own.transpose(1, 2, 0), np.eye(4)), folder / f"{split}.nii")

raw = scndb.open_sample(raw=True).raw
assert raw
with h5py.File(folder / "test.h5", "w") as file:
    file["kspace"] = raw.read(0)[None]  # fastMRI's layout: [slice, coil, row, column]

with (folder / "manifest.csv").open("w", newline="") as manifest:
    csv.writer(manifest).writerows(
        [
            ["file", "split", "subject", "anatomy", "credit"],
            ["train.nii", "train", "first head", "brain", "Harvard Medical School"],
            ["val.nii", "val", "its middle slice", "brain", "Harvard Medical School"],
            ["test.h5", "test", "second head", "brain", "Cruz and Kuestner, midas.lab"],
        ]
    )
print("wrote", folder / "manifest.csv")
