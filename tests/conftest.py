import os
import sys
import warnings
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
import torch
from builders import TINY, TINY_CASCADE, TINY_PAPER, phantom, write_nifti

from napari_scndb import Volume, load_model
from napari_scndb.cli import main
from napari_scndb.methods.card import ModelCard
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.methods.checkpoints import save_model
from napari_scndb.methods.released.architecture import UnrolledArchitecture
from napari_scndb.methods.released.guided_bridge import GuidedBridge
from napari_scndb.methods.released.unrolled import Unrolled
from napari_scndb.methods.scndb.network import NestedBridge


def pytest_configure():
    # The two workers, which start after this, would otherwise fight over the same cores.
    # One thread also fixes the slices' order and their round-off.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    with warnings.catch_warnings():  # imported later, it would reset our warning filters
        import_module("ismrmrd")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all tests with a window, because the screen has one pointer and focus."""
    for item in items:
        if "gui" in item.path.parts[-2:]:
            item.add_marker(pytest.mark.xdist_group("screen"))


@pytest.fixture(scope="session")
def shared():
    """The test data, which lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "mri").is_dir():
        pytest.skip("needs the test data in ../shared")
    return folder


@pytest.fixture(autouse=True)
def reviews_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SCNDB_REVIEWS", str(tmp_path_factory.mktemp("reviews")))


@pytest.fixture
def full_precision(monkeypatch):
    """For tests of exact agreement, which bfloat16's rounding would blur."""
    monkeypatch.setattr("napari_scndb.methods.cascade.view._has_bfloat16", lambda _: False)


@pytest.fixture(scope="session")
def packaged():
    return load_model()


def untrained(kind, architecture, folder):
    """A checkpoint in which every layer has an effect."""
    torch.manual_seed(0)
    networks = kind(architecture)
    for name, weight in networks.named_parameters():
        if ".output." in name or ".merge." in name:
            torch.nn.init.normal_(weight, std=0.02)
    guides = list(architecture.usable_guides)
    card = ModelCard("tiny", ["equispaced_fraction", "random"], [4, 8], guides)
    save_model(networks, card, folder / "tiny.safetensors")
    return folder / "tiny.safetensors"


@pytest.fixture(scope="session")
def tiny_path(tmp_path_factory):
    return untrained(GuidedBridge, TINY, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def cascade_path(tmp_path_factory):
    """Tiny too, but of the packaged kind, which has an error bound."""
    return untrained(CascadeNetworks, TINY_CASCADE, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def paper_path(tmp_path_factory):
    """Tiny too, and of the paper's kind."""
    return untrained(NestedBridge, TINY_PAPER, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def cascade(cascade_path):
    return load_model(cascade_path)


@pytest.fixture(scope="session")
def quick_path(tmp_path_factory):
    """A cascade that takes two steps on well-posed raw data, as the packaged one does."""
    architecture = replace(TINY_CASCADE, well_posed_steps=2)
    return untrained(CascadeNetworks, architecture, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def tiny(tiny_path):
    return load_model(tiny_path)


@pytest.fixture(scope="session")
def site_model_path(tmp_path_factory):
    """An untrained checkpoint of the federated kind."""
    path = tmp_path_factory.mktemp("model") / "north.safetensors"
    card = ModelCard("north", ["equispaced_fraction"], [4], ["raw"])
    save_model(Unrolled(UnrolledArchitecture(2, 4)), card, path)
    return path


@pytest.fixture
def volume():
    return Volume.from_array(phantom(), spacing=(3, 1, 1))


@pytest.fixture
def scan_file(tmp_path):
    return write_nifti(tmp_path / "scan.nii.gz", phantom())


@pytest.fixture
def plugins(tmp_path_factory, monkeypatch):
    """A package as pip lays it down, with a good method, two broken ones and a name of ours."""
    site = tmp_path_factory.mktemp("site")
    (site / "toy_gain.py").write_text("def f(a, factor=2.0):\n    return factor * a.zero_filled\n")
    (site / "toy_broken.py").write_text("raise SystemExit('no licence')\n")
    (about := site / "toy_methods-1.2.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-methods\nVersion: 1.2\n")
    (about / "entry_points.txt").write_text(
        "[napari_scndb.methods]\ngain = toy_gain:f\nbroken = toy_broken:f\n"
        "number = math:pi\ngrappa = toy_gain:f\n"
    )
    monkeypatch.syspath_prepend(site)


@pytest.fixture
def command(monkeypatch, capsys):
    """Run a command's entry point; give its exit code, stdout and stderr's lines."""

    def run(entry_point, *arguments):
        monkeypatch.setattr(sys, "argv", ["command", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            entry_point()
        printed = capsys.readouterr()
        return stop.value.code or 0, printed.out, printed.err.splitlines()

    return run


@pytest.fixture
def make_study(scndb, tiny_path, tmp_path):
    """A study of three cases under three conditions."""

    def make(*options):
        cases = tmp_path / "cases"
        cases.mkdir(exist_ok=True)
        for number in range(3):
            write_nifti(cases / f"PHANTOM-{number}.nii", (phantom() * (number + 1)).round())
        conditions = ["reference", "zero-filled", f"scndb:model={tiny_path},name=ours"]
        listed = [part for text in conditions for part in ("-c", text)]
        assert scndb("study", "create", cases, "-o", tmp_path / "s", *listed, *options)[0] == 0
        return tmp_path / "s"

    return make


@pytest.fixture
def scndb(command):
    return lambda *arguments: command(main, *arguments)
