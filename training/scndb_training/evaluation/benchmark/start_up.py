"""A whole command on one slice, beside what no program that uses torch can avoid."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np

from napari_scndb.cli.terminal import markdown_table
from scndb_training.evaluation.benchmark.setup import Setup, best_seconds


def start_up_table(setup: Setup) -> str:
    with TemporaryDirectory() as folder:
        scan, output = Path(folder, "scan.nii.gz"), Path(folder, "result.nii.gz")
        nibabel.save(nibabel.Nifti1Image(setup.images().image.T, np.eye(4)), scan)
        options = ["-o", str(output), "--overwrite", "--device", setup.device]
        options += ["--model", str(setup.model_file)] if setup.model_file else []
        scndb = ["from napari_scndb.cli import main; main()", "reconstruct", str(scan), *options]
        ours, bare = best_seconds([partial(_python, *scndb), partial(_python, "import torch")])
    titles = ["`scndb reconstruct`, seconds", "`import torch`, seconds", "times as long"]
    return markdown_table(titles, [[f"{value:.2f}" for value in (ours, bare, ours / bare)]])


def _python(*arguments: str) -> None:
    subprocess.run([sys.executable, "-c", *arguments], check=True, capture_output=True)
