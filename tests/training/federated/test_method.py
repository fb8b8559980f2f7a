import json
from copy import deepcopy
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from builders import coil_kspace, write_h5

from napari_scndb import InputError, Mask, load_model, open_volumes, reconstruct
from napari_scndb.methods.checkpoints import save_model
from napari_scndb.methods.packaged import PACKAGED
from napari_scndb.methods.released.architecture import UnrolledArchitecture
from napari_scndb.methods.released.unrolled import Unrolled
from napari_scndb.physics.fourier import keep_lines, to_kspace
from napari_scndb.physics.masks import calibration_lines
from scndb_training.federated import hiding, local
from scndb_training.federated.demonstration import write_demonstration
from scndb_training.federated.examples import read_examples
from scndb_training.federated.in_process import run_in_process
from scndb_training.federated.plan import ModelMismatch, Reply, Request
from scndb_training.federated.scans import SiteScans
from scndb_training.federated.server import coordinate, prepare, read_state
from scndb_training.federated.site import Site
from scndb_training.federated.state import stage_file
from scndb_training.federated.withheld import withheld_tasks


def differ(one, other):
    return any(not torch.allclose(one[name], other[name]) for name in one)


def answer_up_to(site, plan, weights, last):
    for exchange in range(last + 1):
        request = Request("run", plan, exchange, weights)
        weights = site.answer(request).weights
    return request


def test_hiding_keeps_the_centre_and_adds_no_line():
    lines, rng = Mask().lines(320), np.random.default_rng(0)
    one, two = (hiding.hide_lines(lines, 0.6, rng) for _ in range(2))
    assert one[147:173].all()
    assert not (one & ~lines).any()
    assert (one.sum() - 26) / (lines.sum() - 26) == pytest.approx(0.6, abs=0.02)
    assert (one != two).any()


@pytest.mark.parametrize("rate", [2, 3, 4])
def test_a_scanner_s_fixed_mask_gives_tasks_with_its_own_gaps(rate):
    lines = Mask("regular", rate).lines(128)
    thinned = hiding.thin_center(lines)
    assert not (thinned & ~lines).any()
    assert 12 <= calibration_lines(thinned).sum() < 20
    assert np.diff(np.flatnonzero(thinned)).max() == rate
    assert hiding.thin_center(Mask("regular", rate, center_lines=8).lines(128)) is None


@pytest.mark.parametrize("width", [9, 64, 128, 301])
@pytest.mark.parametrize(
    "mask", [Mask("regular", 3), Mask(), Mask("random"), Mask("regular", 2, partial_fourier=0.75)]
)
def test_a_mask_for_the_other_axis_has_the_same_centre_gaps_and_extent(mask, width):
    lines = mask.lines(128)
    drawn = hiding.like_lines(lines, width, np.random.default_rng(0))
    assert drawn.shape == (width,) and drawn[width // 2]
    if width >= 64:
        ours, theirs = np.flatnonzero(drawn), np.flatnonzero(lines)
        assert calibration_lines(drawn).sum() == calibration_lines(lines).sum()
        assert np.diff(ours).max() <= np.diff(theirs).max()
        assert ours[0] / width == pytest.approx(theirs[0] / 128, abs=0.15)


def test_each_stage_refines_the_measurement_and_keeps_it(make_sites, plan, weights, tmp_path):
    site = make_sites(tmp_path)[0]
    answer_up_to(site, replace(plan, stages=3, exchanges=1), weights, 2)
    own, refined = site.scans.training[0], read_examples(site.folder, 0)
    np.testing.assert_allclose(keep_lines(refined, own.lines), own.measured(), atol=1e-5)
    assert np.abs(keep_lines(refined, ~own.lines)).max() > 0.01
    networks = load_model(stage_file(site.folder, 2)).networks
    np.testing.assert_allclose(refined, local.refine(networks, own, "cpu"), atol=1e-5)


@pytest.mark.parametrize("refine", [True, False])
def test_only_refinement_sees_lines_that_were_not_measured(
    make_sites, plan, cascade, tmp_path, refine
):
    site, plan = make_sites(tmp_path)[0], replace(plan, refine=refine)
    own = site.scans.training[0]
    measured = own.measured().numpy()
    rng = np.random.default_rng(0)
    other = measured + keep_lines(rng.normal(0, 0.2, measured.shape), ~own.lines).astype("F")

    def loss(images):
        rngs = map(np.random.default_rng, range(4))
        return sum(
            site.loss(cascade.networks, cascade.networks, images, own, plan, r) for r in rngs
        )

    with torch.no_grad():
        assert (abs(loss(other) - loss(measured)) > 0.1) == refine


def test_a_refined_slice_is_turned_so_that_its_mask_hides_what_the_readout_measured(
    make_sites, plan, tmp_path, monkeypatch
):
    site, turned, unturned = make_sites(tmp_path)[0], [], []
    monkeypatch.setattr(local, "supervised_loss", lambda _, coils, *rest: turned.append(coils))
    monkeypatch.setattr(local, "task_loss", lambda _, start, task, rng: unturned.append(task.coils))
    # Square, so that no shape tells. It varies along the readout alone.
    images = np.tile(np.arange(1, 65, dtype=np.complex64)[:, None], (1, 2, 1, 64))
    rng = np.random.default_rng(0)
    for _ in range(100):
        site.loss(None, None, images, site.scans.training[0], plan, rng)
    assert 60 < len(turned) < 90
    for strips, varying, constant in ((turned, -1, -2), (unturned, -2, -1)):
        assert torch.cat(strips).diff(dim=varying).abs().min() > 0.5
        assert not torch.cat(strips).diff(dim=constant).any()


@pytest.mark.parametrize("part", ["bound", "noise"])
def test_the_bound_and_the_noise_term_are_held_near_the_start(
    make_sites, cascade, tmp_path, monkeypatch, part
):
    monkeypatch.setattr(local, "_ANCHORED_FRACTION", 1)
    own, drifted = make_sites(tmp_path)[0].scans.training[0], deepcopy(cascade.networks)
    with torch.no_grad():
        (drifted.raw.bound.output.bias if part == "bound" else drifted.raw.offsets[-1, -1]).add_(2)
    task = local.ssdu_task(own.measured(), own, 0.7, np.random.default_rng(0))
    held, free = (
        local.task_loss(drifted, start, task, np.random.default_rng(0))
        for start in (cascade.networks, drifted)
    )
    assert held > free + 0.02


def test_training_never_reads_an_unmeasured_sample_or_a_target(make_sites, scans, tmp_path):
    def seen():
        slices = make_sites(tmp_path)[0].scans
        return [own.measured() for own in slices.training + slices.withheld]

    clean = seen()
    for path in scans["large"].iterdir():
        with h5py.File(path, "r+") as file:
            file["kspace"][...] = file["kspace"][()] + 1000 * ~file["mask"][()]
            file["reconstruction_rss"] = np.full((2, 28, 64), np.nan)
    torch.testing.assert_close(seen(), clean, rtol=0, atol=1e-4)


def test_a_fully_sampled_file_is_refused(scans):
    write_h5(scans["small"] / "full.h5", kspace=coil_kspace())
    with pytest.raises(InputError, match=r"full\.h5 is fully sampled"):
        SiteScans(scans["small"])


@pytest.mark.parametrize(("n_subjects", "n_withheld"), [(1, 1), (5, 4)])
def test_whole_subjects_are_withheld_where_there_are_five(tmp_path, n_subjects, n_withheld):
    lines = Mask().lines(64)
    for name in (f"sub-{n}_{contrast}.h5" for n in range(n_subjects) for contrast in "ab"):
        write_h5(tmp_path / name, kspace=coil_kspace((2, 2, 8, 64)) * lines, mask=lines)
    scans = SiteScans(tmp_path)
    trained, withheld = (
        {own.scan.volume.name[:5] if n_subjects > 1 else (own.scan, own.index) for own in part}
        for part in (scans.training, scans.withheld)
    )
    assert (len(scans.withheld), trained & withheld) == (n_withheld, set())


def test_the_demonstration_s_sites_hold_measured_lines_alone(tmp_path):
    config = write_demonstration(tmp_path)
    files = list(tmp_path.glob("scans/*/*"))
    assert (len(config.sites), len(files)) == (3, 18)
    for path in files:
        with h5py.File(path) as file:
            assert set(file) == {"kspace", "mask"}
            assert file["mask"][()].mean() < 0.35
            assert not file["kspace"][()][..., ~file["mask"][()]].any()


def test_unequal_sites_count_equally(make_sites, plan, weights, tmp_path):
    sites, sent, means = make_sites(tmp_path), [], []

    def transport(request):
        means.append(request.weights["offsets"])
        sent.append({site.name: site.answer(request) for site in sites})
        return sent[-1]

    prepare(tmp_path, replace(plan, stages=1), ["large", "small"], lambda: weights)
    coordinate(tmp_path, transport)
    large, small = (reply.weights["offsets"] for reply in sent[1].values())
    assert (large != small).any()
    np.testing.assert_allclose(means[2], (large + small) / 2, rtol=1e-7)


def test_both_ends_of_lambda(run, make_sites, plan, tmp_path, monkeypatch):
    rising = (2.0**number for number in range(1000))
    # The first stage's end scores its own weights and then the start's, which must lose.
    monkeypatch.setattr("scndb_training.federated.site.withheld_loss", lambda *_: next(rising))
    plan = replace(plan, stages=1)
    shared = run("shared", replace(plan, local_share=(0.0,)))
    assert not differ(shared["large"], shared["small"])
    alone = replace(plan, local_share=(1.0,))
    run_in_process(tmp_path / "one", alone, make_sites(tmp_path / "one")[:1])
    by_itself = load_model(tmp_path / "one/large/model.safetensors").networks.state_dict()
    assert not differ(run("alone", alone)["large"], by_itself)
    assert differ(shared["large"], by_itself)


@pytest.mark.usefixtures("any_gain_counts")
@pytest.mark.parametrize(
    ("fractions", "kept"), [((0.0, 1.0), {"1": {"local_share": 1}}), ((0.0,), {})]
)
def test_a_harmful_mean_is_left_aside(
    make_sites, plan, cascade, weights, tmp_path, fractions, kept
):
    site = make_sites(tmp_path)[0]
    plan = replace(plan, stages=1, exchanges=1, steps=12, local_share=fractions, refine=False)
    site.answer(Request("run", plan, 0, weights))
    site.answer(Request("run", plan, 1, weights | {"offsets": weights["offsets"] + 20}))
    model = load_model(site.folder / "model.safetensors")
    assert model.card.training["kept_stages"] == kept
    assert model.card.name == ("large" if kept else "tiny")
    assert differ(model.networks.state_dict(), cascade.networks.state_dict()) == bool(kept)
    assert model.card.scores["withheld_loss"] <= model.card.scores["start_withheld_loss"]


@pytest.mark.parametrize(
    ("gains", "kept"), [((0.3, 0.35), []), ((0.3, 0.5), ["2"]), ((0.6, 0.5), ["1"])]
)
def test_the_checkpoint_is_the_best_stage_that_clearly_beats_the_start(
    make_sites, plan, weights, tmp_path, monkeypatch, gains, kept
):
    site, plan = make_sites(tmp_path)[1], replace(plan, exchanges=1)
    losses = (10 ** (-gain / 20) for gain in (0, gains[0], 0, gains[1]))
    monkeypatch.setattr("scndb_training.federated.site.withheld_loss", lambda *_: next(losses))
    sent = [weights]
    for exchange in range(3):
        sent.append(site.answer(Request("run", plan, exchange, sent[-1])).weights)
    model = load_model(site.folder / "model.safetensors")
    assert list(model.card.training["kept_stages"]) == kept
    wanted = sent[int(kept[0]) if kept else 0]
    np.testing.assert_array_equal(model.networks.raw.offsets.detach(), wanted["offsets"])
    monkeypatch.undo()
    last = site.last_model(Request("run", plan, 3, sent[2])).networks
    np.testing.assert_array_equal(last.raw.offsets.detach(), sent[2]["offsets"])


@pytest.mark.parametrize(("lead", "fraction"), [(0.2, 0), (0.3, 1)])
def test_a_small_site_keeps_its_own_weights_only_if_they_clearly_lead(
    make_sites, plan, weights, tmp_path, monkeypatch, lead, fraction
):
    site = make_sites(tmp_path)[1]
    plan = replace(plan, stages=1, exchanges=1, local_share=(0.0, 1.0))
    losses = (10 ** (-gain / 20) for gain in (0, 1, 1 + lead, 0))
    monkeypatch.setattr("scndb_training.federated.site.withheld_loss", lambda *_: next(losses))
    for exchange in range(2):
        site.answer(Request("run", plan, exchange, weights))
    card = load_model(site.folder / "model.safetensors").card
    assert card.training["kept_stages"] == {"1": {"local_share": fraction}}


def test_weights_are_judged_on_measured_samples_that_they_are_not_given(
    make_sites, cascade, tmp_path
):
    (own,) = make_sites(tmp_path)[1].scans.withheld
    measured = to_kspace(own.measured().numpy())[0, 0]
    tasks = withheld_tasks(cascade.networks, [own], 0.75, "cpu")
    assert [task.coils.shape[-1] for task in tasks] == [64, 28] * 3
    for task in tasks:
        truth = to_kspace(task.coils.numpy())[0, 0]
        judged = np.broadcast_to(task.judged, truth.shape)
        assert judged.any() and not judged[:, task.given].any()
        ours = measured if truth.shape == measured.shape else measured.T
        np.testing.assert_allclose(truth[judged], ours[judged], atol=1e-4)


def test_a_site_starts_only_from_its_own_checkpoint(make_sites, plan, weights, tmp_path):
    other = weights | {"offsets": weights["offsets"] + 0.01}
    with pytest.raises(ModelMismatch, match="starts from other weights"):
        make_sites(tmp_path)[0].answer(Request("run", plan, 0, other))


def test_a_run_keeps_its_start_when_the_packaged_weights_change(
    make_sites, plan, weights, cascade_path, tiny_path, tmp_path, monkeypatch
):
    site = replace(make_sites(tmp_path)[1], init=None)
    for exchange, packaged in enumerate([cascade_path, tiny_path]):
        monkeypatch.setitem(PACKAGED, "default", packaged)
        weights = site.answer(Request("run", replace(plan, exchanges=1), exchange, weights)).weights
    other = load_model(cascade_path)
    other.networks.raw.offsets.data += 1
    save_model(other.networks, other.card, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="a run from other weights"):
        replace(site, init=tmp_path / "other.safetensors").answer(Request("run", plan, 2, weights))


@pytest.mark.parametrize("failing", [3, 4])
def test_a_failed_exchange_resumes_to_the_same_weights(run, plan, monkeypatch, tmp_path, failing):
    whole, answer = run("whole", plan), Site.answer

    def unreliable(site, request):
        if (site.name, request.exchange) == ("small", failing):
            copy = tmp_path / "parts/large/.scndb-training-data"
            assert failing == 4 or copy.stat().st_mode & 0o077 == 0
            raise KeyboardInterrupt
        return answer(site, request)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Site, "answer", unreliable)
        run("parts", plan)
    assert read_state(tmp_path / "parts/server").request.exchange == failing
    assert not list(tmp_path.glob("parts/*/.scndb-training-data"))
    torch.testing.assert_close(run("parts", plan), whole, rtol=0, atol=0)


@pytest.mark.parametrize("stage", [0, 1])
def test_a_checkpoint_of_the_user_s_is_never_replaced(
    make_sites, plan, weights, cascade, tmp_path, stage
):
    site, theirs = make_sites(tmp_path)[1], deepcopy(cascade.networks)
    theirs.raw.offsets.data += 1
    save_model(theirs, cascade.card, stage_file(site.folder, stage))
    with pytest.raises(InputError, match="holds a model already"):
        site.answer(Request("run", plan, 0, weights))


def test_a_folder_never_mixes_two_runs(run, make_sites, plan, tmp_path):
    run("first", plan := replace(plan, stages=1, exchanges=1))
    with pytest.raises(InputError, match="other steps"):
        run("first", replace(plan, steps=3))
    with pytest.raises(InputError, match="holds another run"):
        run_in_process(tmp_path / "new-server", plan, make_sites(tmp_path / "first"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda weights: {"offsets": weights["offsets"]}, "not match"),
        (lambda weights: {k: v * np.nan for k, v in weights.items()}, "NaN"),
        (None, "did not answer"),
    ],
)
def test_a_site_that_does_not_fit_is_named(plan, weights, tmp_path, spoil, cause):
    replies = {"good": Reply(weights, {})}
    if spoil:
        replies["odd"] = Reply(spoil(weights), {})
    prepare(tmp_path, plan, ["good", "odd"], lambda: weights)
    with pytest.raises(InputError, match=f"site odd .*{cause}"):
        coordinate(tmp_path, lambda request: replies)
    assert read_state(tmp_path).request.exchange == 0


def test_a_site_ends_with_an_ordinary_checkpoint(run, plan, cascade, scans, volume, tmp_path):
    run("run", replace(plan, stages=1, exchanges=1, steps=24, learning_rate=0.009))
    model = load_model(tmp_path / "run/large/model.safetensors")
    assert differ(model.networks.raw.state_dict(), cascade.networks.raw.state_dict())
    result = reconstruct(open_volumes(scans["large"] / "0.h5")[0], model=model, steps=3)
    assert (result.method, result.error_bound.shape) == ("SC-NDB", (2, 28, 64))
    ours, theirs = (reconstruct(volume, model=each).image for each in (model, cascade))
    np.testing.assert_array_equal(ours, theirs)


def test_a_model_of_the_earlier_kind_takes_raw_data_only(
    site_model_path, scndb, scan_file, tmp_path
):
    model = ["--model", site_model_path]
    full = write_h5(tmp_path / "full.h5", kspace=coil_kspace((1, 4, 47, 63)))
    code, text, _ = scndb("reconstruct", full, "-o", tmp_path / "a.h5", "--json", *model)
    assert (code, json.loads(text)["method"]) == (0, "Federated")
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
