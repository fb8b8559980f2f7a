import numpy as np
import pytest

from napari_scndb.physics.air import busy_rows, with_air


def head(noise=0.02):
    rng = np.random.default_rng(0)
    image = np.zeros((200, 96))
    image[70:120, 20:70] = 1
    return np.hypot(image + rng.normal(0, noise, image.shape), rng.normal(0, noise, image.shape))


@pytest.mark.parametrize("noise", [0, 0.02])
def test_the_body_keeps_a_margin_of_air(noise):
    rows = busy_rows(head(noise), 1)
    assert rows.start <= 62 and rows.stop >= 128 and rows.stop - rows.start == 96


def test_a_small_marker_or_dim_tissue_is_not_air():
    marked, dim = head(), head()
    marked[5, 40] = 0.3
    dim[160:190, 10:90] += 0.03
    assert busy_rows(marked, 1).start <= 5
    assert busy_rows(dim, 1).stop >= 190


@pytest.mark.parametrize("image", [np.ones((80, 40)), np.zeros((80, 40)), np.ones((1, 40))])
def test_an_even_image_keeps_every_row(image):
    assert busy_rows(image, image.max()) == slice(0, len(image))


def test_the_air_takes_the_level_of_the_margin_beside_it():
    whole, part = np.full((1, 40, 4), 1.0), np.full((1, 20, 4), 9.0)
    part[:, :8], part[:, -8:] = 1.5, 0.25
    joined = with_air(part, whole, slice(5, 25))
    assert joined[0, :, 0].tolist() == [1.5] * 13 + [9] * 4 + [0.25] * 23
