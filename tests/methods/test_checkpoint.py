import pickle

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from napari_scndb import InputError, load_model
from napari_scndb.methods.checkpoints import save_model


def test_round_trip_holds_both_networks(tiny, tmp_path):
    save_model(tiny.networks, tiny.card, tmp_path / "copy.safetensors")
    copy = load_model(tmp_path / "copy.safetensors")
    assert (copy.card, copy.sha256) == (tiny.card, tiny.sha256)
    assert {name.split(".")[0] for name in copy.networks.state_dict()} == {"theta1", "theta2"}
    torch.testing.assert_close(copy.networks.state_dict(), tiny.networks.state_dict())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "damaged"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: pickle.dumps({}), "not a safetensors"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
    ],
)
def test_damage_is_named(tiny_path, tmp_path, damage, cause):
    path = tmp_path / "bad.safetensors"
    path.write_bytes(damage(tiny_path.read_bytes()))
    with pytest.raises(InputError, match=rf"bad\.safetensors.*{cause}"):
        load_model(path)


def test_foreign_and_newer_files_are_refused(tiny_path, tmp_path):
    path = tmp_path / "other.safetensors"
    save_file(load_file(tiny_path), path)
    with pytest.raises(InputError, match="not a napari-scndb checkpoint"):
        load_model(path)
    with safe_open(tiny_path, "pt") as file:
        save_file(load_file(tiny_path), path, {**file.metadata(), "format_version": "3"})
    with pytest.raises(InputError, match="newer"):
        load_model(path)
