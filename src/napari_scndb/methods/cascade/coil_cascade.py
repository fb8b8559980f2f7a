r"""θ1 for raw data: U-Nets between steps of data consistency, on the coil images themselves.

Each stage splits the coil images :math:`c` by the maps :math:`S` into :math:`x = S^H c` and the
rest, :math:`o = c - S x`. A U-Net changes :math:`x` and says how much of :math:`o` to keep: the
rest carries folded tissue and the maps' errors. The mismatch :math:`r` of that proposal on the
measured lines is put back, and a GRAPPA kernel :math:`K` spreads it into the gaps:

.. math:: p = S (x + \Delta) + g_o o, \qquad c = p + r + g_K K r

Under a 2-D mask that is no lattice, steps of SENSE take the kernel's place.
"""

import numpy as np
import torch
from torch import Tensor, nn

from napari_scndb.methods.cascade.batch import N_CONDITIONS, MeasuredBatch, Prediction
from napari_scndb.methods.cascade.coil_state import CoilState
from napari_scndb.methods.cascade.layers import (
    ErrorBound,
    detail,
    next_context,
    stages_of_step,
)
from napari_scndb.methods.cascade.line_state import LineState
from napari_scndb.methods.cascade.plane_state import PlaneState
from napari_scndb.methods.cascade.view import PATCH, NetworkView
from napari_scndb.methods.scndb.cdem import ContourletEmbedding
from napari_scndb.methods.scndb.unet import UNet, embedding_layers
from napari_scndb.physics.coils.power import coil_power
from napari_scndb.physics.mirroring import Axes

_N_INPUTS, _N_OUTPUTS = 17, 8
# In units of bright tissue: far above any anatomy, but it keeps a bad step finite.
_BRIGHTEST = 16.0
# Details are given in units of the last correction's size, and saturate at this many.
_SATURATION = 4.0


class CoilCascade(nn.Module):
    def __init__(self, n_stages: int, widths: tuple[int, ...], cdem: bool) -> None:
        super().__init__()
        stages = range(n_stages)
        self.heads = nn.ModuleList(
            nn.Conv2d(_N_INPUTS, widths[0], 2 * PATCH, PATCH, padding=1, bias=False) for _ in stages
        )
        self.stages = nn.ModuleList(UNet(widths, PATCH, n_outputs=_N_OUTPUTS) for _ in stages)
        self.cdem = ContourletEmbedding(widths, PATCH) if cdem else None
        self.embed = embedding_layers(N_CONDITIONS)
        self.bound = ErrorBound(widths, 4)
        # Before the U-Net has a say: little of the weak kernel, most of the rest and of the fill.
        start = [0.0, 0.0, -1.5, -1.0, 1.0, 0.0, 0.0, -2.0]
        self.offsets = nn.Parameter(torch.tensor([start] * len(stages))[:, :, None, None])
        self.n_levels = len(widths)

    def forward(
        self,
        state: Tensor,
        m: float,
        measurement: MeasuredBatch,
        memory: CoilState | None,
        axes: Axes,
    ) -> Prediction[CoilState]:
        """A later step goes on from ``memory``'s coil images."""
        first = PlaneState if measurement.is_plane else LineState
        view = NetworkView(state, self.n_levels, axes)
        coils = memory.next_step(measurement) if memory else first(measurement, None)
        proposed = coils.start_image()
        least_size = 0.15 * coils.size(coils.detail_power) + 1e-3
        embedding = self.embed(measurement.conditions(m, bool(memory), coils.filled_fraction))
        context = subbands = view.subbands(self.cdem, state)

        for turn, index in enumerate(stages_of_step(len(self.stages), bool(memory))):
            head, stage = self.heads[index], self.stages[index]
            image, step, weak, sense, whole = coils.combined(refines_maps=turn == 1)
            with torch.no_grad():
                rest = (whole - coil_power(image)).clamp_(min=0).sqrt_()
                size = (coils.size(coil_power(image - proposed)) + least_size).clamp_(max=0.15)
            hint, sense = weak - image, sense - image
            details = [detail(image), hint, sense, step, image - proposed - step]
            parts = [_saturated(torch.view_as_real(d), size[..., None]) for d in details]
            inputs = [
                *(part[..., 0] for part in parts),
                *(view.imaginary(part[..., 1]) for part in parts),
                _saturated(rest / 2, size),
                image.real,
                view.imaginary(image.imag),
                whole.sqrt(),
                measurement.zero_filled,
                coils.ghosts(whole),
                (size.log() / 2 + 2).expand_as(whole),
            ]
            with view.fast_convolutions():
                output, levels = stage(head(view.features(inputs)), context, embedding)
                context = next_context(levels, subbands)
            output = view.images(output) + self.offsets[index]
            real, imaginary, follow, trust, keep, spread, overshoot, lost = output.split(1, dim=1)
            keep, spread = keep.sigmoid(), 1.4 * spread.sigmoid()
            change = torch.complex(real * size, view.imaginary(imaginary) * size)
            proposed = (
                image
                + change
                + follow.sigmoid() * hint
                + trust.sigmoid() * sense
                + overshoot * step
            )
            proposed = (
                proposed * (_BRIGHTEST**2 / coil_power(proposed.detach())).clamp(max=1).sqrt()
            )
            coils.propose(keep, proposed - keep * image, spread, is_last=stage is self.stages[-1])

        power = coils.power()
        # What the missing lines held and nothing can recover, mostly noise, adds to a magnitude.
        unknown = coils.missing_fraction * coils.n_coils * size.square() * lost.clamp(max=6).exp()
        magnitude = (power + unknown + 1e-12).sqrt()

        def log_bound() -> Tensor:
            signs = [magnitude, magnitude - whole.sqrt(), unknown.sqrt(), size.expand_as(power)]
            with view.fast_convolutions():
                bound = self.bound(levels, torch.cat(signs, dim=1), embedding, view)
            return bound + (size.log() + np.log(50)) / 2

        return Prediction(magnitude, log_bound, coils)


def _saturated(details: Tensor, size: Tensor) -> Tensor:
    """A tanh, by way of the sigmoid, which is ten times as fast on a CPU."""
    fractions = (details * (2 / _SATURATION / size)).sigmoid_()
    return (2 * _SATURATION * fractions).sub_(_SATURATION)
