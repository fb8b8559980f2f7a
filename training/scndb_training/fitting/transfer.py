"""Weights from one checkpoint for the networks of another."""

import torch
from torch import nn

from napari_scndb.errors import InputError
from napari_scndb.methods.cascade.denoiser import Denoiser
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.methods.released.guided_bridge import GuidedBridge

# In a bridge network's conditions this is the guide ``raw``; in a cascade's, a later step.
_REUSED_CONDITION = 10


@torch.no_grad()
def take_weights(networks: nn.Module, source: nn.Module) -> None:
    """Copy each layer that both have, as far as it fits. Inputs that it gains start at zero.

    A bridge network's θ1 becomes the cascade for magnitude images, and that cascade's U-Nets
    become a denoiser's.
    """
    converts = isinstance(source, GuidedBridge) and isinstance(networks, CascadeNetworks)
    offered = {
        name.replace("theta1.", "image.") if converts else name: weight
        for name, weight in source.state_dict().items()
    }
    if isinstance(networks, Denoiser) and isinstance(source, CascadeNetworks):
        offered = {f"stages.{name}": w for name, w in source.image.stages.state_dict().items()}
    shared = {name: weight for name, weight in networks.state_dict().items() if name in offered}
    if not shared:
        raise InputError("the initial weights have no layer in common with this architecture")
    for name, weight in shared.items():
        common = tuple(map(slice, map(min, weight.shape, offered[name].shape)))
        weight.zero_()[common] = offered[name][common]
    if converts:
        shared["image.embed.0.weight"][:, _REUSED_CONDITION] = 0
