"""Checkpoints: one safetensors file, with everything else as JSON in its metadata."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from napari_scndb.data.options import Options
from napari_scndb.errors import InputError
from napari_scndb.io import PathLike
from napari_scndb.io.atomic import write_atomically
from napari_scndb.io.reading import reading
from napari_scndb.methods.card import ModelCard
from napari_scndb.methods.cascade.architecture import CascadeArchitecture
from napari_scndb.methods.cascade.denoiser import Denoiser, DenoiserArchitecture, DenoiserModel
from napari_scndb.methods.cascade.model import CascadeModel
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.methods.method import Loader
from napari_scndb.methods.model import Model
from napari_scndb.methods.packaged import PACKAGED, checkpoint_file
from napari_scndb.methods.released.architecture import (
    GuidedBridgeArchitecture,
    UnrolledArchitecture,
)
from napari_scndb.methods.released.guided_bridge import GuidedBridge
from napari_scndb.methods.released.guided_bridge_model import GuidedBridgeModel
from napari_scndb.methods.released.unrolled import KspaceModel, Unrolled
from napari_scndb.methods.scndb.architecture import BridgeArchitecture
from napari_scndb.methods.scndb.model import BridgeModel
from napari_scndb.methods.scndb.network import NestedBridge

FORMAT_VERSION = 2
_MAX_STAGES, _MAX_LEVELS = 64, 8
AnyNetworks = CascadeNetworks | NestedBridge | GuidedBridge | Unrolled | Denoiser
_KINDS: dict[str, tuple[Any, Any, Any]] = {
    CascadeModel.kind: (CascadeModel, CascadeNetworks, CascadeArchitecture),
    BridgeModel.kind: (BridgeModel, NestedBridge, BridgeArchitecture),
    DenoiserModel.kind: (DenoiserModel, Denoiser, DenoiserArchitecture),
    GuidedBridgeModel.kind: (GuidedBridgeModel, GuidedBridge, GuidedBridgeArchitecture),
    KspaceModel.kind: (KspaceModel, Unrolled, UnrolledArchitecture),
}


class CheckpointLoader(Loader):
    """The method ``scndb``, whose class follows from the checkpoint."""

    is_learned = True

    @classmethod
    def load(cls, options: Options) -> Model:
        cls.check_parameter_names(options)
        model = options.model if isinstance(options.model, Model) else load_model(options.model)
        if isinstance(model, DenoiserModel):
            raise InputError(f"{model.label} restores no lines; give it as the denoiser instead")
        return model


def load_model(path: PathLike | None = None) -> Model:
    """Open a checkpoint, or the packaged ``default`` or ``paper``.

    Nothing in the file is executed.
    """
    path = checkpoint_file(path)
    if not path.is_file():
        raise InputError(
            f"{path}: no such checkpoint; the packaged ones are {' and '.join(PACKAGED)}"
        )
    with reading(path, "a safetensors checkpoint"), safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        if "format_version" not in metadata or "architecture" not in metadata:
            raise InputError(f"{path}: not a napari-scndb checkpoint")
        version, kind = int(metadata["format_version"]), metadata["kind"]
        if version > FORMAT_VERSION or kind not in _KINDS:
            raise InputError(f"{path} was written by a newer napari-scndb; upgrade to open it")
        names = file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
        digest = metadata.pop("sha256")
        if digest != _digest(tensors, metadata):
            raise InputError(f"{path}: the checkpoint is damaged; its checksum does not match")
        networks = _build(path, kind, json.loads(metadata["architecture"]), tensors)
        card = ModelCard(**json.loads(metadata["card"]))
    return _KINDS[kind][0](networks.eval(), card, digest, path, version)


def as_model(networks: AnyNetworks, card: ModelCard) -> Model:
    """Networks in memory as a method."""
    return next(model for model, own, _ in _KINDS.values() if type(networks) is own)(networks, card)


def new_networks(architecture: object) -> Any:
    """Untrained networks of the kind that has such an architecture."""
    return next(own for _, own, shape in _KINDS.values() if type(architecture) is shape)(
        architecture
    )


def save_model(
    networks: AnyNetworks, card: ModelCard, path: Path, dtype: torch.dtype = torch.float32
) -> None:
    tensors = {
        name: value.to("cpu", dtype).contiguous() for name, value in networks.state_dict().items()
    }
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "kind": as_model(networks, card).kind,
        "architecture": json.dumps(asdict(networks.architecture)),
        "card": json.dumps(asdict(card)),
    }
    with write_atomically(path) as draft:
        draft.write_bytes(save(tensors, {**metadata, "sha256": _digest(tensors, metadata)}))


def _build(
    path: Path, kind: str, settings: dict[str, Any], tensors: dict[str, Tensor]
) -> nn.Module:
    _, network_class, architecture_class = _KINDS[kind]
    sequences: dict[str, Any] = {k: tuple(v) for k, v in settings.items() if isinstance(v, list)}
    architecture = architecture_class(**{**settings, **sequences})
    n_stages = sum(count for name, count in settings.items() if name.endswith("_stages"))
    n_stages += sum(sum(counts) for name, counts in sequences.items() if name.endswith("depths"))
    if n_stages > _MAX_STAGES or max(map(len, sequences.values()), default=0) > _MAX_LEVELS:
        raise InputError(f"{path}: more than {_MAX_STAGES} stages or {_MAX_LEVELS} levels")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path}: the checkpoint holds NaN or infinite weights")
    # Nothing is allocated until the tensors in the file are known to fit.
    with torch.device("meta"):
        networks = network_class(architecture)
    networks.load_state_dict({name: t.float() for name, t in tensors.items()}, assign=True)
    return networks.to(memory_format=torch.channels_last)


def _digest(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    """safetensors has no checksum, and one flipped weight can draw a plausible wrong image."""
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].numpy().tobytes())
    return digest.hexdigest()
