"""One step of `reconstruct` beside release 0.2.0's own code. It needs this repository's history.

OMP_NUM_THREADS=1 python benchmarks/release.py
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py

from napari_scndb.cli.terminal import markdown_table
from napari_scndb.physics.fourier import to_kspace
from scndb_training.data.slices import VolumeSlice
from scndb_training.evaluation.benchmark.setup import Setup

RELEASE = "ffaa479"
ROOT = Path(__file__).parent.parent
ROUNDS = 8
# Runs the guide that it reads, and answers with the seconds that it took.
PROGRAM = """
import sys, time
from napari_scndb import load_model, open_volumes, reconstruct
volume, model = open_volumes(sys.argv[1])[0], load_model()
for guide in sys.stdin:
    started = time.perf_counter()
    reconstruct(volume, model=model, guide=guide.strip(), steps=1, device="cpu")
    print(time.perf_counter() - started, flush=True)
"""


def start(tree: Path, scan: Path) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM, scan],
        env=os.environ | {"PYTHONPATH": str(tree / "src")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def seconds(process: subprocess.Popen[str], guide: str) -> float:
    assert process.stdin and process.stdout
    print(guide, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main() -> None:
    with TemporaryDirectory() as name:
        folder, scan = Path(name), Path(name, "scan.h5")
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        with h5py.File(scan, "w") as file:
            file["kspace"] = to_kspace(VolumeSlice(Setup(320, None, "cpu").raw(), 0).load())[None]
        rows = []
        with start(ROOT, scan) as now, start(folder, scan) as then:
            for guide in ("raw", "mask"):
                # They take turns, so that a busy spell slows them alike.
                turns = [(seconds(now, guide), seconds(then, guide)) for _ in range(ROUNDS)]
                ours, theirs = map(min, zip(*turns, strict=True))
                rows.append([guide, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.2f}"])
    print(markdown_table(["guide", "now, s", "0.2.0, s", "0.2.0 / now"], rows))


if __name__ == "__main__":
    main()
