from dataclasses import replace

import numpy as np
from builders import TINY, phantom

from napari_scndb import Volume
from napari_scndb.methods.scndb.network import BridgeNetworks
from scndb_training.evaluation.safety import lesion_table, place_lesions


def test_lesions_have_their_size_and_their_own_rows():
    lesions = list(place_lesions(np.ones((256, 64)), np.random.default_rng(0)))
    assert [disc.any(axis=0).sum() for _, _, disc in lesions] == [2, 4, 6, 8] * 2
    assert sum(disc.any(axis=1).astype(int) for _, _, disc in lesions).max() == 1


def test_a_model_that_changes_nothing_keeps_the_zero_filled_contrast(tiny):
    idle = replace(tiny, networks=BridgeNetworks(replace(TINY, guides=())))
    table = lesion_table(idle, [Volume.from_array(phantom((1, 256, 128)))], [4], "cpu")
    cells = [cell.split() for cell in table.splitlines()[2].split("|")[3:-1]]
    assert all(before == after for before, _, after, _ in cells)
    assert int(cells[0][0][:-1]) < int(cells[3][0][:-1]) < 100
