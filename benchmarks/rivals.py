"""SC-NDB against GRAPPA and BART at their best, on the real multi-coil slices outside `train`.

    python benchmarks/rivals.py CORPUS rivals.json [--model FILE] [--maps maps.npz]

The rivals' scores are kept in the JSON file, so a second run costs only SC-NDB's time. `--maps`
holds measured coil maps `[coil, row, column]`, and adds a small scan of 16 coils with little noise.
"""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from napari_scndb import Volume, load_model, reconstruct
from napari_scndb.cli.terminal import markdown_table
from napari_scndb.io.atomic import write_atomically
from napari_scndb.methods.method import CannotCalibrate
from napari_scndb.physics.fourier import center_crop, root_sum_of_squares, to_image
from napari_scndb.physics.scaling import intensity_scale
from napari_scndb.physics.simulate import with_noise
from scndb_training.evaluation.protocols import protocol_settings
from scndb_training.evaluation.selection import file_name, select_entries

LINES, MATCHED, PLANES = ("R2", "R3", "R4", "4x", "8x"), ("R3", "R4", "4x"), ("C2x2", "P4", "P8")
RIVALS = {
    "grappa": ("regularisation", (0.03, 0.25, 2)),
    "bart": ("wavelet_weight", (0.0003, 0.001, 0.003, 0.01, 0.03)),
}
# A rival counts as this good at most: errors further below the tissue cannot be seen.
HIGHEST_DB = 50
CLEAN_SCAN = "simulated, 16 coils, 96 × 96"


def scored(volume: Volume, protocol: str, **settings: Any) -> tuple[float, float]:
    """The true rate and the tissue PSNR."""
    settings |= protocol_settings(protocol)
    result = reconstruct(volume, **settings)
    assert result.true_acceleration and result.metrics and result.metrics.reconstruction.tissue_psnr
    return result.true_acceleration, result.metrics.reconstruction.tissue_psnr


def best_of(method: str, volume: Volume, protocol: str, file: Path) -> float | None:
    """None where it cannot calibrate."""
    name, values = RIVALS[method]
    kept = json.loads(file.read_text()) if file.exists() else {}
    key = f"{volume.identity[:12]} {protocol} {method} {values}"
    if key not in kept:
        try:
            kept[key] = max(scored(volume, protocol, method=method, **{name: v})[1] for v in values)
        except CannotCalibrate:
            kept[key] = None
        with write_atomically(file) as draft:
            draft.write_text(json.dumps(kept, indent=1))
    return kept[key]


def clean_scan(source: Volume, maps_file: Path) -> Volume:
    """A single-coil scan's image under every second one of the maps, with 0.2% of noise."""
    assert source.raw
    image = to_image(center_crop(source.raw.read(0), (96, 96)))
    maps = np.load(maps_file)["maps"][::2]
    maps = ndimage.zoom(maps, (1, *np.divide(96, maps.shape[1:])))
    coils = image / intensity_scale(np.abs(image)) * maps / root_sum_of_squares(maps)
    return Volume.from_array(with_noise(coils, 0.002, np.random.default_rng(0))[None])


def equal_rate(ours: list[tuple[float, float]], score: float) -> float:
    """The true rate at which SC-NDB falls to ``score``, within the rates that were tried."""
    rates, scores = np.transpose(sorted(ours))
    return float(np.exp(np.interp(-score, -np.minimum.accumulate(scores), np.log(rates))))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("scores", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--maps", type=Path)
    given = parser.parse_args()
    model = load_model(given.model)
    entries = select_entries(given.corpus, "val,test", "kspace", 1)
    volumes = {file_name(entry).removesuffix(".h5"): entry.volume for entry in entries}
    real = {name: own for name, own in volumes.items() if own.raw and len(own.raw.read(0)) > 1}
    scans = dict(real)
    if given.maps:
        scans[CLEAN_SCAN] = clean_scan(volumes["brain_admm-1_complex"], given.maps)

    rows, margins = [], []
    for name, volume in scans.items():
        cells = []
        for protocol in PLANES:
            ours = scored(volume, protocol, model=model)[1]
            bart = best_of("bart", volume, protocol, given.scores)
            cells.append(f"{ours:.1f} / {bart:.1f}" if bart else f"{ours:.1f} / –")
            if bart and name in real:
                margins.append(ours - min(bart, HIGHEST_DB))
        grappa = best_of("grappa", volume, PLANES[0], given.scores)
        rows.append([name, *cells, f"{grappa:.1f}" if grappa else "–"])
    print(markdown_table(["SC-NDB / BART, dB", *PLANES, f"GRAPPA, {PLANES[0]}"], rows))
    print(f"\nMargin on real scans: median {np.median(margins):+.2f}, worst {min(margins):+.2f}\n")

    rows, ratios = [], []
    for name, volume in real.items():
        curve = {protocol: scored(volume, protocol, model=model) for protocol in LINES}
        texts = {protocol: f"{score:.2f}" for protocol, (_, score) in curve.items()}
        for protocol in MATCHED:
            rival = max(best_of(method, volume, protocol, given.scores) or 0 for method in RIVALS)
            ratios.append(
                equal_rate([*curve.values()], min(rival, HIGHEST_DB)) / curve[protocol][0]
            )
            texts[protocol] += f" / {rival:.2f}"
        rows.append([name, *texts.values()])
    print(markdown_table(["SC-NDB / the better rival, dB", *LINES], rows))
    print(f"\nThe rivals' image at a median of {np.median(ratios):.2f} times their rate")


if __name__ == "__main__":
    main()
