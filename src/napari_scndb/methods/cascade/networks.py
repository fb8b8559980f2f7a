"""The two cascades, and their steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from napari_scndb.methods.cascade.architecture import CascadeArchitecture
from napari_scndb.methods.cascade.batch import MeasuredBatch, Prediction
from napari_scndb.methods.cascade.coil_cascade import CoilCascade
from napari_scndb.methods.cascade.error_locator import ErrorLocator
from napari_scndb.methods.cascade.image_cascade import ImageCascade
from napari_scndb.methods.scndb.bridge import reverse_step, step_times
from napari_scndb.physics.mirroring import mirror_axes

# Longer chains than training takes drift away, so later steps all start from this one.
LAST_REMEMBERED_STEP = 4


@dataclass(frozen=True)
class CascadeStep:
    """One step: its time, the state that CDEM saw, θ1's own prediction and the estimate so far."""

    t: int
    state: Tensor
    prediction: Prediction[Any]
    estimate: Tensor


class CascadeNetworks(nn.Module):
    def __init__(self, architecture: CascadeArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        cdem = architecture.cdem
        self.image = ImageCascade(
            architecture.n_stages, architecture.widths, cdem, architecture.fits_sensitivities
        )
        self.raw = CoilCascade(architecture.n_raw_stages, architecture.raw_widths, cdem)
        self.image_locator = ErrorLocator() if architecture.locates_errors else None
        self.raw_locator = ErrorLocator() if architecture.locates_raw_errors else None
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def locator_for(self, measurement: MeasuredBatch) -> ErrorLocator | None:
        return self.image_locator if measurement.coil_images is None else self.raw_locator

    def sample(
        self, measurement: MeasuredBatch, n_steps: int, draw_noise: Callable[[], Tensor]
    ) -> Iterator[CascadeStep]:
        """From the zero-filled image to the estimate. No gradient passes between the steps."""
        cascade = self.image if measurement.coil_images is None else self.raw
        locator = self.locator_for(measurement)
        n_times = self.architecture.n_times
        state = estimate = measurement.zero_filled
        memory = None
        images: list[Tensor] = []
        for index, (m_now, m_next) in enumerate(step_times(n_steps, n_times)):
            prediction = cascade(state, m_now, measurement, memory, mirror_axes(index))
            weight = self.architecture.weight_of_step(index)
            estimate = estimate.lerp(prediction.image.detach(), weight)
            if locator:
                # Later steps barely change the estimate, so they keep the bound that it has.
                if index < LAST_REMEMBERED_STEP:
                    images = [*images, prediction.image.detach()]
                    located = partial(locator, measurement, m_now, images, estimate, prediction)
                prediction = replace(prediction, find_log_bound=located)
            yield CascadeStep(round(m_now * n_times), state, prediction, estimate)
            if m_next > 0:
                if index < LAST_REMEMBERED_STEP:
                    memory = prediction.memory
                noise = self.architecture.noise_scale * draw_noise()
                state = reverse_step(state, estimate, m_now, m_next, noise)
