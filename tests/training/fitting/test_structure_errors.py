import numpy as np
import pytest
import torch

from napari_scndb.data.differences import find_differences
from scndb_training.fitting.structure_errors import StructureErrors

BODY = np.zeros((48, 64), bool)
BODY[4:-4, 4:-4] = True
HEALTHY = BODY.astype(np.float32)


def with_line(row, contrast=-0.4):
    image = HEALTHY.copy()
    image[row : row + 2, 20:40] += contrast
    return image


def powers(target, image):
    target, image, body = (torch.from_numpy(own)[None, None] for own in (target, image, BODY))
    return [float(power) for power in StructureErrors(target, body).powers(image)]


@pytest.mark.parametrize("contrast", [-0.4, 0.4])
def test_the_loss_tells_invented_from_lost_as_the_count_does(contrast):
    broken = with_line(24, contrast)
    assert {own.kind for own in find_differences(HEALTHY, broken, BODY, 0)} == {"invented"}
    invented, lost = powers(HEALTHY, broken)
    assert invented > 100 * lost
    assert powers(broken, HEALTHY) == pytest.approx([lost, invented])


def test_a_shift_of_one_pixel_and_a_weaker_line_invent_nothing():
    wrong = powers(HEALTHY, with_line(24))[0]
    assert max(powers(with_line(25), with_line(24))) < wrong / 100
    invented, lost = powers(with_line(24), with_line(24, -0.2))
    assert invented < wrong / 100 < lost


def test_errors_at_the_skin_do_not_count():
    outside = HEALTHY.copy()
    outside[1:3, 20:40] = 0.4
    assert powers(HEALTHY, outside)[0] < powers(HEALTHY, with_line(24, 0.4))[0] / 20
