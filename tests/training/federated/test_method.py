import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from builders import coil_kspace, write_h5

from napari_scndb import InputError, Mask, load_model, open_volumes
from napari_scndb.methods.scndb.config import UnrolledArchitecture
from napari_scndb.methods.unrolled import Unrolled
from napari_scndb.physics.fourier import keep_lines
from scndb_training.federated import local
from scndb_training.federated.demonstration import write_demonstration
from scndb_training.federated.examples import read_examples
from scndb_training.federated.in_process import run_in_process
from scndb_training.federated.plan import Reply, Request
from scndb_training.federated.scans import SiteScans, scaled
from scndb_training.federated.server import coordinate, prepare, read_state
from scndb_training.federated.site import Site, initial_weights, stage_file


def differ(one, other):
    return any(not torch.allclose(one[name], other[name]) for name in one)


def answer_up_to(site, plan, last):
    weights = initial_weights(plan)
    for exchange in range(last + 1):
        request = Request("run", plan, exchange, weights)
        weights = site.answer(request).weights
    return request


def test_hiding_keeps_the_centre_and_adds_no_line():
    lines, rng = Mask().lines(320), np.random.default_rng(0)
    one, two = (local.hide_lines(lines, 0.6, rng) for _ in range(2))
    assert one[147:173].all()
    assert not (one & ~lines).any()
    assert (one.sum() - 26) / (lines.sum() - 26) == pytest.approx(0.6, abs=0.02)
    assert (one != two).any()


def test_each_stage_refines_the_measurement_itself_and_keeps_it(make_sites, plan, tmp_path):
    site = make_sites(tmp_path)[0]
    answer_up_to(site, replace(plan, stages=3, exchanges=1), 2)
    scan = site.scans.training[0]
    refined = read_examples(site.folder, 0)[0]
    np.testing.assert_allclose(keep_lines(refined, scan.lines), scaled(scan[0]), atol=1e-5)
    assert np.abs(keep_lines(refined, ~scan.lines)).max() > 0.01
    network = load_model(stage_file(site.folder, 2)).networks
    np.testing.assert_allclose(refined, local.refine(network, scan, 0, "cpu"), atol=1e-5)


def test_refined_data_outside_the_acquired_lines_change_the_loss(make_sites, plan, tmp_path):
    site = make_sites(tmp_path)[0]
    request = answer_up_to(site, plan, 3)
    before = site.answer(request).losses["training"]
    assert site.answer(request).losses["training"] == before
    for number, scan in enumerate(site.scans.training):
        path = site.folder / f"training-data/{number}.npy"
        np.save(path, np.load(path) + keep_lines(np.load(path), ~scan.lines))
    assert site.answer(request).losses["training"] > 1.1 * before


def test_training_never_reads_an_unmeasured_sample_or_a_target(run, plan, scans):
    clean = run("clean", plan)
    for path in (file for folder in scans.values() for file in folder.iterdir()):
        with h5py.File(path, "r+") as file:
            file["kspace"][...] = file["kspace"][()] + 1000 * ~file["mask"][()]
            file["reconstruction_rss"] = np.full((2, 28, 64), np.nan)
    torch.testing.assert_close(run("spoilt", plan), clean, rtol=0, atol=2e-4)


def test_a_fully_sampled_file_is_refused(scans):
    write_h5(scans["small"] / "full.h5", kspace=coil_kspace())
    with pytest.raises(InputError, match=r"full\.h5 is fully sampled"):
        SiteScans(scans["small"], "random")


def test_the_demonstration_s_sites_hold_measured_lines_alone(tmp_path):
    config = write_demonstration(tmp_path)
    files = list(tmp_path.glob("scans/*/*"))
    assert (len(config.sites), len(files)) == (3, 18)
    for path in files:
        with h5py.File(path) as file:
            assert set(file) == {"kspace", "mask"}
            assert file["mask"][()].mean() < 0.35
            assert not file["kspace"][()][..., ~file["mask"][()]].any()


def test_unequal_sites_count_equally(make_sites, plan, tmp_path):
    sites, sent, means = make_sites(tmp_path), [], []

    def transport(request):
        means.append(request.weights["step_sizes"])
        sent.append({site.name: site.answer(request) for site in sites})
        return sent[-1]

    prepare(tmp_path, plan, ["large", "small"], initial_weights(plan))
    coordinate(tmp_path, transport)
    large, small = (reply.weights["step_sizes"] for reply in sent[1].values())
    assert (large != small).any()
    np.testing.assert_allclose(means[2], (large + small) / 2, rtol=1e-7)


def test_both_ends_of_lambda(run, make_sites, plan, tmp_path):
    shared, mixed = run("shared", replace(plan, local_share=0.0)), run("mixed", plan)
    assert not differ(shared["large"], shared["small"])
    assert differ(mixed["large"], mixed["small"])
    alone = replace(plan, local_share=1.0)
    run_in_process(tmp_path / "one", alone, make_sites(tmp_path / "one")[:1])
    by_itself = load_model(tmp_path / "one/large/model.safetensors").networks.state_dict()
    assert not differ(run("alone", alone)["large"], by_itself)
    assert differ(mixed["large"], by_itself)


@pytest.mark.parametrize("failing", [0, 1, 3, 4])
def test_a_failed_exchange_resumes_to_the_same_weights(run, plan, monkeypatch, tmp_path, failing):
    whole, answer = run("whole", plan), Site.answer

    def unreliable(site, request):
        if (site.name, request.exchange) == ("small", failing):
            copy = tmp_path / "parts/large/training-data"
            assert failing == 4 or copy.stat().st_mode & 0o077 == 0
            raise KeyboardInterrupt
        return answer(site, request)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Site, "answer", unreliable)
        run("parts", plan)
    assert read_state(tmp_path / "parts/server").request.exchange == failing
    assert not list(tmp_path.glob("parts/*/training-data"))
    torch.testing.assert_close(run("parts", plan), whole, rtol=0, atol=0)


def test_a_folder_never_mixes_two_runs(run, make_sites, plan, tmp_path):
    run("first", plan)
    with pytest.raises(InputError, match="other steps"):
        run("first", replace(plan, steps=3))
    with pytest.raises(InputError, match="holds another run"):
        run_in_process(tmp_path / "new-server", plan, make_sites(tmp_path / "first"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda plan: initial_weights(replace(plan, network=UnrolledArchitecture())), "not match"),
        (lambda plan: {k: v * np.nan for k, v in initial_weights(plan).items()}, "NaN"),
        (None, "did not answer"),
    ],
)
def test_a_site_that_does_not_fit_is_named_and_nothing_is_averaged(plan, tmp_path, spoil, cause):
    replies = {"good": Reply(initial_weights(plan), {})}
    if spoil:
        replies["odd"] = Reply(spoil(plan), {})
    prepare(tmp_path, plan, ["good", "odd"], initial_weights(plan))
    with pytest.raises(InputError, match=f"site odd .*{cause}"):
        coordinate(tmp_path, lambda request: replies)
    assert read_state(tmp_path).request.exchange == 0


@pytest.mark.parametrize("kind", ["equispaced", "equispaced_fraction", "variable_density"])
@pytest.mark.parametrize("rate", [2, 4, 8])
def test_a_site_finds_its_own_acceleration(tmp_path, kind, rate):
    lines = Mask(kind, rate).lines(256)
    write_h5(tmp_path / "a.h5", kspace=coil_kspace((1, 1, 8, 256)) * lines, mask=lines)
    assert SiteScans(tmp_path, kind).mask.acceleration == rate


def test_a_site_s_model_reconstructs_raw_data_only(run, plan, scndb, scans, scan_file, tmp_path):
    run("run", plan)
    model = ["--model", tmp_path / "run/large/model.safetensors"]
    full = write_h5(tmp_path / "full.h5", kspace=coil_kspace((1, 4, 47, 63)))
    code, text, _ = scndb("reconstruct", full, "-o", tmp_path / "a.h5", "--json", *model)
    scores = json.loads(text)["metrics"]
    assert (code, json.loads(text)["method"]) == (0, "Federated")
    assert scores["reconstruction"]["psnr"] > scores["zero_filled"]["psnr"]
    assert scndb("reconstruct", scans["small"] / "0.h5", "-o", tmp_path / "b.h5", *model)[0] == 0
    assert open_volumes(tmp_path / "b.h5")[0].shape == (2, 28, 64)
    for path, options, cause in [
        (scan_file, [], "holds only magnitude images"),
        (full, ["--steps", 2], "one step"),
    ]:
        code, _, (line,) = scndb("reconstruct", path, "-o", tmp_path / "c.h5", *model, *options)
        assert (code, cause in line) == (1, True)


def test_no_tensor_stays_behind_on_the_cpu():
    coils = torch.ones(2, 3, 9, 20, dtype=torch.complex64, device="meta")
    mask = torch.ones(2, 20, dtype=torch.bool, device="meta")
    assert Unrolled(UnrolledArchitecture(2, 4)).to("meta")(coils, mask).shape == coils.shape
