import json
import os
import subprocess
import sys
from dataclasses import asdict, fields, replace

import numpy as np
import pytest
from builders import coil_kspace, phantom, write_h5, write_series
from raw_builders import Protocol, readouts_of, write_mrd

from napari_scndb import InputError, Lesion, Mask, insert_lesions, open_volumes, reconstruct
from napari_scndb.data.geometry import Geometry
from napari_scndb.data.record import Record, Settings, decode_record
from napari_scndb.review import journal
from napari_scndb.review.findings import Review, reviews_folder
from napari_scndb.review.resume import ResumedRun

ADDED_IN_VERSION_2 = (
    *("center_lines", "partial_fourier", "phase_resolution", "method", "parameters", "lesions"),
)


def as_version_1(settings):
    return {k: v for k, v in asdict(settings).items() if k not in ADDED_IN_VERSION_2}


def test_every_setting_but_the_device_tells_runs_apart(volume):
    settings = reconstruct(volume, method="zero-filled").settings
    identity = replace(
        settings, method_version="toy 1", denoise=0.5, denoiser_sha256="a", sampled_plane="1x1:gA=="
    ).identity()
    follow_from_the_rest = {"found_lines", "reference", "factors", "shift"}
    names = {item.name for item in fields(Settings)} - follow_from_the_rest
    assert names - identity.keys() == {"device", "complex_output"}  # neither changes the image


def test_lattices_are_told_apart_by_their_samples(volume):
    one, other = (
        reconstruct(volume, Mask("caipirinha", 4, shift=shift), method="zero-filled")
        for shift in (0, 1)
    )
    assert one.settings.identity() != other.settings.identity()


def test_a_stored_record_describes_its_own_result_alone(volume):
    result = reconstruct(volume, Mask("regular", 2, partial_fourier=0.75), method="zero-filled")
    record = Record.from_stored(json.loads(result.record_text()), "file")
    assert record.describes(result.settings, [volume])
    assert not record.describes(replace(result.settings, partial_fourier=1), [volume])
    assert not record.describes(result.settings, [replace(volume, geometry=Geometry((3, 1, 2)))])
    with pytest.raises(InputError, match="newer"):
        decode_record('{"scndb_format": 99}', "file")


def test_a_record_of_the_first_release_gains_today_s_keys(tiny, volume):
    result = reconstruct(volume, model=tiny)
    scores = {"psnr": 30.0, "ssim": 0.9, "nmse": 0.1}
    stored = {
        "scndb_format": 1,
        "input_sha256": [volume.digest],
        "settings": as_version_1(result.settings),
        "metrics": {"reconstruction": scores},
    }
    migrated = decode_record(json.dumps(stored), "file")
    assert migrated["method"] == "SC-NDB"
    assert migrated["metrics"]["reconstruction"] == scores | {
        "tissue_psnr": None,
        "tissue_ssim": None,
    }
    record = Record.from_stored(migrated, "file")
    assert record.describes(result.settings, [replace(volume, geometry=Geometry())])
    assert not record.is_of([replace(volume, load=lambda: volume.image + 1)])


def test_files_with_one_target_and_other_kspace_are_two_scans(tmp_path):
    kspace = coil_kspace()
    target = np.linalg.norm(np.fft.ifft2(kspace, norm="ortho"), axis=1)
    target = np.fft.fftshift(target, (1, 2))
    one, renamed, other = (
        open_volumes(write_h5(tmp_path / name, kspace=data, reconstruction_rss=target))[0]
        for name, data in (("a.h5", kspace), ("b.h5", kspace), ("c.h5", kspace[:, ::-1]))
    )
    assert one.digest == other.digest
    assert one.identity == renamed.identity != other.identity
    Review.of(reconstruct(one, method="zero-filled")).record("reader", 0, score=3)
    found = [len(Review.of(reconstruct(v, method="zero-filled")).rows()) for v in (renamed, other)]
    assert found == [1, 0]


def test_an_early_review_is_found_although_its_scan_is_now_read_otherwise(tiny, volume):
    mended = replace(volume, load=lambda: volume.image / 2, load_as_before=volume.load)
    result = reconstruct(mended, model=tiny)
    folder = reviews_folder() / volume.digest[:24] / "any-name"
    journal.write_json(folder / "run.json", {"settings": as_version_1(result.settings)})
    journal.append(folder, "reader", slice=1, score=4)
    assert Review.of(result).rows() == []  # its reader saw another image
    (review,) = Review.all_of(result)
    resumed = ResumedRun(review, mended, model_file=tiny.path).result
    np.testing.assert_array_equal(resumed.reference.image, volume.image)
    assert Review.of(resumed).finding("reader", 1).score == 4


def test_a_raw_scan_is_the_same_on_a_processor_without_vector_instructions(tmp_path):
    kspace = coil_kspace()
    protocol = Protocol(
        (48, 64), readouts=readouts_of(kspace[0]) + readouts_of(1j * kspace[0], average=1)
    )
    files = [
        write_h5(tmp_path / "a.h5", kspace=kspace),
        write_h5(tmp_path / "b.h5", kspace=kspace, reconstruction_rss=3 * phantom((2, 48, 64))),
        write_mrd(tmp_path / "c.mrd", protocol),
    ]
    program = """if True:
        import sys
        from napari_scndb import Lesion, insert_lesions, open_volumes
        for volume in open_volumes(sys.argv[1:]):
            print(volume.identity, insert_lesions(volume, [Lesion(0, 14, 32)]).identity)"""
    features = " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", []))
    theirs = subprocess.check_output(
        [sys.executable, "-c", program, *files],
        env=os.environ | {"NPY_DISABLE_CPU_FEATURES": features},
        text=True,
    )
    ours = [
        v for scan in open_volumes(files) for v in (scan, insert_lesions(scan, [Lesion(0, 14, 32)]))
    ]
    assert theirs.split() == [volume.identity for volume in ours]
    assert len(set(theirs.split())) == 6


def test_a_batch_does_an_anonymised_case_again(scndb, tmp_path):
    case, output = tmp_path / "cases/a", tmp_path / "out"
    arguments = ["--batch", "-o", output, "--format", "dicom", "--method", "zero-filled"]
    write_series(case, phantom())
    for wanted in ("1 done", "1 skipped"):
        assert wanted in scndb("reconstruct", case.parent, *arguments)[1]
    for file in case.iterdir():
        file.write_bytes(file.read_bytes().replace(b"Phantom^Test", b"Anonymous^No"))
    assert "1 done" in scndb("reconstruct", case.parent, *arguments, "--overwrite")[1]
    assert all(b"Anonymous^No" in file.read_bytes() for file in (output / "a").iterdir())
