"""The way of docs/paper.md, on stand-ins for the two downloads."""

import csv

import pytest
from builders import coil_kspace, phantom, write_h5, write_nifti

from napari_scndb import load_model
from scndb_training.cli import main
from scndb_training.evaluation import paper_tables

SMALL = """
steps = 1
batch_pixels = 3000
[architecture]
widths = [4, 4]
return_widths = [4]
default_steps = 2
"""


def fastmri(folder):
    for number, part in enumerate(["train", "train", "train", "val", "val"]):
        (folder / f"multicoil_{part}").mkdir(parents=True, exist_ok=True)
        kspace = coil_kspace((7, 2, 32, 64)) * (1 + number)
        write_h5(folder / f"multicoil_{part}/file100000{number}.h5", kspace=kspace)


def ixi(folder):
    folder.mkdir()
    for number, site in enumerate(["Guys", "HH", "IOP", "Guys", "HH"]):
        write_nifti(
            folder / f"IXI01{number}-{site}-08{number}8-T1.nii.gz", phantom() * (1 + number)
        )


@pytest.mark.parametrize(
    ("download", "preset", "table", "titles"),
    [
        (fastmri, "paper-knee", "ablation", ["BBDM", *["SC-NDB (paper)"] * 3]),
        (ixi, "paper-ixi", "baselines", ["DDPM", "I2SB", "BBDM", "SC-NDB (paper)"]),
    ],
)
def test_from_the_download_to_the_table(
    command, tmp_path, monkeypatch, download, preset, table, titles
):
    monkeypatch.chdir(tmp_path)
    for variant in paper_tables.TABLES["baselines"]:
        monkeypatch.setitem(variant.architecture, "default_steps", 2)
    download(tmp_path / "data")
    (tmp_path / "small.toml").write_text(SMALL)
    assert command(main, "split", "data", "--subjects", "9,1,1")[0] == 1
    assert command(main, "split", "data", "--subjects", "2,1,1")[0] == 0
    assert "exists" in command(main, "split", "data", "--subjects", "1,1,1")[2][-1]
    with (tmp_path / "data/manifest.csv").open(encoding="utf-8-sig") as file:
        splits = sorted(row["split"] for row in csv.DictReader(file))
    assert splits == ["test", "train", "train", "val"]

    options = ["--preset", preset, "--recipe", "small.toml", "--seeds", 1, "--slices", 1]
    code, printed, lines = command(main, "table", table, "data", "-o", "runs", *options)
    assert code == 0, lines
    names = [variant.name for variant in paper_tables.TABLES[table]]
    assert [line.split(" | ")[1] for line in printed.splitlines()[2:]] == ["zero-filled", *names]
    models = [load_model(f"runs/{name}-0/model.safetensors") for name in names]
    assert [model.title for model in models] == titles
    parts = [(model.networks.theta1.cdem is not None, model.has_round_trip) for model in models]
    assert parts[-1] == (True, True) and len(set(parts)) == (4 if table == "ablation" else 2)
