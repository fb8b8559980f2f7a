from itertools import pairwise

import numpy as np
import pytest
import torch
from builders import TINY

from napari_scndb import Mask, load_model
from napari_scndb.data.options import GUIDES
from napari_scndb.data.scan import Acquisition
from napari_scndb.methods.released.guided_bridge import GuidedBridge
from napari_scndb.methods.released.guides import Evidence
from napari_scndb.methods.scndb.attention import describe_lags
from napari_scndb.methods.scndb.baselines import PROCESSES
from napari_scndb.methods.scndb.bridge import bridge_state, reverse_step
from napari_scndb.methods.scndb.nested import outer_estimate, return_estimate
from napari_scndb.methods.scndb.unet import SubPixelConv
from napari_scndb.physics.fourier import keep_lines


def test_the_bridge_is_pinned_at_both_ends():
    start, end, noise = torch.randn(3, 2, 1, 4, 4)
    state = bridge_state(start, end, torch.tensor([0.0, 1.0]), noise)
    assert torch.equal(state, torch.stack([start[0], end[1]]))


@pytest.mark.parametrize(("now", "later"), [(1.0, 0.5), (0.75, 0.25), (0.5, 0.45)])
def test_a_reverse_step_keeps_the_forward_distribution(now, later):
    torch.manual_seed(0)
    first, second = torch.randn(2, 1, 1, 500, 500)
    start, end = torch.full_like(first, 2), torch.full_like(first, -1)
    state = reverse_step(
        bridge_state(start, end, torch.tensor([now]), first), start, now, later, second
    )
    assert state.mean().item() == pytest.approx(2 - 3 * later, abs=0.01)
    assert state.var().item() == pytest.approx(2 * later * (1 - later), abs=0.01)


def test_sampling_starts_at_the_end_image_and_walks_down():
    end, seen = torch.ones(1, 1, 2, 2), []

    def predict(state, m):
        seen.append((m.item(), state.mean().item()))
        return 0 * state

    sample = PROCESSES["bridge"].sample
    assert [t for t, _, _ in sample(predict, end, 4, 20, lambda: 0 * end)] == [20, 15, 10, 5]
    assert seen == [(1, 1), (0.75, 0.75), (0.5, 0.5), (0.25, 0.25)]


def test_the_paper_models_steps_have_the_mean_and_variance_of_eq_3(paper_path):
    """With δ = 2(m − m²), BBDM's posterior, which Eq. 3 prints, has these coefficients."""
    image = np.random.default_rng(0).uniform(0.5, 1, (96, 96)).astype(np.float32)
    given = Acquisition(image / Acquisition(image).scale)
    rngs = [np.random.default_rng(1)]
    steps = list(
        load_model(paper_path).restore([given], steps=20, sample=0, rngs=rngs, device="cpu")
    )
    assert [step.t for step in steps] == list(range(20, 0, -1))
    np.testing.assert_allclose(steps[0].state[0], given.zero_filled, rtol=1e-6)
    for now, then in pairwise(steps[1:]):
        m, before = now.t / 20, then.t / 20
        delta, earlier = 2 * (m - m * m), 2 * (before - before**2)
        gained = delta - earlier * (1 - m) ** 2 / (1 - before) ** 2
        of_state = earlier / delta * (1 - m) / (1 - before) + gained / delta * (1 - before)
        of_end = before - m * (1 - m) / (1 - before) * earlier / delta
        of_eps = (1 - before) * gained / delta
        mean = (
            of_state * now.state + of_end * given.zero_filled - of_eps * (now.state - now.estimate)
        )
        noise = then.state - mean
        assert noise.mean() == pytest.approx(0, abs=0.015)
        assert noise.var() == pytest.approx(gained * earlier / delta, rel=0.06)


def test_eq_7_to_9_on_states_worked_out_by_hand():
    x0, y0, eps = (torch.full((1, 1, 1, 1), value) for value in (1.0, 3.0, 0.5))
    m1, m2, seen = torch.tensor([0.5]), torch.tensor([0.2]), []

    def network(state, m, end):
        seen.append([state.item(), m.item(), end.item()])
        return state - 0.25

    # σ is 0.5 at m = 0.5 and 0.32 at m = 0.2; their roots are 0.70711 and 0.56569.
    x_bar = outer_estimate(network, x0, y0, m1, eps)
    y_back = return_estimate(network, y0, x_bar, m2, eps, k=1.2)
    outer = 0.5 * 1 + 0.5 * 3 + 0.70711 * 0.5
    nested = 0.8 * 3 + 0.2 * 2.10355 + 1.2 * 0.56569 * 0.5
    np.testing.assert_allclose(seen, [[outer, 0.5, 3], [nested, 0.2, 2.10355]], rtol=1e-5)
    assert (x_bar.item(), y_back.item()) == pytest.approx((2.10355, 2.91012), rel=1e-5)


@pytest.mark.parametrize("name", ["theta1", "theta2"])
def test_each_network_sees_its_state_and_its_end(paper_path, name):
    network = getattr(load_model(paper_path).networks, name)
    state, end, other = torch.rand(3, 1, 1, 13, 18)
    m = torch.tensor([0.5])
    change = network(state, m, end) - end
    assert change.shape == state.shape
    assert not torch.allclose(network(other, m, end) - end, change, atol=1e-7)
    assert not torch.allclose(network(state, m, other) - other, change, atol=1e-7)


def test_an_images_echoes_lie_at_its_ghosts():
    image = np.pad(np.random.default_rng(0).uniform(size=(64, 24)), [(0, 0), (52, 52)])
    aliased = np.abs(keep_lines(image, Mask("regular", 4, center_lines=8).lines(128)))
    echoes = describe_lags(torch.tensor(aliased[None, None]))[0, :, 0]
    assert 8 + int(echoes[8:-8].argmax()) in (32, 64, 96)


@pytest.mark.parametrize("guide", GUIDES)
def test_no_tensor_stays_behind_on_the_cpu(guide):
    """The meta device refuses to mix with the CPU, as a GPU does."""
    networks = GuidedBridge(TINY).to("meta")
    image, m = torch.ones(2, 1, 9, 20, device="meta"), torch.ones(2, device="meta")
    mask = torch.ones(2, 20, dtype=torch.bool, device="meta")
    evidence = Evidence(guide, mask, image.to(torch.complex64))
    for network in (networks.restore, networks.degrade):
        assert network(image, m, image, evidence).is_meta


@pytest.mark.parametrize("name", PROCESSES)
def test_each_sampler_retraces_its_forward_process(name):
    torch.manual_seed(0)
    process = PROCESSES[name]
    start, end = torch.full((1, 1, 300, 300), 0.8), torch.full((1, 1, 300, 300), 0.2)

    def perfect(state, m):
        mean = process.state(start, end, m, 0 * start)
        deviation = process.state(start, end, m, 1 + 0 * start) - mean
        assert state.mean().item() == pytest.approx(mean.mean().item(), abs=0.015)
        assert state.std().item() == pytest.approx(deviation.mean().item(), abs=0.015)
        return process.target(start, state, m, (state - mean) / deviation)

    *_, (_, _, last) = process.sample(perfect, end, 10, 200, lambda: torch.randn_like(end))
    torch.testing.assert_close(last, start, rtol=0, atol=1e-4)


@pytest.mark.parametrize("bias", [False, True])
def test_a_sub_pixel_convolution_is_a_convolution_and_a_shuffle(bias):
    layer, features = SubPixelConv(5, 3, bias), torch.randn(2, 5, 4, 7)
    ours = layer(features)
    plain = torch.pixel_shuffle(torch.conv2d(features, layer.weight, layer.bias), 2)
    torch.testing.assert_close(ours, plain)
    slopes = (torch.autograd.grad(x.square().sum(), [*layer.parameters()]) for x in (ours, plain))
    torch.testing.assert_close(*slopes)
