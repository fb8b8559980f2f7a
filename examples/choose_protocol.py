"""How far can the raw sample be accelerated?  python choose_protocol.py FOLDER"""

import sys

import napari_scndb as scndb

scan = scndb.open_sample(raw=True)  # or: scndb.open_volumes("meas.dat")[0]

for method in ("zero-filled", "grappa", "scndb"):
    result = scndb.reconstruct(scan, scndb.Mask("regular", 4), method=method)
    assert result.metrics
    psnr = result.metrics.reconstruction.tissue_psnr
    print(f"{result.method} at a true rate of {result.true_acceleration:.1f}: {psnr:.1f} dB")

found = scndb.sweep(
    scan,
    method=["grappa", "scndb"],
    mask="regular",
    acceleration=[2, 3, 4, 6],
    scan_time=0.45,
    output=sys.argv[1],
)
print(*found.answers, *found.recommendations, sep="\n")
