"""What can be known of a GPU without one. The meta device holds no values, so that reading one
fails, and like a GPU it refuses to mix with the CPU."""

import numpy as np
import pytest
import torch
from builders import TINY_CASCADE, TINY_PAPER
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from napari_scndb import Mask, Volume, acquire
from napari_scndb.data.options import Options
from napari_scndb.methods import devices
from napari_scndb.methods.cascade.batch import MeasuredBatch
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.methods.cascade.view import _has_bfloat16
from napari_scndb.methods.devices import batch_size_for, pick_device
from napari_scndb.methods.scndb.baselines import PROCESSES
from napari_scndb.methods.scndb.network import NestedBridge
from napari_scndb.physics.coils import algebra
from napari_scndb.physics.coils.compression import compress_coils
from napari_scndb.pipeline.run import Run
from scndb_training.data.simulated_raw import with_simulated_kspace


@pytest.fixture
def offer(monkeypatch):
    """Let torch list these devices before the CPU."""
    devices._works.cache_clear()
    yield lambda *names: monkeypatch.setattr(devices, "available_devices", lambda: [*names, "cpu"])
    devices._works.cache_clear()


def test_auto_passes_over_a_device_that_fails_and_says_why_once(offer, caplog):
    offer("cuda:99")
    assert [pick_device(), pick_device("auto"), pick_device("cuda:99")] == ["cpu", "cpu", "cuda:99"]
    (line,) = caplog.messages
    assert line.startswith("cuda:99 is not used, because a trial failed: ") and "\n" not in line


def test_auto_takes_the_first_device_that_works(offer):
    offer("cuda:99", "cpu:0")
    assert pick_device() == "cpu:0"


@pytest.mark.parametrize("factor", [1.1, np.nan])
def test_auto_passes_over_a_device_that_computes_wrongly(offer, monkeypatch, caplog, factor):
    offer("cpu:0")
    factors, fft = iter([factor, 1]), torch.fft.fft
    monkeypatch.setattr(torch.fft, "fft", lambda values: next(factors) * fft(values))
    assert pick_device() == "cpu"
    assert "differ from the CPU's" in caplog.text


def test_a_device_is_tried_only_for_what_the_run_needs(offer, monkeypatch, cascade, volume):
    def lacking(*_, **__):
        raise NotImplementedError("not on this device")

    offer("cpu:0")
    monkeypatch.setattr(torch.linalg, "eigh", lacking)
    runs = [Run(volume, Options(model=cascade, simulation=s)) for s in ("coils", "coils+noise")]
    assert [run.result.settings.device for run in runs] == ["cpu:0", "cpu"]


def test_an_apple_gpu_leaves_all_complex_algebra_to_the_cpu(monkeypatch):
    """The meta device stands in for it, and cannot give its values away."""
    seen = set()

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            name = getattr(function, "__name__", "")
            if name == "cpu" and args[0].is_meta:
                return torch.eye(*args[0].shape[-2:], dtype=args[0].dtype).expand(args[0].shape)
            if name.startswith("linalg_") and args[0].is_complex():
                seen.add((name, args[0].device.type))
            return function(*args, **kwargs or {})

    monkeypatch.setattr(algebra, "_WITHOUT_COMPLEX_ALGEBRA", ("meta",))
    coils = torch.ones(1, 12, 16, 64, dtype=torch.complex64, device="meta")
    lines, full = Mask("regular", 2, center_lines=12).lines(64), np.ones(64, bool)
    networks = CascadeNetworks(TINY_CASCADE).to("meta")
    with Watch(), torch.no_grad():
        kept = compress_coils(coils, lines, full, 8)[0]
        (step,) = networks.sample(MeasuredBatch(coils.real[:, :1], lines, full, kept), 1, None)
    assert step.estimate.is_meta
    assert (len(seen), {device for _, device in seen}) == (4, {"cpu"})


@pytest.mark.parametrize(("n_coils", "n_slices"), [(0, 36), (4, 36), (32, 9)])
def test_a_batch_allows_for_the_coils(n_coils, n_slices):
    volume = Volume.from_array(np.ones((1, 320, 320)))
    scan = acquire(with_simulated_kspace(volume, 0, n_coils=n_coils) if n_coils else volume)
    assert (batch_size_for("cuda", scan), batch_size_for("cpu", scan)) == (n_slices, 1)


@pytest.mark.parametrize(
    ("name", "feature", "is_used"),
    [
        ("AMD EPYC", "avx2", False),
        ("AMD EPYC", "avx512_bf16", True),
        ("Intel Xeon", "avx512_bf16", False),
        ("Intel Xeon", "amx_bf16", True),
    ],
)
def test_bfloat16_is_for_processors_that_it_speeds_up(monkeypatch, name, feature, is_used):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name, feature: True})
    assert _has_bfloat16.__wrapped__(torch.device("cpu")) == is_used


class NoBlockingCopy(TorchDispatchMode):
    """Such a copy to a GPU waits until all of its work is done."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        made = operation(*args, **kwargs)
        if operation is torch.ops.aten._to_copy.default and made.is_meta and args[0].is_cpu:
            assert kwargs.get("non_blocking"), "a blocking copy"
        return made


def test_a_blocking_copy_is_noticed():
    with NoBlockingCopy(), pytest.raises(AssertionError, match="blocking copy"):
        torch.ones(2).to("meta")


@pytest.mark.parametrize(
    ("guide", "kind"),
    [
        ("none", None),
        ("mask", "regular"),
        *(("raw", k) for k in ("regular", "caipirinha", "poisson")),
    ],
)
def test_no_step_of_a_cascade_waits_for_the_device(guide, kind):
    coils = torch.zeros(2, 4, 32, 64, dtype=torch.cfloat, device="meta")
    given = MeasuredBatch(coils.real[:, :1])
    if kind:
        mask = Mask(kind, center_lines=12)
        measured = mask.plane((32, 64)) if mask.is_plane else mask.lines(64)
        raw = coils if guide == "raw" else None
        given = MeasuredBatch(given.zero_filled, measured, np.ones_like(measured), raw)
    networks = CascadeNetworks(TINY_CASCADE).to("meta")
    with NoBlockingCopy(), torch.no_grad():
        steps = networks.sample(given, 2, lambda: given.zero_filled)
        assert [step.prediction.log_bound.shape for step in steps] == [(2, 1, 32, 64)] * 2


@pytest.mark.parametrize("process", PROCESSES)
def test_no_sampler_waits_for_the_device(process):
    with torch.device("meta"):
        networks, end = NestedBridge(TINY_PAPER), torch.ones(2, 1, 9, 20)

    def predict(state, m):
        return networks.theta1(state, m, end)

    with NoBlockingCopy(), torch.no_grad():
        steps = PROCESSES[process].sample(predict, end, 2, 20, lambda: end)
        assert [estimate.shape for *_, estimate in steps] == [end.shape] * 2


def test_coil_compression_stays_on_the_device():
    coils = torch.ones(2, 12, 16, 64, dtype=torch.complex64, device="meta")
    with NoBlockingCopy():
        kept, rest, _ = compress_coils(coils, Mask().lines(64), np.ones(64, bool), 8)
    assert (kept.shape, rest.shape) == ((2, 8, 16, 64), (2, 1, 16, 64))
