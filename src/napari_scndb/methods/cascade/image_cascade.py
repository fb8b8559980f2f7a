"""θ1 for magnitude images: U-Nets with a guide's hints before each."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from napari_scndb.methods.cascade.batch import N_CONDITIONS, MeasuredBatch, Prediction
from napari_scndb.methods.cascade.image_guide import N_HINTS, ImageGuide
from napari_scndb.methods.cascade.layers import (
    ErrorBound,
    GhostLevel,
    detail,
    next_context,
    stages_of_step,
)
from napari_scndb.methods.cascade.mask_guide import N_SEGMENTS, MaskGuide
from napari_scndb.methods.cascade.sensitivity_guide import N_FITTED_HINTS, SensitivityGuide
from napari_scndb.methods.cascade.view import PATCH, NetworkView
from napari_scndb.methods.scndb.cdem import ContourletEmbedding
from napari_scndb.methods.scndb.unet import UNet, embedding_layers
from napari_scndb.physics.mirroring import Axes
from napari_scndb.physics.tensors import on_device

# Corrections and hints are about this much smaller than the image.
_DETAIL_GAIN = 8.0
# The coherences are smooth, and a fit on every third row scores the same.
_FIT_STRIDE = 3
# Beside the fitted sensitivities, more segments score no better.
_SEGMENTS_BESIDE_SENSITIVITIES = 4
_N_INPUTS = 5 + N_HINTS


@dataclass(frozen=True)
class ImageMemory:
    """A step's estimate, the guides' fits, and what those left unexplained."""

    estimate: Tensor
    coherences: Tensor | None
    sensitivities: Tensor | None
    misfit: Tensor


class ImageCascade(nn.Module):
    """Each stage has one head for an unknown mask and one for a known mask."""

    def __init__(
        self, n_stages: int, widths: tuple[int, ...], cdem: bool, fits_sensitivities: bool
    ) -> None:
        super().__init__()
        self.fits_sensitivities = fits_sensitivities
        n_inputs = _N_INPUTS + (N_FITTED_HINTS if fits_sensitivities else 0)
        self.heads = nn.ModuleList(
            nn.Conv2d(n_inputs, widths[0], 2 * PATCH, PATCH, padding=1, bias=False)
            for _ in range(2 * n_stages)
        )
        self.stages = nn.ModuleList(UNet(widths, PATCH) for _ in range(n_stages))
        self.cdem = ContourletEmbedding(widths, PATCH) if cdem else None
        self.embed = embedding_layers(N_CONDITIONS)
        self.bound = ErrorBound(widths, 4)
        self.hint_steps = nn.Parameter(torch.zeros(n_stages, 2, N_HINTS))
        self.hint_steps.data[:, :, 0] = 0.5
        self.n_levels = len(widths)

    def forward(
        self,
        state: Tensor,
        m: float,
        measurement: MeasuredBatch,
        memory: ImageMemory | None,
        axes: Axes,
    ) -> Prediction[ImageMemory]:
        """A later step starts from ``memory``'s estimate, and its guide goes on with its fit."""
        end, lines = measurement.zero_filled, measurement.lines
        view = NetworkView(end, self.n_levels, axes)
        guide: ImageGuide | MaskGuide
        fitted = None
        if lines is None:
            guide, ghosts = ImageGuide(end), None
        else:
            mask = on_device(lines[None], end.device)
            n_segments = _SEGMENTS_BESIDE_SENSITIVITIES if self.fits_sensitivities else N_SEGMENTS
            guide = MaskGuide(end, mask, _FIT_STRIDE, n_segments)
            ghosts = GhostLevel(lines, end.device)
            if memory and memory.coherences is not None:
                guide.take_knots(memory.coherences)
            if self.fits_sensitivities:
                fitted = SensitivityGuide(end, mask, memory.sensitivities if memory else None)
        embedding = self.embed(measurement.conditions(m, bool(memory)))
        context = subbands = view.subbands(self.cdem, state)

        is_known = int(lines is not None)
        estimate = memory.estimate if memory else end
        earlier = _DETAIL_GAIN * (estimate - end)
        for index in stages_of_step(len(self.stages), bool(memory)):
            hints, disagreement = _joined(guide(estimate), fitted(estimate) if fitted else None)
            inputs = [
                estimate,
                _DETAIL_GAIN * (estimate - end),
                earlier,
                _DETAIL_GAIN * hints,
                _DETAIL_GAIN * detail(estimate),
                ghosts(estimate.square()) if ghosts else torch.zeros_like(end),
            ]
            if self.fits_sensitivities:
                inputs.append(_DETAIL_GAIN * disagreement)
            with view.fast_convolutions():
                head = self.heads[is_known * len(self.stages) + index]
                features = head(view.features(inputs))
                correction, levels = self.stages[index](features, context, embedding)
                context = next_context(levels, subbands)
            steps = self.hint_steps[index, is_known, :, None, None]
            change = view.images(correction) / _DETAIL_GAIN
            change = change + (steps * hints).sum(dim=1, keepdim=True)
            estimate = estimate + change

        def log_bound() -> Tensor:
            signs = torch.cat([estimate, estimate - end, change, hints[:, 1:2]], dim=1)
            with view.fast_convolutions():
                return self.bound(levels, signs, embedding, view)

        coherences = guide.knots if isinstance(guide, MaskGuide) else None
        sensitivities = fitted.knots if fitted else None
        kept = ImageMemory(estimate.detach(), coherences, sensitivities, hints[:, 1:2].detach())
        return Prediction(estimate, log_bound, kept)


def _joined(coarse: Tensor, fitted: Tensor | None) -> tuple[Tensor, Tensor]:
    """The two guides' mean hints, and their difference.

    The fitted sensitivities are far better where the phase is smooth, and mislead where it is not.
    """
    shared, rest = coarse[:, :N_FITTED_HINTS], coarse[:, N_FITTED_HINTS:]
    if fitted is None:
        return coarse, torch.zeros_like(shared)
    return torch.cat([shared.lerp(fitted, 0.5), rest], dim=1), fitted - shared
