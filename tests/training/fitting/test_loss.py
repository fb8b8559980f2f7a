from dataclasses import replace

import pytest
import torch
from builders import TINY, TINY_CASCADE, phantom

from napari_scndb import InputError, Volume
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.methods.checkpoints import new_networks
from napari_scndb.methods.released.guided_bridge import GuidedBridge
from napari_scndb.physics.fourier import keep_samples
from scndb_training.data.batches import Batches
from scndb_training.data.slices import VolumeSlice
from scndb_training.fitting.card import make_card
from scndb_training.fitting.cascade_loss import cascade_loss
from scndb_training.fitting.nested_loss import nested_loss, nested_weight
from scndb_training.fitting.optimizer import make_optimizer
from scndb_training.recipes.presets import load_recipe, preset_names
from scndb_training.recipes.recipe import BridgeRecipe

SLICES = [VolumeSlice(Volume.from_array(phantom(shape)), 0) for shape in [(1, 70, 96), (1, 20, 37)]]


def small(preset, **changes):
    recipe = load_recipe(preset)
    architecture = recipe.architecture
    if isinstance(architecture, type(TINY_CASCADE)):
        architecture = TINY_CASCADE
    elif isinstance(architecture, type(TINY)):
        architecture = replace(architecture, n_stages=1, widths=(4, 4))
    else:
        architecture = replace(architecture, widths=(4, 4), return_widths=(4,), depths=(1,))
    return replace(recipe, architecture=architecture, batch_pixels=6000, **changes)


def stirred(architecture):
    """New networks return their end image, which would make the round trip exact."""
    networks = new_networks(architecture)
    for name, weight in networks.named_parameters():
        if ".output." in name:
            torch.nn.init.normal_(weight, std=0.2)
    return networks


def test_batches_depend_on_their_number_alone():
    one, two = Batches(SLICES, small("default")), Batches(SLICES, small("default"))
    for index in reversed(range(40)):
        batch = one[index]
        assert batch["target"].shape == batch["zero_filled"].shape
        assert batch["coil_images"].dtype == torch.complex64
        assert 0.1 < batch["target"].max() < 30
    assert torch.equal(batch["zero_filled"], two[0]["zero_filled"])
    assert {one[index]["guide"] for index in range(7)} == {"none", "mask", "raw"}


@pytest.mark.parametrize("preset", ["bridge", "paper"])
def test_nested_terms_reach_both_networks_through_the_estimates(preset):
    recipe = small(preset, nested_share=1.0)
    torch.manual_seed(0)
    networks, calls = stirred(recipe.architecture), []
    for cascade in (networks.theta1, networks.theta2):
        cascade.register_forward_hook(lambda module, inputs, output: calls.append(output))
    terms = nested_loss(networks, Batches(SLICES, recipe)[1], recipe, progress=1.0)
    total = terms["restore"] + terms["degrade"] + recipe.nested_weight * terms["nested"]
    assert terms["loss"].item() == pytest.approx(total.item())
    x_bar, y_bar, _, _ = calls
    assert all(g.abs().sum() > 0 for g in torch.autograd.grad(terms["nested"], [x_bar, y_bar]))


def test_algorithm_1_gives_each_network_its_own_states():
    recipe = small("shipped-paper")
    networks, batch, calls = stirred(recipe.architecture), Batches(SLICES, recipe)[1], []
    for network in (networks.theta1, networks.theta2):
        network.register_forward_hook(lambda *call: calls.append(call))
    nested_loss(networks, batch, recipe, progress=0.0)
    x0, y0, x_bar, y_bar = batch["target"], batch["zero_filled"], calls[0][2], calls[1][2]
    wanted = [(x0, y0, 1), (y0, x0, 1), (y0, x_bar, 1.2), (x0, y_bar, 1.2)]
    assert [call[0] is networks.theta1 for call in calls] == [True, False, False, True]
    noises = []
    for (_, (state, m, seen_end), _), (start, end, k) in zip(calls, wanted, strict=True):
        m = m[:, None, None, None]
        assert torch.equal(seen_end, end)
        noises.append((state - (1 - m) * start - m * end, k * (2 * m * (1 - m)).sqrt()))
    # One ε serves all four states.
    for noise, size in noises[1:]:
        torch.testing.assert_close(noise * noises[0][1], noises[0][0] * size, atol=1e-4, rtol=0)
    assert noises[0][0].std() > 0.2


def test_lambda_is_one_in_the_paper_and_raised_late_in_the_bridge_preset():
    assert [nested_weight(load_recipe("paper"), progress) for progress in (0, 1)] == [1, 1]
    assert [nested_weight(load_recipe("bridge"), progress) for progress in (0, 0.5, 1)] == [
        0,
        0,
        0.1,
    ]


@pytest.mark.parametrize("name", ["muon", "adamw"])
def test_training_lowers_the_loss(name):
    recipe = BridgeRecipe(
        architecture=TINY, optimizer=name, batch_pixels=3000, nested_share=0.0, learning_rate=5e-3
    )
    torch.manual_seed(0)
    networks, batch, losses = GuidedBridge(TINY), Batches(SLICES, recipe)[1], []
    optimizer = make_optimizer(networks, recipe.learning_rate, muon=name == "muon")
    for _ in range(40):
        optimizer.zero_grad()
        losses.append(nested_loss(networks, batch, recipe, 0)["loss"])
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.85 * losses[0]


@pytest.mark.parametrize("preset", [name for name in preset_names() if name != "denoiser"])
def test_every_packaged_recipe_for_masks_takes_a_step(preset):
    recipe = small(preset)
    batch = Batches(SLICES, recipe)[0]
    networks = new_networks(recipe.architecture)
    if recipe.architecture is TINY_CASCADE:
        trained = networks.raw if batch["guide"] == "raw" else networks.image
        cascade_loss(networks, batch, recipe)["loss"].backward()
    else:
        trained = networks.theta1
        nested_loss(networks, batch, recipe, 1.0)["loss"].backward()
    output = next(weight for name, weight in trained.named_parameters() if ".output." in name)
    assert 0 < output.grad.norm() < torch.inf


@pytest.mark.parametrize("guide", ["none", "mask", "raw"])
def test_training_on_its_own_steps_lowers_the_error_and_fits_the_bound(guide):
    recipe = replace(small("default", guides=(guide,), walk_steps=(2,)), batch_pixels=2000)
    torch.manual_seed(0)
    networks, batch, terms = CascadeNetworks(TINY_CASCADE), Batches(SLICES[:1], recipe)[1], []
    optimizer = make_optimizer(networks, 1e-2)
    for _ in range(15):
        optimizer.zero_grad()
        terms.append(cascade_loss(networks, batch, recipe))
        terms[-1]["loss"].backward()
        optimizer.step()
    assert terms[-1]["restore"] < terms[0]["restore"] - 0.05
    assert terms[-1]["bound"] < terms[0]["bound"]


def test_the_baselines_have_one_budget():
    names = [name for name in preset_names() if name.startswith("baselines/")]
    recipes = [load_recipe(name) for name in names]
    with torch.device("meta"):
        networks = [GuidedBridge(recipe.architecture).theta1 for recipe in recipes]
    sizes = [sum(weight.numel() for weight in network.parameters()) for network in networks]
    assert len(names) == 6
    assert max(sizes) < 1.005 * min(sizes)
    assert {recipe.cpu_minutes for recipe in recipes} == {15}


def test_raw_batches_mix_lines_and_planes_and_both_reach_every_stage():
    recipe = small("shipped-raw", walk_steps=(2,))
    batches = [Batches(SLICES, recipe)[index] for index in range(24)]
    planes = [batch for batch in batches if batch["mask"].ndim == 2]
    assert 4 < len(planes) < 20
    for batch in planes:
        kept = keep_samples(batch["target_coils"], batch["mask"])
        torch.testing.assert_close(kept, batch["coil_images"], rtol=0, atol=1e-4)
    networks = stirred(recipe.architecture)
    cascade_loss(networks, planes[0], recipe)["loss"].backward()
    assert all(0 < head.weight.grad.norm() < torch.inf for head in networks.raw.heads)


def test_a_card_names_2d_masks_only_where_they_were_trained():
    assert "poisson" in make_card("", small("shipped-raw"), {}, None).masks
    for recipe in (small("shipped-raw", plane_share=0), small("shipped-image")):
        assert "poisson" not in make_card("", recipe, {}, None).masks
    with pytest.raises(InputError, match="under plane_masks"):
        small("default", masks=("poisson",))


@pytest.mark.parametrize("setting", ["invented_weight", "lost_weight"])
def test_the_structures_loss_adds_to_the_rest_by_its_weight(setting):
    plain = small("default", guides=("mask",), walk_steps=(1,))
    networks, batch = stirred(plain.architecture), Batches(SLICES, plain)[0]
    without = cascade_loss(networks, batch, plain)
    terms = cascade_loss(networks, batch, replace(plain, **{setting: 0.5}))
    assert "structures" not in without
    torch.testing.assert_close(terms["loss"], without["loss"] + 0.5 * terms["structures"])
    terms["structures"].backward()
    assert networks.image.stages[0].output.weight.grad.abs().max() > 0
    with pytest.raises(InputError, match=setting):
        replace(plain, **{setting: -1.0})
