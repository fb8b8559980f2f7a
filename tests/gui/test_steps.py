import threading

import numpy as np
import pytest
import torch
from builders import phantom

from napari_scndb.data.metrics import body_of, body_threshold
from napari_scndb.methods.scndb.model import BridgeModel


def on_screen(panel, role):
    return panel.panes.layers[role].data[panel.panes.index].copy()


@pytest.fixture
def bridge(empty_panel, paper_path, scan_file, wait_idle):
    """The Steps tab, on three steps of the paper's kind of model."""
    empty_panel.run_tab.method_form.use_file(paper_path)
    empty_panel.run_tab.method_form.steps.value = 3
    empty_panel.show_tab(empty_panel.steps)
    empty_panel.open(scan_file)
    wait_idle()
    return empty_panel


def test_the_panes_follow_a_slice_while_it_is_sampled_once(bridge, monkeypatch, qtbot, wait_idle):
    made, permits, restore = [], threading.Semaphore(0), BridgeModel.restore

    def step_by_step(*arguments, **options):
        for step in restore(*arguments, **options):
            assert permits.acquire(timeout=30)
            made.append(step)
            yield step

    monkeypatch.setattr(BridgeModel, "restore", step_by_step)
    bridge.panes.go_to(0)
    subbands = []
    for number in (1, 2, 3):
        assert not bridge.result.finished[0]
        assert np.isnan(on_screen(bridge, "round_trip")).all()
        permits.release()
        text = f"Step {number} of 3"
        qtbot.waitUntil(lambda text=text: bridge.steps.controls.count.text() == text)
        np.testing.assert_array_equal(on_screen(bridge, "state"), made[-1].state[0])
        np.testing.assert_array_equal(on_screen(bridge, "estimate"), made[-1].estimate[0])
        assert len(bridge.steps.curve.getData()[1]) == number
        subbands.append(on_screen(bridge, "state_subbands"))
    permits.release(3)
    wait_idle()
    assert len(made) == 3
    assert np.abs(np.diff(subbands, axis=0)).mean(axis=(1, 2)).min() > 0.05
    returned = bridge.workspace.run.round_trip(0, bridge.result.image[0])
    np.testing.assert_array_equal(on_screen(bridge, "round_trip"), returned)
    assert [bridge.panes.places()[1, place] for place in (0, 1)] == ["zero_filled", "round_trip"]


def test_slices_that_are_sampled_at_once_keep_their_own_steps(
    bridge, monkeypatch, click, qtbot, wait_idle, request
):
    both, restore, usual = threading.Barrier(2), BridgeModel.restore, torch.get_num_threads()

    def in_turns(*arguments, **options):
        for step in restore(*arguments, **options):
            both.wait(30)
            yield step

    request.addfinalizer(lambda: torch.set_num_threads(usual))
    torch.set_num_threads(2)
    monkeypatch.setattr(BridgeModel, "restore", in_turns)
    click(bridge.all_button)
    wait_idle()
    assert bridge.result.finished.all()
    for index in (0, 2):
        steps = bridge.playback.trace(index).steps
        assert [step.t for step in steps] == [20, 13, 7]
        np.testing.assert_array_equal(steps[-1].estimate, bridge.result.image[index])


def test_playback_gives_each_step_with_its_score(
    bridge, click, qtbot, wait_idle, save_as, tmp_path
):
    click(bridge.all_button)
    wait_idle()
    bridge.panes.go_to(0)  # finished out of sight
    wait_idle()
    np.testing.assert_array_equal(on_screen(bridge, "estimate"), bridge.result.image[0])

    seen, playback, note = {}, bridge.playback, bridge.panes.shown["estimate"].note

    def look():
        seen[playback.number(0)] = on_screen(bridge, "estimate"), note(0)

    playback.changed.connect(look)
    click(bridge.steps.controls.play_button)
    qtbot.waitUntil(lambda: 3 in seen and not playback.is_playing)
    playback.changed.disconnect(look)
    assert list(seen) == [1, 2, 3]
    body = body_of(phantom()[0], body_threshold(phantom()))
    saved = np.load(save_as(bridge.steps.exports.arrays_button.click, tmp_path / "steps.npz"))
    for place, (estimate, text) in enumerate(seen.values()):
        psnr = 10 * np.log10(phantom().max() ** 2 / np.mean((estimate - phantom()[0])[body] ** 2))
        assert (text, saved["tissue_psnr"][place]) == (f"{psnr:.1f} dB", pytest.approx(psnr, 1e-5))
        np.testing.assert_array_equal(saved["estimates"][place], estimate)
    assert (saved["t"].tolist(), '"steps": 3' in str(saved["record"])) == ([20, 13, 7], True)
    figure = save_as(bridge.steps.exports.figure_button.click, tmp_path / "steps.svg")
    assert "State, t = 13" in figure.read_text("utf-8")


def test_each_method_is_called_what_it_is(bridge, cascade_path, wait_idle):
    methods, about = bridge.run_tab.method_form, bridge.steps.about
    assert about.text().startswith("A diffusion bridge")
    methods.use_file(cascade_path)
    bridge.steps.controls.slider.setValue(2)
    wait_idle()
    assert about.text().startswith("An unrolled cascade") and "bridge" not in about.text()
    assert "round_trip" not in bridge.panes.shown
    first, second, _ = (step.estimate for step in bridge.workspace.run.trace(1))
    change = 100 * (second - first) / phantom().max()
    np.testing.assert_allclose(on_screen(bridge, "step_change"), change, atol=1e-4)
    methods.method.value = "zero-filled"
    wait_idle()
    assert not bridge.steps.controls.play_button.isEnabled()
    np.testing.assert_array_equal(on_screen(bridge, "estimate"), bridge.result.image[1])
