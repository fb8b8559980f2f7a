import json
import runpy
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import coil_kspace
from csv_files import table

from napari_scndb import (
    InputError,
    Method,
    SliceMethod,
    Step,
    Volume,
    open_volumes,
    reconstruct,
    sweep,
)
from napari_scndb.methods import usable_methods
from napari_scndb.physics.fourier import to_image

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_method.py"


@pytest.fixture(scope="module")
def raw():
    return Volume.from_kspace(coil_kspace())


def scaled(acquisition, gain: float = 2):
    return gain * acquisition.zero_filled


def in_place(acquisition):
    acquisition.zero_filled[:] *= 2
    acquisition.mask[:] = True
    return acquisition.zero_filled


@dataclass(frozen=True)
class Louder(SliceMethod):
    gain: float = 2

    def restore_slice(self, acquisition):
        return self.gain * acquisition.coil_images


class Batched(Method):
    def restore(self, acquisitions, **_):
        images = np.stack([item.zero_filled for item in acquisitions])
        yield Step(1, images, 2 * images)


class Flat(Method):
    def restore(self, acquisitions, **_):
        yield Step(1, acquisitions[0].zero_filled, acquisitions[0].zero_filled)


@pytest.mark.parametrize(
    "method",
    [
        *(scaled, in_place, partial(scaled, gain=2), Louder, Louder(2), Batched, Batched()),
        lambda acquisition: 2 * to_image(acquisition.kspace),
        lambda acquisition: torch.tensor(2j * acquisition.zero_filled, requires_grad=True),
    ],
)
def test_a_function_or_a_method_reconstructs(raw, method):
    result = reconstruct(raw, method=method)
    plain = reconstruct(raw, method="zero-filled")
    np.testing.assert_array_equal(result.zero_filled, plain.image)
    np.testing.assert_allclose(result.image, 2 * plain.image, atol=1e-3)
    assert result.settings.method_version == "unversioned"


@pytest.mark.parametrize("method", [scaled, Louder, Louder(5)])
def test_its_keywords_or_fields_are_its_parameters(raw, method):
    result = reconstruct(raw, method=method, gain="0.5")
    assert result.settings.parameters == {"gain": 0.5}
    np.testing.assert_allclose(result.image, result.zero_filled / 2, atol=1e-3)
    with pytest.raises(InputError, match="no setting 'gian'; it has gain"):
        reconstruct(raw, method=method, gian=1)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (lambda a: 1 / 0, "<lambda> failed: ZeroDivisionError"),
        (lambda a: sys.exit("two\nlines"), "failed: SystemExit: two lines"),
        (lambda a, needed: a, "missing 1 required"),
        (lambda a: a.zero_filled.T, r"shape \(64, 48\), not \(48, 64\) or \(4, 48, 64\)"),
        (lambda a: a.zero_filled * np.nan, "NaN"),
        (lambda a: None, "gave None"),
        (Flat, r"Flat gave float32 \(48, 64\), not magnitude images \(1, 48, 64\)"),
        (Method, "abstract"),
        (dict, "no Method"),
        (3, "a name, a function or a Method, not int"),
    ],
)
def test_a_method_s_fault_is_one_line(raw, method, cause):
    with pytest.raises(InputError, match=cause) as error:
        reconstruct(raw, method=method)
    assert "\n" not in str(error.value)


def test_a_network_in_a_method_s_fields_stays_out_of_the_record(raw):
    @dataclass(frozen=True)
    class Learned(Louder):
        network: object = None

    result = reconstruct(raw, method=Learned(3, torch.nn.Identity()))
    assert json.loads(result.record_text())["settings"]["parameters"] == {"gain": 3}


def test_a_sweep_tells_functions_apart_and_outlives_a_bad_one(raw):
    methods = [lambda a: a.zero_filled, lambda a: a.zero_filled / 2, lambda a: 1 / 0, "zero-filled"]
    found = sweep(raw, method=methods, acceleration=2, lesions=True)
    same, half, broken, plain = found.rows
    assert [row["title"] for row in (same, half)] == ["<lambda>", "<lambda> 2"]
    assert same["psnr"] == plain["psnr"] > half["psnr"]
    assert half["lesion_contrast"] == pytest.approx(plain["lesion_contrast"] / 2)
    assert "ZeroDivisionError" in broken["message"] and "ZeroDivisionError" in found.warnings[-1]
    assert len(found.answers) == 3
    with pytest.raises(InputError, match="two methods have the title 'Batched'"):
        sweep(raw, method=[Batched(), Batched()])


def test_a_folder_keeps_no_row_of_a_function_that_may_have_changed(raw, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_scndb.display.sweep_report._png", lambda _: b"")
    scores = []
    for gain in (1, 2):
        method = lambda a: gain * a.zero_filled  # noqa: B023, E731
        (row,) = sweep(raw, method=method, acceleration=2, output=tmp_path).rows
        (listed,) = table(tmp_path / "sweep.csv")
        assert float(listed["psnr"]) == pytest.approx(row["psnr"], abs=0.01)
        scores.append(row["psnr"])
    assert scores[0] > scores[1] + 3


def test_results_show_themselves_with_a_user_s_text_as_text(raw):
    shown = reconstruct(raw, method=lambda a: a.zero_filled)._repr_html_()
    assert "data:image/png" in shown and "&lt;lambda&gt;" in shown and "<lambda>" not in shown
    found = sweep(raw, method=scaled, gain=[1, 2], acceleration=np.array([2]), lesions=False)
    assert "scaled, gain=2" in found._repr_html_() and repr(found).startswith(found.answers[0])


def test_the_example_is_short_and_writes_its_report(tmp_path, monkeypatch, capsys):
    np.save(tmp_path / "k.npy", coil_kspace((1, 4, 48, 64)))
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "k.npy"), str(tmp_path / "report.html")])
    monkeypatch.setattr("napari_scndb.sweep", partial(sweep, placements=1))
    runpy.run_path(str(EXAMPLE))
    assert [line.split(":")[0] for line in capsys.readouterr().out.splitlines()] == [
        "low_rank",
        "SC-NDB",
    ]
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("low_rank", "SC-NDB", "LESIONS INSERTED"))
    assert len(EXAMPLE.read_text().splitlines()) < 30


def test_a_plugin_runs_from_the_commands_with_its_version(plugins, scndb, scan_file, tmp_path):
    study = ("study", "create", tmp_path, "-o", tmp_path / "s", "-c", "reference")
    assert scndb(*study, "-c", "gain:factor=1")[0] == 0
    arguments = ("reconstruct", scan_file, "-o", tmp_path / "out.h5", "--method")
    code, _, (line,) = scndb(*arguments, "broken")
    assert code == 1 and "'broken' of toy-methods 1.2 cannot be loaded" in line
    assert "gain" in scndb(*arguments, "unknown")[2][-1]
    code, printed, told = scndb(*arguments, "gain", "-p", "factor=3", "--json")
    assert (code, told, json.loads(printed)["method"]) == (0, [], "gain")
    (saved,), plain = open_volumes(tmp_path / "out.h5"), open_volumes(scan_file)[0]
    assert saved.provenance["settings"]["method_version"] == "toy-methods 1.2"
    np.testing.assert_allclose(
        saved.image, 3 * reconstruct(plain, method="zero-filled").image, 1e-6
    )


def test_a_plugin_that_cannot_be_used_costs_only_itself(plugins):
    notes = []
    assert usable_methods(notes.append) == [
        "scndb",
        "grappa",
        "sense",
        "bart",
        "zero-filled",
        "gain",
    ]
    assert len(notes) == 3
    assert all(map(str.__contains__, notes, ["no licence", "name is taken", "not float"]))
