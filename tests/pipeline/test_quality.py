"""The packaged weights, on real scans. The full tables come from ``scndb-train evaluate``.

Each bar lies about 0.4 dB under what the weights reach. Raise it when they improve.
"""

import numpy as np
import pytest
from builders import write_h5
from scipy.ndimage import gaussian_filter

from napari_scndb import Mask, load_model, open_sample, open_volumes, reconstruct
from napari_scndb.data.options import Options
from napari_scndb.methods.packaged import checkpoint_file
from napari_scndb.physics.fourier import to_image, to_kspace
from scndb_training.data.corpus import read_corpus, thinned
from scndb_training.evaluation.safety import intact_psnr
from scndb_training.evaluation.spread import bound_auc, error_correlations


def gain(result):
    before, after = result.metrics.zero_filled, result.metrics.reconstruction
    assert after.tissue_ssim > before.tissue_ssim
    return after.tissue_psnr - before.tissue_psnr


def test_the_weights_are_small_and_credit_their_data(packaged):
    assert checkpoint_file().stat().st_size < 8e6
    assert any("Cheng" in credit for credit in packaged.card.data["credits"])


@pytest.fixture(scope="module")
def head():
    return thinned(open_sample(), 1)


@pytest.mark.parametrize(
    ("rate", "guide", "least"),
    [(4, "none", 15.3), (4, "mask", 15.3), (4, "raw", 21.5), (8, "mask", 12.7), (8, "raw", 18.0)],
)
def test_the_sample_improves(packaged, head, rate, guide, least):
    simulation = "coils+noise" if guide == "raw" else "coils"
    settings = {"model": packaged, "guide": guide, "simulation": simulation}
    assert gain(reconstruct(head, Mask(acceleration=rate), **settings)) > least


def test_the_sample_is_above_grappa_and_within_its_bound(packaged, head):
    mask = Mask("regular", 3)
    ours = reconstruct(head, mask, model=packaged, simulation="coils+noise")
    assert gain(ours) > gain(reconstruct(head, mask, method="grappa")) + 3.6
    is_covered = np.abs(ours.image - head.image) <= ours.error_bound
    assert 0.87 < is_covered[0][ours.body(0)].mean() < 0.93


def test_the_paper_model_is_as_published_and_improves_the_sample(head):
    model = load_model("paper")
    recipe, architecture = model.card.training["recipe"], model.architecture
    assert (recipe["nested_share"], recipe["nested_weight"], recipe["nested_noise"]) == (1, 1, 1.2)
    assert (recipe["end_time_share"], architecture.noise_scale, architecture.cdem) == (0, 1, True)
    assert model.path.stat().st_size < 10e6
    result = reconstruct(head, model=model)
    assert (result.settings.guide, result.settings.steps) == ("none", 20)
    assert gain(result) > 8.0


def test_the_clean_sample_hardly_changes_when_it_is_restored_as_it_is(packaged, head):
    result = reconstruct(head.as_undersampled(), model=packaged, reference=head)
    assert result.settings.denoise > 0
    assert result.metrics.reconstruction.tissue_psnr > 58


def test_no_held_out_volume_comes_back_harmed(shared, packaged):
    volumes = [e.volume for e in read_corpus(shared / "mri", ("test", "ood"), print)]
    images = [thinned(volume, 3) for volume in volumes if not volume.raw]
    assert min(intact_psnr(Options(model=packaged), images)) == np.inf


def test_every_anatomy_of_the_test_split_improves(shared, packaged):
    entries = [e for e in read_corpus(shared / "mri", ("test",), print) if not e.volume.raw]
    by_anatomy = {entry.anatomy: entry.volume for entry in entries}
    least = {"brain": 7.7, "knee": 10.5, "prostate": 8.0, "limb": 7.9}
    assert by_anatomy.keys() == least.keys()
    for seed, (anatomy, volume) in enumerate(by_anatomy.items()):
        assert gain(reconstruct(thinned(volume, 1), model=packaged, seed=seed)) > least[anatomy]


def real_scan(shared, name):
    return open_volumes(shared / f"mri/kspace/{name}.h5")[0]


@pytest.mark.parametrize(
    ("guide", "least"),
    [("none", (4.5, 5.5, 3.7)), ("mask", (4.3, 5.5, 3.7)), ("raw", (12.6, 12.7, 4.6))],
)
def test_real_kspace_improves(shared, packaged, guide, least):
    names = ["brain_pulseq-1_16coil", "brain_iraki-1_16coil", "brain_larson-1_1coil"]
    gains = [gain(reconstruct(real_scan(shared, n), model=packaged, guide=guide)) for n in names]
    np.testing.assert_array_less(least, gains)


@pytest.mark.parametrize(("rate", "margin"), [(2, 1), (3, 2.5), (4, 4)])
def test_raw_data_beside_grappa_and_within_its_bound(packaged, rate, margin):
    volume, mask = open_sample(raw=True), Mask("regular", rate)
    ours = reconstruct(volume, mask, model=packaged)
    assert ours.settings.steps == 2
    assert gain(ours) > gain(reconstruct(volume, mask, method="grappa")) + margin
    is_covered = np.abs(ours.image - volume.image) <= ours.error_bound
    assert 0.85 < is_covered[0][ours.body(0)].mean() < 0.98


def test_the_bound_ranks_the_error_where_that_is_more_than_noise(packaged):
    result = reconstruct(open_sample(raw=True), Mask(), model=packaged)
    assert error_correlations(result)["rho_bound_tissue"] > 0.1
    assert bound_auc(result) > 0.66


@pytest.mark.parametrize(
    ("mask", "least"), [(Mask("caipirinha"), 17.0), (Mask("poisson", 8), 14.3)]
)
def test_planes_improve_and_are_within_the_training(packaged, mask, least):
    result = reconstruct(open_sample(raw=True), mask, model=packaged)
    assert gain(result) > least
    assert not result.warnings


def test_a_head_wider_than_the_field_of_view_leaves_no_ghost(packaged, tmp_path):
    head = open_sample(raw=True)
    coils = to_image(head.raw.read(0))
    columns = np.flatnonzero(head.image[0].max(axis=0) > 0.2 * head.image.max())
    width = round(0.85 * np.ptp(columns) / 2) * 2
    folded = np.zeros((*coils.shape[:2], width), np.complex64)
    places = np.arange(coils.shape[-1]) - (columns[0] + columns[-1] - width) // 2
    np.add.at(folded, (..., places % width), coils)
    volume = open_volumes(write_h5(tmp_path / "folded.h5", kspace=to_kspace(folded)[None]))[0]
    result = reconstruct(volume, Mask("regular", 2), model=packaged)

    # At R2 the folded scalp, at both edges, aliases onto the middle columns.
    def ghost(image):
        error = gaussian_filter((image - volume.image)[0], 1.5)
        return np.abs(error[:, 3 * width // 8 : 5 * width // 8]).max() / volume.image.max()

    assert ghost(result.zero_filled) > 0.04
    assert ghost(result.image) < 0.015
