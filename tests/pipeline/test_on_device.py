"""A GPU's run masks, simulates, whitens and scores tensors. The CPU's tensors stand in for them."""

from dataclasses import asdict
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from builders import coil_kspace, phantom
from raw_builders import complex_noise

from napari_scndb import Mask, Volume, acquire, load_model, noise_maps, reconstruct
from napari_scndb.data import result as result_module
from napari_scndb.data.metrics import slice_errors
from napari_scndb.methods.devices import array_device
from napari_scndb.methods.model import Model, ScaledBatch, ScaledStep

IMAGE = Volume.from_array(phantom())


def raw(scale=1.0, faulty_gain=None):
    kspace = coil_kspace((3, 10, 48, 64)) + 0.3 * complex_noise(3, 10, 48, 64)
    noise = faulty_gain and np.diag([1] * 9 + [faulty_gain]) @ complex_noise(10, 4000)
    return Volume.from_kspace(scale * kspace, axes="slice,coil,row,column", noise=noise)


@pytest.fixture
def model(cascade_path, full_precision):
    return load_model(cascade_path)


@pytest.fixture
def on_tensors(monkeypatch):
    def run(work, *arguments, **settings):
        with monkeypatch.context() as patched:
            patched.setattr("napari_scndb.pipeline.run.array_device", lambda device: device)
            # NumPy cannot read a GPU's tensor by itself.
            patched.setattr(torch.Tensor, "__array__", Mock(side_effect=TypeError("on a GPU")))
            return work(*arguments, **settings)

    return run


def assert_close(ours, theirs):
    assert type(ours) is np.ndarray
    assert ours.dtype == theirs.dtype
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-3 * np.abs(theirs).max())


CASES = {
    "image": (IMAGE, {}),
    "plain": (IMAGE, {"simulation": "plain"}),
    "other axis": (IMAGE, {"simulation": "coils+noise", "phase_axis": "first"}),
    "plane": (IMAGE, {"mask": Mask("caipirinha", center_lines=12)}),
    "denoised": (IMAGE, {"denoise": 0.5}),
    "tiny units": (raw(1e-25), {}),
    "mirrored samples": (raw(), {"samples": 4, "complex_output": True}),
    "whitened": (raw(faulty_gain=1.5), {"complex_output": True}),
    "faulty coil": (raw(faulty_gain=20), {}),
    "full": (raw(), {"mask": np.ones(64), "complex_output": True}),
}


@pytest.mark.parametrize("case", CASES)
def test_tensors_give_numpy_s_result(on_tensors, model, case):
    volume, settings = CASES[case]
    settings = {"model": model, "steps": 2, "batch_size": 2, "device": "cpu", **settings}
    ours, theirs = on_tensors(reconstruct, volume, **settings), reconstruct(volume, **settings)
    for name in ("zero_filled", "image", "error_bound", "coil_images"):
        if getattr(theirs, name) is not None:
            assert_close(getattr(ours, name), getattr(theirs, name))
    if case != "full":  # whose errors are round-off
        for name in ("zero_filled", "reconstruction"):
            one, other = (asdict(getattr(own.metrics, name)) for own in (ours, theirs))
            assert one == pytest.approx(other, rel=1e-3)
    assert ours.warnings == theirs.warnings


def test_a_model_given_as_the_method_is_whitened_too(on_tensors, model):
    volume, settings = raw(faulty_gain=1.5), {"method": model, "steps": 1, "device": "cpu"}
    ours, theirs = on_tensors(reconstruct, volume, **settings), reconstruct(volume, **settings)
    assert_close(ours.image, theirs.image)


def test_replicas_take_their_noise_along(on_tensors, model):
    settings = {"model": model, "steps": 1, "replicas": 2, "device": "cpu"}
    ours, theirs = on_tensors(noise_maps, raw(), **settings), noise_maps(raw(), **settings)
    assert ours.medians(1) == pytest.approx(theirs.medians(1), rel=0.01)


def test_only_a_network_is_given_tensors(on_tensors, model, monkeypatch):
    seen, restore = [], Model.restore

    def watched(self, acquisitions, **settings):
        seen.append(type(acquisitions[0].coil_images))
        return restore(self, acquisitions, **settings)

    def scored(references, *others):
        seen.append(type(references))
        return slice_errors(references, *others)

    def own(acquisition):
        seen.append(type(acquisition.coil_images))
        return acquisition.zero_filled

    monkeypatch.setattr(Model, "restore", watched)
    monkeypatch.setattr(result_module, "slice_errors", scored)
    on_tensors(reconstruct, raw(), model=model, steps=1, batch_size=3, device="cpu")
    assert seen == [torch.Tensor] * 3
    seen.clear()
    on_tensors(reconstruct, raw(), method=own)
    assert set(seen) == {np.ndarray}


def test_the_stand_in_refuses_to_mix_arrays_and_tensors(on_tensors):
    with pytest.raises(TypeError, match="on a GPU"):
        on_tensors(lambda: torch.ones(2) * np.ones(2))


def test_a_gpu_is_given_the_next_step_before_the_last_is_waited_for(monkeypatch):
    events, batch = [], ScaledBatch([acquire(IMAGE)[0]], "cpu")
    image = batch.zero_filled()

    def steps():
        for t in (3, 2, 1):
            events.append(f"begin {t}")
            yield ScaledStep(t, image, t * image)

    def record_event():
        name = events[-1]
        return Mock(synchronize=lambda: events.append(name.replace("begin", "wait")))

    batch.device = "cuda"
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: Mock(record_event=record_event))
    for step in batch.fetched(steps()):
        events.append(f"give {step.t}")
        assert_close(step.estimate[0], step.t * batch.acquisitions[0].zero_filled)
    assert ", ".join(events) == (
        "begin 3, begin 2, wait 3, give 3, begin 1, wait 2, give 2, wait 1, give 1"
    )


def test_only_cuda_has_the_float64_that_scores_need():
    names = ["cuda", "cuda:1", "mps", "cpu"]
    assert [*map(array_device, names)] == ["cuda", "cuda:1", None, None]
