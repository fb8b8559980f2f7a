"""Invented and lost detail, as :mod:`napari_scndb.data.differences` finds it, with a gradient."""

from torch import Tensor
from torch.nn import functional

from napari_scndb.data.differences import DETAIL_BLURS
from napari_scndb.physics.smoothing import blurred

_SKIN_PIXELS = 3


class StructureErrors:
    """Images are ``[batch, 1, row, column]``. Noise and an edge shifted by a pixel hardly count."""

    def __init__(self, target: Tensor, is_body: Tensor) -> None:
        self.detail = _detail(target)
        self.inside = -_highest(-is_body.float(), _SKIN_PIXELS)

    def powers(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The mean squares of each example's invented detail, and of its lost detail."""
        ours = _detail(image)
        return self._power(_beyond(ours, self.detail)), self._power(_beyond(self.detail, ours))

    def _power(self, excess: Tensor) -> Tensor:
        return (self.inside * excess.square()).mean(dim=(1, 2, 3))


def _detail(images: Tensor) -> Tensor:
    fine, coarse = (blurred(images, blur) for blur in DETAIL_BLURS)
    return fine - coarse


def _beyond(detail: Tensor, other: Tensor) -> Tensor:
    lowest, highest = -_highest(-other, 1), _highest(other, 1)
    return detail - detail.clamp(lowest.clamp(max=0), highest.clamp(min=0))


def _highest(images: Tensor, reach: int) -> Tensor:
    return functional.max_pool2d(images, 2 * reach + 1, 1, reach)
