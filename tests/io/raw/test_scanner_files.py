"""Twix and ISMRMRD files of the same readouts."""

import pickle
from dataclasses import replace

import h5py
import nibabel
import numpy as np
import pytest
from builders import coil_kspace, phantom
from raw_builders import PATIENT, Protocol, Readout, close, readouts_of, write_mrd, write_twix

from napari_scndb import InputError, open_volumes, reconstruct, save
from napari_scndb.io.formats import recognises
from napari_scndb.physics.fourier import root_sum_of_squares, to_image, to_kspace

KSPACE = coil_kspace((3, 8, 96, 48))
IMAGE = phantom((3, 96, 48))[:, 24:72]
LINES = np.arange(48)
REGULAR, CENTER = LINES % 2 == 0, abs(LINES - 23.5) < 8


def test_oversampling_noise_and_navigators_leave_the_plain_image(write):
    loud = np.full((8, 128), 1e6, "c8")
    extra = [Readout(loud, kind="noise"), Readout(loud[:, :96], 24, kind="navigator")]
    (volume,) = open_volumes(write(extra + readouts_of(KSPACE[0])))
    assert (volume.source, volume.geometry.spacing, volume.notes) == ("kspace", (4, 2, 2), ())
    close(volume.image, IMAGE[:1])


def test_averages_count_once_each_even_where_only_some_lines_have_two(write):
    noise = np.random.default_rng(0).normal(0, 5, KSPACE[0].shape) * CENTER
    twice = readouts_of(KSPACE[0] + noise) + readouts_of(KSPACE[0] - noise, CENTER, average=1)
    close(open_volumes(write(twice))[0].image, IMAGE[:1])


def test_interleaved_slices_are_put_in_their_places(write):
    readouts = [
        readout
        for counter, index in enumerate((0, 2, 1))
        for readout in readouts_of(KSPACE[index], slice=counter, position=(5, -7, 6 * index))
    ]
    (volume,) = open_volumes(write(sorted(readouts, key=lambda readout: readout.line)))
    close(volume.image, IMAGE)
    assert (volume.geometry.spacing, volume.geometry.thickness) == ((6, 2, 2), 4)
    np.testing.assert_allclose(volume.geometry.positions[:, 2], [0, 6, 12], atol=1e-4)


def test_echoes_repetitions_and_stacks_are_volumes(write):
    coronal = ((0, 0, 1), (1, 0, 0), (0, -1, 0))
    flipped = readouts_of(KSPACE[1][:, ::-1], echo=1, kind="reversed")
    readouts = readouts_of(KSPACE[0]) + flipped + readouts_of(KSPACE[2], repetition=1)
    volumes = open_volumes(write(readouts))
    assert volumes[1].name.endswith("repetition 0, echo 1")
    close(np.concatenate([volume.image for volume in volumes]), IMAGE)
    localiser = readouts_of(KSPACE[0]) + readouts_of(KSPACE[1], slice=1, directions=coronal)
    assert [volume.shape[0] for volume in open_volumes(write(localiser))] == [1, 1]


def test_a_bright_spot_is_exported_where_the_scanner_saw_it(write, tiny, tmp_path):
    """A Siemens scanner's signal is exp(+ikx), with x along its own directions."""
    turn = np.radians(20)
    read, phase = np.array([-np.cos(turn), 0, np.sin(turn)]), np.array([0, 1, 0])
    directions, middle = (read, phase, np.cross(phase, read)), np.array([10, -20, 30])
    ky, kx = np.ogrid[-48:48, -24:24]
    signal = np.exp(2j * np.pi * (ky * 14 / 192 + kx * -22 / 96) - (ky**2 / 4 + kx**2) / 200)
    path = write(readouts_of(signal[None], position=tuple(middle), directions=directions))
    (volume,) = open_volumes(path)
    result = reconstruct(volume, np.ones(48), method="zero-filled")
    file = nibabel.load(save(result, tmp_path / "out.nii"))
    spot = np.unravel_index(file.get_fdata().argmax(), file.shape)
    found = (file.affine @ [*spot, 1])[:3] * [-1, -1, 1]
    np.testing.assert_allclose(found, middle + 14 * read - 22 * phase, atol=0.01)


def test_other_vendors_directions_are_taken_as_they_stand(tmp_path):
    protocol = Protocol((96, 48), readouts=readouts_of(KSPACE[0]))
    geometry = open_volumes(write_mrd(tmp_path / "a.h5", protocol, "Other"))[0].geometry
    np.testing.assert_allclose(geometry.orientation, [0, 1, 0, -1, 0, 0])
    np.testing.assert_allclose(geometry.positions, [[48, -48, 0]])


def test_a_short_echo_and_partial_fourier_are_padded(write):
    (volume,) = open_volumes(write(readouts_of(KSPACE[0][:, 24:, 12:], center=(24, 12))))
    padded = KSPACE[0] * (LINES >= 12) * (np.arange(96) >= 24)[:, None]
    close(volume.raw.read(0), padded)
    assert (volume.source, volume.raw.full_lines.sum()) == ("kspace", 36)
    assert (volume.shape, volume.geometry.spacing) == ((1, 48, 48), (4, 2, 2))


def test_phase_oversampling_is_cropped(write):
    path = write(readouts_of(KSPACE[0]), field_of_view=(96, 64, 4), oversampling=(2, 1.5, 1))
    (volume,) = open_volumes(path)
    assert volume.geometry.spacing == (4, 2, 2)
    close(volume.image, IMAGE[:1, :, 8:40])


def integrated(plane, **others):
    kinds = {"": REGULAR & ~CENTER, "both": REGULAR & CENTER, "reference": CENTER & ~REGULAR}
    return [
        r for kind, lines in kinds.items() for r in readouts_of(plane, lines, kind=kind, **others)
    ]


def test_an_accelerated_scan_reconstructs_with_no_options(write, scndb, tiny_path, tmp_path):
    path = write(integrated(KSPACE[0]))
    (volume,) = open_volumes(path)
    assert volume.source == "undersampled"
    np.testing.assert_array_equal(volume.raw.mask, [REGULAR | CENTER])
    close(volume.raw.read(0), KSPACE[0] * (REGULAR | CENTER))
    for output in ("out.h5", "out.nii"):
        code, *printed = scndb("reconstruct", path, "-o", tmp_path / output, "--model", tiny_path)
        assert code == 0
        assert PATIENT.encode() in path.read_bytes()
        assert b"Sally" not in (tmp_path / output).read_bytes() + str(printed).encode()


def test_a_separate_reference_of_the_same_contrast_gives_its_lines(write):
    noisy = KSPACE[0] + np.random.default_rng(0).normal(0, 1, KSPACE[0].shape)
    reference = readouts_of(noisy * 3j, CENTER, kind="reference")
    (volume,) = open_volumes(write(reference + readouts_of(KSPACE[0], REGULAR)))
    kspace = volume.raw.read(0)
    close(kspace[..., REGULAR], KSPACE[0][..., REGULAR])
    close(kspace[..., ~REGULAR], (noisy * CENTER)[..., ~REGULAR], 2e-3)


@pytest.mark.parametrize("rows", [slice(None), slice(24, 72)])
def test_a_reference_of_another_contrast_only_teaches_the_coils(write, rows):
    other = to_kspace(
        to_image(KSPACE[0]) * np.linspace(0.2, 3, 48) * 50 / (phantom((1, 96, 48)) + 9)
    )
    # It counts its own lines from 0, and may have fewer samples.
    reference = readouts_of(other[:, rows, CENTER], kind="reference")
    echoes = readouts_of(KSPACE[0], REGULAR) + readouts_of(KSPACE[2], REGULAR, echo=1)
    for volume, truth in zip(open_volumes(write(reference + echoes)), KSPACE[::2], strict=True):
        np.testing.assert_array_equal(volume.raw.mask, [REGULAR | CENTER])
        assert "ghosts" not in volume.notes[0]
        filled, wanted = (k[..., CENTER & ~REGULAR] for k in (volume.raw.read(0), truth))
        assert np.linalg.norm(filled - wanted) < 0.1 * np.linalg.norm(wanted)


def test_coils_that_cannot_fill_the_centre_are_told(write):
    alike = to_kspace(np.random.default_rng(0).uniform(0, 1, (1, 96, 48)) ** 8).repeat(2, axis=0)
    reference = readouts_of(np.roll(alike, 3, 1), CENTER, kind="reference")
    (volume,) = open_volumes(write(reference + readouts_of(alike, REGULAR)))
    assert "expect ghosts" in volume.notes[0]


def slab_readouts(n_partitions=8, readouts=readouts_of, kept=lambda partition: True):
    images = to_image(coil_kspace((n_partitions, 8, 96, 48)))
    images *= np.hanning(n_partitions + 2)[1:-1, None, None, None]
    planes = np.fft.fftshift(
        np.fft.fft(np.fft.ifftshift(to_kspace(images), 0), axis=0, norm="ortho"), 0
    )
    listed = [r for p, plane in enumerate(planes) if kept(p) for r in readouts(plane, partition=p)]
    return listed, images


def test_a_3d_scan_becomes_slices_without_its_oversampling(write):
    readouts, images = slab_readouts()
    path = write(readouts, (96, 48, 8), field_of_view=(96, 96, 18), oversampling=(2, 1, 4 / 3))
    (volume,) = open_volumes(path)
    close(pickle.loads(pickle.dumps(volume)).image, root_sum_of_squares(images)[1:7, 24:72])
    np.testing.assert_allclose(volume.geometry.spacing, (3, 2, 2))
    np.testing.assert_allclose(volume.geometry.positions[:, 2], [9, 6, 3, 0, -3, -6], atol=1e-4)


def test_a_3d_scan_may_skip_lines(write):
    readouts, images = slab_readouts(readouts=integrated)
    (volume,) = open_volumes(write(readouts, (96, 48, 8)))
    np.testing.assert_array_equal(volume.raw.mask, [REGULAR | CENTER] * 8)
    close(abs(volume.raw.read(2)), abs(to_kspace(images[2]) * (REGULAR | CENTER)))


def test_a_3d_scan_may_have_a_thin_reference(write):
    readouts, images = slab_readouts(readouts=lambda k, **p: readouts_of(k, REGULAR, **p))
    reference, _ = slab_readouts(
        readouts=lambda k, **p: readouts_of(k, CENTER, kind="reference", **p),
        kept=lambda partition: 2 <= partition < 6,
    )
    (volume,) = open_volumes(write(reference + readouts, (96, 48, 8)))
    close(abs(volume.raw.read(3)), abs(to_kspace(images[3]) * (REGULAR | CENTER)), 0.03)


PLAIN = readouts_of(KSPACE[0])


@pytest.mark.parametrize(
    ("readouts", "others", "cause"),
    [
        ([replace(r, kind="reversed" * (r.line % 2)) for r in PLAIN], {}, "EPI"),
        (PLAIN, {"trajectory": "radial"}, "radial"),
        ([replace(PLAIN[24], line=line) for line in LINES], {}, "radial"),
        ([replace(r, line=0) for r in PLAIN], {}, "cannot be sorted"),
        ([replace(r, kind="noise") for r in PLAIN], {}, "no imaging lines"),
        ([*PLAIN, replace(PLAIN[0], line=60_000)], {}, "too large"),
        (
            [replace(r, partition=1300 * r.line) for r in PLAIN],
            {"matrix": (96, 48, 9)},
            "too large",
        ),
    ],
)
def test_refusals_name_the_file_and_the_cause(write, readouts, others, cause):
    with pytest.raises(InputError, match=rf"scan\.\w+: .*{cause}"):
        open_volumes(write(readouts, **others))


@pytest.mark.parametrize("version", ["ve", "vb"])
def test_a_file_cut_between_two_readouts_is_not_taken_for_partial_fourier(tmp_path, version):
    path = write_twix(tmp_path / "a.dat", Protocol((96, 48), readouts=PLAIN), version=version)
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(PLAIN[40].samples[-1].astype("<c8").tobytes()) + 96 * 8])
    with pytest.raises(InputError, match="cut short"):
        open_volumes(path)


def test_of_several_measurements_only_the_adjustments_are_left_out(tmp_path):
    noise = [replace(r, kind="noise") for r in PLAIN]
    adjustment, first, silent, last = (
        Protocol((96, 48), readouts=readouts, name=name)
        for name, readouts in [
            ("AdjCoilSens", PLAIN),
            ("gre", PLAIN),
            ("noise", noise),
            ("gre", readouts_of(KSPACE[1])),
        ]
    )
    (volume,) = open_volumes(write_twix(tmp_path / "a.dat", adjustment, last))
    close(volume.image, IMAGE[1:2])
    skipped = []
    volumes = open_volumes(write_twix(tmp_path / "b.dat", first, silent, last), skipped.append)
    assert [volume.name for volume in volumes] == ["b.dat, measurement 0", "b.dat, measurement 2"]
    assert "measurement 1" in skipped[0]


def test_absurd_counts_are_refused_before_reading(tmp_path):
    path = write_mrd(tmp_path / "a.h5", Protocol((96, 48), readouts=PLAIN))
    for count, cause in ((10**6, "cut short"), (10**9, "too large")):
        with h5py.File(path, "a") as file:
            file["dataset/data"].resize(count, 0)
        with pytest.raises(InputError, match=cause):
            open_volumes(path)
    path = write_twix(tmp_path / "a.dat", Protocol((96, 48), readouts=PLAIN), version="vb")
    with path.open("r+b") as file:
        file.write((2**31).to_bytes(4, "little"))
        file.truncate(2**32)  # sparse: it takes no room
    with pytest.raises(InputError, match="header's limit"):
        open_volumes(path)


def test_other_dat_files_are_not_claimed(write, tmp_path):
    assert recognises(write(PLAIN))
    (tmp_path / "table.dat").write_text("1 2 3\n" * 50)
    assert not recognises(tmp_path / "table.dat")
