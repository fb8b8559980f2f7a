from napari_scndb.display.answer import Threshold, answers
from napari_scndb.display.row_names import RowNames


def row(rate, psnr, title="A", **more):
    mask = {"mask": "regular", "acceleration": rate, "partial_fourier": 1, "phase_resolution": 1}
    timing = {"true_acceleration": rate, "scan_time": 1 / rate}
    scores = {"tissue_psnr": psnr, "tissue_ssim": 0.9}
    return {"title": title, "parameters": "", "status": "done", **mask, **timing, **scores, **more}


def test_each_method_gets_its_highest_rate_and_what_qualifies_it():
    rows = [row(2, 40), row(3, 35), row(4, 34.9), row(2, 30, "B"), row(4, 36, "B")]
    rows += [row(2, 30, "C"), row(1, None, "D"), row(8, None, "D", status="failed")]
    assert answers(rows, Threshold(psnr=35)) == [
        "A: 3.00× (regular R3), 33% of the scan time.",
        "B: 4.00× (regular R4), 25% of the scan time; but regular R2 misses it at 2.00×.",
        "C: no setting meets the threshold.",
        "D: 1.00× (all lines), 100% of the scan time; no higher rate was scored.",
    ]


def test_the_weakest_lesion_decides():
    weak = row(2, 40, each_lesion=[{}], lesion_contrast=0.9, least_lesion_contrast=0.7)
    assert [Threshold(contrast=least).is_met(weak) for least in (0.8, 0.7, 0)] == [
        False,
        True,
        True,
    ]
    assert not Threshold(ssim=0.95, contrast=0).is_met(weak)


def test_a_name_holds_what_varies_and_nothing_else():
    rows = [
        row(2, 40, guide=guide, seed=seed, steps=1) for guide in ("mask", "raw") for seed in (0, 1)
    ]
    rows.append(row(2, 40, "B", guide="raw", seed=0, partial_fourier=0.75))
    names = RowNames(rows)
    assert [names.method(rows[0]), names.method(rows[-1])] == ["A, guide mask", "B"]
    assert names.mask(rows[-1]) == "regular R2, partial Fourier 6/8, seed 0"
