"""θ1 and θ2: cascades of U-Nets that estimate a bridge's start image."""

import torch
from torch import Tensor, nn

from napari_scndb.methods.cascade.image_guide import N_HINTS
from napari_scndb.methods.released.architecture import GuidedBridgeArchitecture
from napari_scndb.methods.released.guides import Evidence, reacquire, start_guide
from napari_scndb.methods.scndb.bridge import variance
from napari_scndb.methods.scndb.cdem import ContourletEmbedding, pad_to, padded_shape
from napari_scndb.methods.scndb.unet import UNet, embedding_layers

# Corrections and hints are about this much smaller than the image.
_DETAIL_GAIN = 8.0
# The spread of ``start - end`` that the conditioned network assumes when it weighs the state.
_RESIDUAL_STD = 0.05


class GuidedCascade(nn.Module):
    r"""Predicts :math:`\hat x_0 = x_t - \epsilon_\theta(x_t, t)` (Eq. 6) in one or more stages."""

    def __init__(
        self, architecture: GuidedBridgeArchitecture, n_stages: int, guides: tuple[str, ...]
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.guides = guides
        widths, patch, bias = architecture.widths, architecture.patch, architecture.bias
        n_images = 3 if architecture.conditioned else 1 if architecture.process == "bridge" else 2
        n_inputs = n_images + (N_HINTS if guides else 0)
        n_heads = max(len(guides), 1)

        def head() -> nn.Conv2d:
            width = architecture.widths[0]
            return nn.Conv2d(n_inputs, width, patch + 2, patch, padding=1, bias=architecture.bias)

        self.heads = nn.ModuleList(head() for _ in range(n_stages * n_heads))
        self.stages = nn.ModuleList(UNet(widths, patch, bias=bias) for _ in range(n_stages))
        self.cdem = ContourletEmbedding(widths, patch, bias) if architecture.cdem else None
        self.embed = embedding_layers(8 + n_heads + 2)
        if guides:
            self.hint_steps = nn.Parameter(torch.zeros(n_stages, n_heads, N_HINTS))
            self.hint_steps.data[:, :, 0] = 0.5

    def forward(self, state: Tensor, m: Tensor, end: Tensor, evidence: Evidence) -> Tensor:
        """Images are ``[batch, 1, row, column]``, scaled to about one; ``m`` is ``[batch]``."""
        height, width = state.shape[-2:]
        padded = padded_shape(state, self.architecture.patch, len(self.architecture.widths))
        guide = start_guide(evidence, end) if self.guides else None
        guide_index = self.guides.index(evidence.guide) if self.guides else 0
        embedding = self.embed(self._conditions(m, evidence, guide_index))
        subbands = self.cdem(state, padded) if self.cdem else None

        conditioned = self.architecture.conditioned
        gain = _DETAIL_GAIN if conditioned else 1.0
        glimpse = self._glimpse(state, m, end)
        estimate = end + glimpse if conditioned else state
        context = subbands
        for index, stage in enumerate(self.stages):
            inputs = [estimate]
            if conditioned:
                inputs += [gain * (estimate - end), gain * glimpse]
            elif self.architecture.process != "bridge":
                inputs.append(end)
            if guide:
                hints = guide(estimate)
                inputs.append(gain * hints)
                steps = self.hint_steps[index, guide_index, :, None, None]
                estimate = estimate + (steps * hints).sum(dim=1, keepdim=True)
            head = self.heads[guide_index * len(self.stages) + index]
            features = head(pad_to(torch.cat(inputs, dim=1), padded))
            correction, levels = stage(features, context, embedding)
            estimate = estimate + correction[..., :height, :width] / gain
            context = [0.5 * level for level in levels]
            if subbands:
                context = [kept + band for kept, band in zip(context, subbands, strict=True)]
        return estimate

    def _glimpse(self, state: Tensor, m: Tensor, end: Tensor) -> Tensor:
        """The Wiener estimate of ``start - end`` from the noisy state; zero at m = 1."""
        m = m[:, None, None, None]
        noise_to_signal = (self.architecture.noise_scale / _RESIDUAL_STD) ** 2 * variance(m)
        return (state - end) * (1 - m) / ((1 - m) ** 2 + noise_to_signal + 1e-12)

    def _conditions(self, m: Tensor, evidence: Evidence, guide_index: int) -> Tensor:
        """The time, the guide and, where the guide knows the mask, how dense that is."""
        angles = m[:, None] * torch.pi * torch.tensor([0.5, 1, 2, 4], device=m.device)
        which = torch.zeros(len(m), max(len(self.guides), 1), device=m.device)
        which[:, guide_index] = 1
        density = torch.zeros(len(m), 2, device=m.device)
        if self.guides and evidence.guide != "none" and evidence.mask is not None:
            mask = evidence.mask.float()
            width = mask.shape[-1]
            middle = mask[:, 7 * width // 16 : 9 * width // 16 + 1]
            density = torch.stack([torch.log(4 * mask.mean(dim=1)), 2 * middle.mean(dim=1) - 1], 1)
        return torch.cat([angles.sin(), angles.cos(), which, density], dim=1)


class GuidedBridge(nn.Module):
    """The two networks of the nested bridge. Only :meth:`restore` runs at inference."""

    def __init__(self, architecture: GuidedBridgeArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.theta1 = GuidedCascade(architecture, architecture.n_stages, architecture.guides)
        self.theta2 = GuidedCascade(architecture, architecture.n_return_stages, ())
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def restore(self, state: Tensor, m: Tensor, end: Tensor, evidence: Evidence) -> Tensor:
        """θ1: the fully sampled image, on a bridge that ends at a zero-filled one."""
        return self.theta1(state, m, end, evidence)

    def degrade(self, state: Tensor, m: Tensor, end: Tensor, evidence: Evidence) -> Tensor:
        """θ2: the zero-filled image, on a bridge that ends at a fully sampled one.

        With guides, θ2 starts from its end image as this mask and these coils would record it.
        It could not know them otherwise, and θ1 would be rewarded for leaving aliasing behind.
        """
        if self.architecture.guides:
            recorded = reacquire(end, evidence)
            state, end = state + m[:, None, None, None] * (recorded - end), recorded
        return self.theta2(state, m, end, evidence)
