"""The two pictures of the Subbands tab, for one run and any slice."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from napari_scndb.display.mosaic import Tiling, bridge_tiling, subband_tiles, subband_tiling
from napari_scndb.display.mosaic_export import subband_arrays
from napari_scndb.display.view import View
from napari_scndb.methods.method import Step
from napari_scndb.physics.fourier import center_crop
from napari_scndb.pipeline.run import Run

SOURCES = ("Input", "Reference", "Result", "Result − reference")

Trace = Callable[[int], list[Step]]
"""Gives a slice's steps, as far as they are known."""


class Mosaic(ABC):
    """Its images are in the network's frame, with the mask along the columns."""

    name: str
    tiling: Tiling
    limits: tuple[float, float] | None = None
    """None for the panes' window."""
    needs_trace = True

    def __init__(self, run: Run, trace: Trace) -> None:
        self.run, self.result, self.trace = run, run.result, trace
        self.view = View.of(self.result.volume.geometry)
        self.cropped_shape = run.scan.turned(self.result.image[0]).shape

    def turn(self, images: NDArray) -> NDArray:
        return self.view(self.run.scan.turned(images))

    def cropped(self, image: NDArray) -> NDArray:
        """Raw data is wider before its crop."""
        return center_crop(image, self.cropped_shape)

    @abstractmethod
    def pixels(self, index: int) -> NDArray | None:
        """The picture, or None while its images are pending."""

    @abstractmethod
    def arrays(self, index: int) -> dict[str, NDArray]:
        """The numbers behind a finished picture."""


class SubbandMosaic(Mosaic):
    limits = (-1, 1)

    def __init__(self, run: Run, trace: Trace, source: str, step: int) -> None:
        super().__init__(run, trace)
        self.source, self.step, self.name = source, step, f"Subbands: {source}"
        self.is_last = step == self.result.settings.steps
        self.needs_trace = (
            step > 1 if source == "Input" else source != "Reference" and not self.is_last
        )
        rows, columns = self.cropped_shape
        if source == "Input" and run.scan.sampling:
            columns = run.scan.sampling.width
        self.tiling = subband_tiling(self.turn(np.empty((rows, columns))).shape, self.turn)

    def reference(self, index: int) -> NDArray | None:
        reference = self.result.reference
        return self.run.scan.turned(reference.image[index]) if reference else None

    def estimate(self, index: int) -> NDArray | None:
        """The result as of the chosen step."""
        if self.is_last:
            is_finished = self.result.finished[index]
            return self.run.scan.turned(self.result.image[index]) if is_finished else None
        step = self._traced(index)
        return self.cropped(step.estimate) if step else None

    def image(self, index: int) -> NDArray | None:
        """For the input, the very image whose subbands the network receives."""
        if self.source == "Reference":
            return self.reference(index)
        if self.source == "Input" and self.step == 1:
            return self.run.scan[index].zero_filled
        if self.source == "Input":
            return step.state if (step := self._traced(index)) else None
        estimate, reference = self.estimate(index), self.reference(index)
        if self.source == "Result":
            return estimate
        return None if estimate is None or reference is None else estimate - reference

    def pixels(self, index: int) -> NDArray | None:
        if (image := self.image(index)) is None:
            return None
        gauge = self.run.scan.turned((self.result.reference or self.result.volume).image[index])
        tiles = subband_tiles(image, gauge, self.turn, is_signed=self.source == SOURCES[-1])
        return self.tiling.picture(tiles, ground=-1)

    def arrays(self, index: int) -> dict[str, NDArray]:
        image = self.image(index)
        assert image is not None
        return subband_arrays(image)

    def _traced(self, index: int) -> Step | None:
        steps = self.trace(index)
        return steps[self.step - 1] if len(steps) >= self.step else None


class BridgeMosaic(Mosaic):
    name = "The bridge: each step's estimate"

    def __init__(self, run: Run, trace: Trace) -> None:
        super().__init__(run, trace)
        tile_shape = self.view.turned_shape(self.result.volume.shape[1:])
        self.tiling = bridge_tiling(tile_shape, self.result.settings.steps)

    def pixels(self, index: int) -> NDArray | None:
        """Steps that are still to come hold NaN."""
        if not (steps := self.trace(index)):
            return None
        images = [steps[0].state, *(step.estimate for step in steps)]
        tiles: list[NDArray | float] = [self.turn(self.cropped(image)) for image in images]
        tiles += [np.nan] * (len(self.tiling.places) - len(tiles))
        return self.tiling.picture(tiles, ground=0)

    def arrays(self, index: int) -> dict[str, NDArray]:
        steps = self.trace(index)
        return {
            "t": np.array([step.t for step in steps]),
            "states": np.array([step.state for step in steps]),
            "estimates": np.array([step.estimate for step in steps]),
        }
