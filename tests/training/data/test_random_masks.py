import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from napari_scndb import InputError
from scndb_training.data.random_masks import draw_lines
from scndb_training.recipes.presets import load_recipe


def test_the_manual_s_recipe_draws_masks():
    manual = (Path(__file__).parents[3] / "docs/training.md").read_text("utf-8")
    recipe = load_recipe("default", tomllib.loads(re.search(r"```toml(.*?)```", manual, re.S)[1]))
    rng = np.random.default_rng(0)
    counts = {int(draw_lines(200, "mask", recipe, rng)[0].sum()) for _ in range(200)}
    assert {round(200 / rate) for rate in recipe.accelerations} <= counts


def test_a_rate_that_no_listed_mask_can_have_is_refused():
    with pytest.raises(InputError, match="whole acceleration"):
        load_recipe("default", {"masks": ["equispaced"], "accelerations": [2.5]})
