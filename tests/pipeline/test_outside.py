import numpy as np
import pytest
from builders import phantom

from napari_scndb import InputError, Lesion, Mask, Volume, insert_lesions, reconstruct, save
from napari_scndb.data.captions import caption_of, short_name
from napari_scndb.data.options import Options
from napari_scndb.pipeline.outside import OutsideRun, open_outside

MASK = Mask("regular", 2, center_lines=8)


@pytest.mark.parametrize("mask", [MASK, Mask("random", 3, seed=5), MASK.lines(64)])
def test_a_saved_result_comes_back_with_its_mask_and_scores(volume, tiny, tmp_path, mask):
    ours = reconstruct(volume, mask, model=tiny)
    path = save(ours, tmp_path / "a.h5")
    back = open_outside(path, volume).complete()
    assert (back.metrics, back.true_acceleration) == (ours.metrics, ours.true_acceleration)
    assert (back.method, back.warnings) == ("SC-NDB (file)", ())
    with pytest.raises(InputError, match="is or holds an input"):
        save(back, path, overwrite=True)
    with pytest.raises(InputError, match="another scan"):
        open_outside(path, Volume.from_array(phantom() + 1))


def test_another_program_s_frame_and_units_are_matched_and_told(volume):
    made = Volume.from_array(1e-4 * volume.image[:, ::-1].swapaxes(1, 2))
    result = OutsideRun(volume, made, Options(MASK), title="Vendor").complete()
    np.testing.assert_allclose(result.image, volume.image, rtol=1e-5)
    assert [word in " ".join(result.warnings) for word in ("turned", "1e+04", "trust")] == [
        True
    ] * 3
    assert "regular" in caption_of(result)
    assert "Vendor" in short_name(result)


def test_without_a_mask_no_rate_is_claimed(volume):
    result = OutsideRun(volume, Volume.from_array(volume.image + 0.1)).complete()
    np.testing.assert_array_equal(result.image, volume.image + 0.1)
    assert (result.true_acceleration, result.settings.mask) == (None, None)
    assert short_name(result).startswith("unknown mask")
    assert "SIMULATED" not in caption_of(result)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (phantom((2, 48, 64)), "its shape is"),
        (np.random.default_rng(0).uniform(size=(3, 48, 64)), "does not show this scan"),
        (np.zeros((3, 48, 64)), "does not show this scan"),
    ],
)
def test_an_image_of_something_else_is_refused(volume, image, cause):
    with pytest.raises(InputError, match=cause):
        OutsideRun(volume, Volume.from_array(image))


def test_it_cannot_have_lesions_that_were_inserted_here(volume):
    with pytest.raises(InputError, match="without the inserted lesions"):
        OutsideRun(insert_lesions(volume, [Lesion(1, 28, 26)]), volume)
