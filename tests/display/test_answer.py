import numpy as np
import pytest

from napari_scndb.display.answer import Answer, Threshold
from napari_scndb.display.row_names import RowNames
from napari_scndb.physics.intervals import PassRate


def row(rate, psnr=40, title="A", **more):
    mask = {"mask": "regular", "acceleration": rate, "partial_fourier": 1, "phase_resolution": 1}
    timing = {"true_acceleration": rate, "scan_time": 1 / rate, "slices": 1, "seed": 0}
    scores = {"tissue_psnr": psnr, "tissue_ssim": 0.9, "invented_structures": 0, "lost_fraction": 0}
    names = {"title": title, "parameters": "", "status": "done", "lesion_unit": "mm"}
    return {**names, **mask, **timing, **scores, "mask_checksum": "m", **more}


def score(kept, contrast=0.2):
    lesion = {"slice": 0, "diameter": 3, "contrast": contrast}
    return {"lesion": lesion, "kept": kept, "zero_filled_kept": 0.3, "ghost": 0, "detectability": 5}


def tried(rate, n_failed, count=100, seed=0, mask_checksum="m", **more):
    origin = {"seed": seed, "mask": mask_checksum}
    scores = [
        score(0.5 if place < n_failed else 0.9, (0.2, -0.2)[place % 2])
        | {"placement": place % 4, **origin}
        for place in range(count)
    ]
    return row(rate, each_lesion=scores, seed=seed, mask_checksum=mask_checksum, **more)


def headlines(rows, **limits):
    return Answer(rows, Threshold(**limits)).headlines


def test_a_rate_is_safe_only_if_its_whole_interval_lies_above_nine_in_ten():
    answer = Answer([tried(2, 0), tried(3, 2), tried(4, 6), tried(5, 40)], Threshold())
    assert [row["safe"] for row in answer.protocols] == [True, True, False, False]
    assert answer.headlines == [
        "A: 3.00× (regular R3), 33% of the scan time, is safe for lesions of 3 mm at ±20% "
        "contrast: 98% (92–100%) of 100 pass. Not regular R4: 94% (87–98%) of the lesions pass, "
        "too close to call."
    ]
    assert answer.caveat.startswith("One slice proves little")
    assert "no setting is safe for lesions of 3 mm" in headlines([tried(2, 0, count=8)])[0]
    assert "no setting is safe" in headlines([tried(2, 0)], detectability=6)[0]


def test_every_lower_rate_of_the_same_mask_must_be_safe_too():
    rows = [tried(2, 0), tried(3, 30), tried(4, 0)]
    assert headlines(rows)[0].startswith("A: 2.00×")
    others = [tried(3, 30, mask="random"), tried(3, 30, partial_fourier=0.75), tried(4, 0)]
    assert headlines(others)[0].startswith("A: 4.00×")


def test_seeds_are_pooled_and_identical_masks_count_once():
    rows = [tried(4, 0, seed=seed, tissue_psnr=40) for seed in range(3)]
    rows.append(tried(4, 12, count=40, seed=3, mask_checksum="other", tissue_psnr=30))
    (protocol,) = Answer(rows, Threshold()).protocols
    assert (protocol["lesions_passed"], protocol["tissue_psnr"]) == pytest.approx((0.85, 35))
    assert (protocol["safe"], protocol["lesions"], protocol["seeds"]) == (False, 340, [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"invented_structures": 5}, "invents structures, 5 a slice"),
        ({"lost_fraction": 0.05}, "loses detail in 5.0%"),
        (
            {"other_masks": {"n": {"invented_structures": 1, "lost_fraction": 0, "slices": 1}}},
            "0.5",
        ),
    ],
)
def test_structures_decide_too(change, cause):
    assert cause in headlines([tried(2, 0, **change)])[0]
    assert "2.00×" in headlines([tried(2, 0, **change)], invented=5, lost=0.1)[0]


def test_without_scattered_lesions_nothing_is_called_safe():
    rows = [row(2, 40), row(3, 35), row(4, 34.9), row(2, 30, "B"), row(4, 36, "B")]
    rows += [row(1, None, "C"), row(8, None, "C", status="failed")]
    rows += [row(2, 40, "D", each_lesion=[score(0.9), score(0.7)])]
    answer = Answer(rows, Threshold(psnr=35))
    assert answer.headlines == [
        "A: 3.00× (regular R3), 33% of the scan time, meets the threshold. "
        "Not regular R4: its tissue PSNR is 34.90.",
        "B: no setting meets the threshold. Not even regular R2: its tissue PSNR is 30.00.",
        "C: 1.00× (all lines), 100% of the scan time, meets the threshold. "
        "No higher rate of that mask was scored.",
        "D: no setting meets the threshold. Not even regular R2: a lesion that was placed fails.",
    ]
    assert "no rate to be safe" in answer.caveat
    assert not any(row["safe"] for row in answer.protocols)


def test_rows_of_0_3_0_keep_their_threshold_and_count_as_lower_rates():
    old = {"invented_structures": None, "lost_fraction": None}
    assert headlines([row(2, 36, **old), row(3, 30, denoise=0.0)])[0].startswith("A: 3.00×")
    for lacking in ({"tissue_psnr": 34}, {"false_spots": 5}):
        (headline,) = headlines([row(2, **old, **lacking), row(3, denoise=0.0)])
        assert "no setting meets" in headline


def test_a_scan_time_gets_the_best_protocol_that_is_safe_or_else_the_nearest():
    rows = [
        tried(2, 0, tissue_psnr=45, center_lines=24),
        tried(3, 0, tissue_psnr=38, center_lines=24),
        tried(3, 1, tissue_psnr=39, center_lines=16),
        tried(3, 20, tissue_psnr=41, mask="random"),
        tried(5, 40, tissue_psnr=33, center_lines=24),
        tried(5, 20, tissue_psnr=32, center_lines=16),
    ]
    third, fifth, tenth = (
        Answer(rows, Threshold()).recommendations(t)[0] for t in (0.33, 0.2, 0.1)
    )
    assert third.endswith("take regular R3, 16 centre lines, at 33%. It is safe.")
    assert "none is safe. The nearest is regular R5, 16 centre lines, at 20%: 80%" in fifth
    assert tenth.endswith("no swept mask is that fast.")


def test_the_interval_includes_all_or_none():
    for count in range(1, 200):
        assert (
            PassRate(0, count, count).interval()[0],
            PassRate(1, count, count).interval()[1],
        ) == (0, 1)


@pytest.mark.parametrize("between_batches", [0, 0.12])
def test_the_interval_covers_as_often_as_it_claims(between_batches):
    rng, batches, n_covered = np.random.default_rng(0), np.arange(240) // 30, 0
    for _ in range(400):
        chances = 0.85 + between_batches * rng.choice([-1, 1], 8)
        passed = rng.random(240) < chances[batches]
        low, high = PassRate.of(passed, [0] * 240, batches.tolist()).interval()
        n_covered += low <= 0.85 <= high
    assert 0.89 < n_covered / 400 < 0.99


def test_a_name_holds_what_varies_and_nothing_else():
    rows = [
        row(2, 40, guide=guide, seed=seed, steps=1) for guide in ("mask", "raw") for seed in (0, 1)
    ]
    rows.append(row(2, 40, "B", guide="raw", seed=0, partial_fourier=0.75))
    names = RowNames(rows)
    assert [names.method(rows[0]), names.method(rows[-1])] == ["A, from image and mask", "B"]
    assert names.mask(rows[-1]) == "regular R2, partial Fourier 6/8, seed 0"
