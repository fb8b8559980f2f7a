import csv
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from builders import coil_kspace, phantom, write_h5, write_nifti

from napari_scndb import Mask, load_model
from napari_scndb.io.atomic import locked
from scndb_training.cli import main
from scndb_training.federated import comparison
from scndb_training.federated.config import read_config

TWO_SITES = '[sites.a]\ndata = "scans/large"\n[sites.b]\ndata = "scans/small"\n'


def test_a_config_s_paths_count_from_its_folder(scans, tmp_path):
    (tmp_path / "f.toml").write_text("[plan]\nlocal_share = 1\n" + TWO_SITES, "utf-8-sig")
    config = read_config(tmp_path / "f.toml", "data")
    assert (config.plan["local_share"], config.sites["b"].data) == (1, str(scans["small"]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[sites.a]\ndata = "x"', "2 to 64 sites"),
        (TWO_SITES + '[sites."../up"]\ndata = "x"', "cannot name a site"),
        (TWO_SITES + "[sites.c]", "site c needs data"),
        (TWO_SITES + '[sites.c]\ndata = "x"', "no such folder"),
        (TWO_SITES + 'mask = "rosette"', "unknown mask"),
        (TWO_SITES + "[plan]\nlocal_share = 2", "from 0 to 1"),
        (TWO_SITES + "[plan]\nnetwork = { width = 4 }", "unknown setting 'network'"),
        ("insecure = true\n" + TWO_SITES, "unknown setting 'insecure'"),
        ('host = "a; return 200"\n' + TWO_SITES, "no host name"),
    ],
)
def test_a_bad_config_starts_nothing(command, scans, tmp_path, text, cause):
    (tmp_path / "f.toml").write_text(text)
    code, _, (line,) = command(main, "federate", tmp_path / "f.toml", "-o", tmp_path / "run")
    assert (code, cause in line, (tmp_path / "run").exists()) == (1, True, False)


def test_real_sites_need_keys_and_a_certificate(command, scans, tmp_path):
    (tmp_path / "f.toml").write_text('host = "localhost"\n' + TWO_SITES)
    output, key = ["-o", tmp_path / "run"], tmp_path / "key"
    (line,) = command(main, "federation", "serve", tmp_path / "f.toml", *output)[2]
    assert "site a needs public_key" in line
    assert command(main, "federation", "key", key)[0] == 0
    assert key.stat().st_mode & 0o077 == 0
    assert "never replaced" in command(main, "federation", "key", key)[2][0]
    join = ["federation", "join", "localhost:1", scans["small"], *output, "--key", key]
    assert "--certificate" in command(main, *join)[2][0]
    assert "certificate.pem" in command(main, *join, "--certificate", key)[2][0]


def test_everything_else_works_without_flower(scan_file, site_model_path, tmp_path):
    program = f"""
import sys
sys.modules["flwr"] = sys.modules["cryptography"] = None
import napari_scndb, scndb_training.federated.comparison, scndb_training.cli
napari_scndb.load_model({str(site_model_path)!r})
napari_scndb.reconstruct(napari_scndb.open_volumes({str(scan_file)!r})[0])
scndb_training.cli.main()
"""
    done = subprocess.run(
        [sys.executable, "-c", program, "federate"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stderr.startswith("error: this needs the federate extra")


def test_adapt_takes_any_raw_format(command, cascade_path, tiny_path, tmp_path):
    (tmp_path / "scans").mkdir()
    kspace = coil_kspace((2, 10, 32, 64)) * Mask("regular", 3).lines(64)
    np.save(tmp_path / "scans/a.npy", kspace)
    arguments = ["adapt", tmp_path / "scans", "-o", tmp_path / "run", "--steps", 1]
    arguments += ["--axes", "slice,coil,row,column", "--init"]
    code, _, lines = command(main, *arguments, tiny_path)
    assert (code, "no checkpoint of the twin kind" in lines[-1]) == (1, True)
    code, _, lines = command(main, *arguments, cascade_path)
    assert (code, "withheld lines" in lines[-2]) == (0, True)
    assert "is finished" in command(main, *arguments, cascade_path)[2][0]
    card = load_model(tmp_path / "run/model.safetensors").card
    assert (card.training["kept_stages"], card.name, card.data) == ({}, "tiny", {})
    np.save(tmp_path / "scans/a.npy", 2 * kspace)
    code, _, lines = command(main, *arguments, cascade_path)
    assert (code, "the scans changed" in lines[-1]) == (1, True)
    with locked(tmp_path / "run/run"):
        code, _, lines = command(main, *arguments, cascade_path)
    assert (code, "still going" in lines[-1]) == (1, True)
    assert not (tmp_path / "run/.scndb-training-data").exists()


def test_adapt_deletes_only_what_it_made(command, cascade_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kspace = coil_kspace((2, 2, 32, 64)) * Mask("regular", 3).lines(64)
    scans = [tmp_path / name / "0.npy" for name in ("training-data", ".scndb-training-data")]
    for scan in scans:
        scan.parent.mkdir()
        np.save(scan, kspace)
    arguments = ["adapt", "training-data", "-o", ".", "--steps", 1, "--init", cascade_path]
    arguments += ["--axes", "slice,coil,row,column"]
    code, _, lines = command(main, *arguments)
    assert (code, "is not ours to delete" in lines[-1]) == (1, True)
    scans[1] = scans[1].parent.rename("moved") / "0.npy"
    assert command(main, *arguments)[0] == 0
    for scan in scans:
        np.testing.assert_array_equal(np.load(scan), kspace)


@pytest.mark.usefixtures("any_gain_counts")
def test_the_comparison_gives_every_method_and_site(
    command, plan, cascade_path, tmp_path, monkeypatch
):
    rows = ["file,split,anatomy,contrast"]
    sites = {name: comparison.SITES[name] for name in ("limb-a", "low-field")}
    for name, site in sites.items():
        for split, n_slices in (("train", 2), ("test", 1)):
            file = tmp_path / f"{name}-{split}.{'h5' if site.is_real else 'nii'}"
            if site.is_real:
                write_h5(file, kspace=coil_kspace((n_slices, 2, 32, 64)))
            else:
                write_nifti(file, phantom((n_slices, 32, 64)))
            rows.append(f'{file.name},{split},{site.anatomy},"{site.contrasts[0]}"')
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    monkeypatch.setattr(comparison, "SITES", sites)
    run, short = comparison.FederationComparison.run, replace(plan, exchanges=1)
    monkeypatch.setattr(
        comparison.FederationComparison, "run", lambda c, *a: run(replace(c, plan=short), *a)
    )
    options = ["-o", tmp_path / "out", "--seeds", 1, "--acceleration", 4, "--init", cascade_path]
    (tmp_path / "out").mkdir()
    (tmp_path / "out/scores.csv").write_text("my,own")
    assert "move it" in command(main, "federation", "compare", tmp_path, *options)[2][0]
    (tmp_path / "out/scores.csv").unlink()
    code, table, _ = command(main, "federation", "compare", tmp_path, *options)
    with (tmp_path / "out/scores.csv").open() as file:
        scores = list(csv.DictReader(file))
    assert (code, len(scores), len(table.splitlines())) == (0, (1 + 5 * 3) * 2, 6 + 5 * 3)
    assert f"| start | 0 | {float(scores[0]['tissue_psnr']):.2f} / " in table
    assert (
        len({row["psnr"] for row in scores if (row["site"], row["stage"]) == ("limb-a", "2")}) > 3
    )
