"""Seconds per slice of the packaged sample with the default settings, on every device."""

import time

import numpy as np
import torch

from napari_scndb import load_model, open_sample, reconstruct
from napari_scndb.methods.devices import available_devices


def main() -> None:
    volume, model = open_sample(), load_model()
    for device in available_devices():
        ends = [time.perf_counter()]
        reconstruct(
            volume,
            model=model,
            device=device,
            on_slice=lambda *_, ends=ends: ends.append(time.perf_counter()),
        )
        first, *rest = np.diff(ends)
        print(
            f"{device}, {torch.get_num_threads()} threads, {volume.shape}: median "
            f"{np.median(rest):.3f} s a slice, slowest {max(rest):.3f} s, first {first:.3f} s"
        )


if __name__ == "__main__":
    main()
