"""A sweep's processor time over that of its reconstructions alone, and its memory. Linux only.

Usage: python benchmarks/sweep.py RAW_FILE
"""

import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from napari_scndb import insert_lesions, open_volumes, scatter_lesions
from napari_scndb.display.answer import Threshold
from napari_scndb.display.sweep_report import SweepReport
from napari_scndb.io.tables import read_table
from napari_scndb.pipeline.grid import crossed, method_grid, sampling_grid
from napari_scndb.pipeline.run import Run
from napari_scndb.pipeline.sweep import Sweep

_LISTS = {"mask": "regular", "acceleration": "2,3,4,5,6", "center_lines": "16,20,24,28,32"}


def megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def measure(path: Path, folder: Path) -> None:
    volume = open_volumes(path)[0]
    sick = insert_lesions(volume, scatter_lesions(volume))
    settings = crossed(method_grid("grappa,scndb", device="cpu"), sampling_grid(**_LISTS))
    settings = [settings[place % 2 * 25 + place // 2] for place in range(50)]
    Run(sick, settings[1]).complete()  # the first run builds filter banks
    lesion_slices = sorted({lesion.slice for lesion in sick.lesions})

    started, alone, memory = time.process_time(), 0.0, []
    sweep = Sweep(sick, settings)
    stored = sweep.folder_at(folder)
    # In turns, so that a busy machine slows both alike.
    for options, _ in zip(settings, filter(None, sweep.run(stored)), strict=True):
        memory.append(megabytes())
        before = time.process_time()
        for _ in range(2):  # the second stands for the replica with fresh noise
            Run(volume, options).complete()
        Run(sick, options).complete(indices=lesion_slices)
        alone += time.process_time() - before
    swept = time.process_time() - started - alone
    SweepReport(sweep, stored, list(sweep.rows.values()), Threshold()).write_page(folder / "a.html")
    report = time.process_time() - started - alone - swept
    print(f"50 settings: {swept:.1f} s, {swept / alone - 1:+.1%} over {alone:.1f} s alone")
    print(f"the report: {report:.1f} s more, {(swept + report) / alone - 1:+.1%} in all")
    print("MB after 10, 20, ... settings:", *(f"{size:.0f}" for size in memory[9::10]))


def kill(path: Path, folder: Path) -> None:
    command = ["scndb", "sweep", str(path), "-o", str(folder), "--method", "grappa"]
    command += ["--mask", "regular", "--center-lines", "16,24,32", "--no-lesions"]
    table = folder / "sweep.csv"
    with subprocess.Popen(command) as process:
        while process.poll() is None and not (table.exists() and len(read_table(table, "id")) > 4):
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    before = read_table(table, "id")
    subprocess.run(command, check=True, capture_output=True)
    after = read_table(table, "id")
    same = sum(row in after for row in before)
    print(
        f"killed at {len(before)} rows; {same} of them are unchanged among the final {len(after)}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measure(Path(sys.argv[1]), Path(name, "timed"))
        kill(Path(sys.argv[1]), Path(name, "killed"))
