import pytest
import torch
from builders import TINY

from napari_scndb.data.options import GUIDES
from napari_scndb.methods.released.architecture import PRESETS
from napari_scndb.methods.released.guided_bridge import GuidedBridge
from napari_scndb.methods.released.guides import Evidence
from napari_scndb.methods.scndb.baselines import PROCESSES
from napari_scndb.methods.scndb.bridge import bridge_state, reverse_step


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


@pytest.mark.parametrize(("preset", "sees_end"), [("paper", False), ("bridge", True)])
def test_only_the_bridge_preset_is_conditioned(preset, sees_end):
    networks = GuidedBridge(PRESETS[preset])
    # Untrained output layers are zero, and would hide whatever reaches them.
    for name, weight in networks.named_parameters():
        if ".output." in name:
            torch.nn.init.normal_(weight, std=0.02)
    state, end, other_end = torch.rand(3, 1, 1, 13, 18)
    m = torch.tensor([0.5])
    one, two = (networks.restore(state, m, y, Evidence()) for y in (end, other_end))
    assert one.shape == state.shape
    assert not torch.allclose(one, state, atol=1e-4)
    assert torch.equal(one, two) != sees_end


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
