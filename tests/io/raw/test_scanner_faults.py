"""Scanner files whose readouts are not simply what their counters and headers say."""

from dataclasses import replace

import numpy as np
import pytest
from builders import coil_kspace, phantom
from raw_builders import Protocol, Readout, close, complex_noise, readouts_of, write_mrd, write_twix

from napari_scndb import InputError, open_volumes
from napari_scndb.physics.fourier import root_sum_of_squares, to_image, to_kspace

KSPACE = coil_kspace((1, 8, 96, 48))[0]
IMAGE = phantom((1, 96, 48))[:, 24:72]
OTHER = to_kspace(np.roll(to_image(KSPACE)[:, ::-1], 4, axis=2))
LINES = np.arange(48)
EVEN, CENTER = LINES % 2 == 0, abs(LINES - 23.5) < 12
GAINS = (2 + 0.1 * np.arange(8)) * np.exp(0.3j * np.arange(8))


@pytest.fixture
def opened_mrd(tmp_path):
    def opened(readouts, vendor="Siemens", matrix=(96, 48), encoded=None, **others):
        protocol = Protocol(matrix, readouts=readouts, **others)
        return open_volumes(write_mrd(tmp_path / "scan.h5", protocol, vendor, encoded))

    return opened


def relative_error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def by_turns(*planes):
    return np.stack(planes, axis=-1).reshape(8, 96, -1)


ORDERS = {
    "echoes": by_turns(KSPACE, 0.8j * KSPACE, -0.6 * KSPACE),
    "averages": by_turns(KSPACE, KSPACE + 0.1 * complex_noise(*KSPACE.shape)),
    "slices in a row": np.concatenate([KSPACE, OTHER], axis=-1),
    "centric": KSPACE[..., np.argsort(abs(LINES - 24), kind="stable")],
    "echo train": KSPACE[..., LINES.reshape(6, 8).T.ravel()],
}


def pulseq(tmp_path, kspace):
    protocol = Protocol((96, 48), name="pulseq", readouts=readouts_of(kspace, center=(48, 0)))
    return open_volumes(write_twix(tmp_path / "scan.dat", protocol))[0]


@pytest.mark.parametrize("order", ORDERS)
def test_lines_out_of_order_are_refused_without_labels_and_else_told(tmp_path, order):
    with pytest.raises(InputError, match=r"cannot be sorted.*LIN"):
        pulseq(tmp_path, ORDERS[order])
    for stored in (ORDERS[order], ORDERS[order].swapaxes(1, 2)):
        np.save(tmp_path / "a.npy", stored)
        (volume,) = open_volumes(tmp_path / "a.npy", axes="coil,row,column", domain="kspace")
        assert "not in the order of k-space" in volume.notes[0]


@pytest.mark.parametrize(
    "kspace", [by_turns(KSPACE, OTHER), np.where(EVEN, KSPACE, KSPACE[:, ::-1])], ids=["2", "EPI"]
)
def test_unlabelled_slices_and_directions_by_turns_do_not_pass_in_silence(tmp_path, kspace):
    assert len(pulseq(tmp_path, KSPACE).notes) == 1
    try:
        said = " ".join(pulseq(tmp_path, kspace).notes)
    except InputError as error:
        said = str(error)
    assert "by turns" in said


@pytest.mark.parametrize("rate", [2, 3])
def test_lines_that_are_counted_without_their_gaps_are_spread_out(write, rate):
    readouts = readouts_of(KSPACE[..., ::rate])
    (volume,) = open_volumes(write(readouts, acceleration=rate))
    close(volume.raw.read(0), KSPACE * (LINES % rate == 0))
    assert (volume.source, volume.geometry.spacing) == ("undersampled", (4, 2, 2))
    assert f"{rate} lines apart" in volume.notes[0]


def test_an_accelerated_pulseq_scan_without_labels_is_told(tmp_path):
    readouts = readouts_of(KSPACE[..., EVEN | CENTER])
    protocol = Protocol((96, 48), name="pulseq", readouts=readouts, acceleration=2)
    assert "2× acceleration" in open_volumes(write_twix(tmp_path / "a.dat", protocol))[0].notes[1]


def test_a_line_that_is_all_spikes_is_no_centre(opened_mrd):
    spiked = (KSPACE + 3 * abs(KSPACE).max() * complex_noise(8, 96, 1) * (LINES == 40)).astype("c8")
    close(opened_mrd(readouts_of(spiked))[0].raw.read(0), spiked)


def test_a_field_of_view_that_is_reduced_for_sense_is_widened(opened_mrd):
    readouts = readouts_of(KSPACE[..., ::2])
    (volume,) = opened_mrd(readouts, encoded=((96, 24, 1), (192, 48, 4)), acceleration=2)
    close(volume.raw.read(0), KSPACE * EVEN)
    assert volume.geometry.spacing == (4, 2, 2)


def test_a_full_scan_under_an_accelerated_header_stays_full(write):
    (volume,) = open_volumes(write(readouts_of(KSPACE), acceleration=2))
    close(volume.image, IMAGE)
    assert "taken as fully sampled" in volume.notes[0]


@pytest.mark.parametrize("signs", [(-1) ** LINES, (-1) ** np.arange(96)[:, None]])
@pytest.mark.parametrize("lines", [LINES >= 0, EVEN | CENTER])
def test_alternating_signs_are_undone(opened_mrd, signs, lines):
    (volume,) = opened_mrd(readouts_of(KSPACE * signs, lines))
    close(volume.raw.read(0), KSPACE * lines)
    assert "two halves" in volume.notes[0]


def test_two_legs_that_fold_over_at_the_edges_keep_their_sides(opened_mrd):
    y, x = np.ogrid[-48:48, -48:48]
    legs = np.hypot(y, abs(x) - 15) < 10.5
    coils = np.stack([legs * np.exp(-(((x - at) / 16) ** 2)) for at in (-30, -10, 10, 30)])
    kspace = (to_kspace(coils)[..., ::2] + 0.01 * complex_noise(4, 96, 48)).astype("c8")
    (volume,) = opened_mrd(readouts_of(kspace))
    close(volume.raw.read(0), kspace)


def slab(n_slices=8):
    images = to_image(KSPACE) * np.hanning(n_slices + 2)[1:-1, None, None, None] ** 2
    planes = np.fft.fft(np.fft.ifftshift(to_kspace(images), 0), axis=0, norm="ortho")
    return np.fft.fftshift(planes, 0), root_sum_of_squares(images)


def test_partitions_that_alternate_in_sign_give_the_slab_in_one_piece(opened_mrd, tmp_path):
    planes, images = slab()
    planes *= (-1) ** np.arange(8)[:, None, None, None]
    readouts = [r for p, plane in enumerate(planes) for r in readouts_of(plane, partition=p)]
    close(opened_mrd(readouts, matrix=(96, 48, 8))[0].image, images[:, 24:72])
    np.save(tmp_path / "a.npy", planes)
    (volume,) = open_volumes(tmp_path / "a.npy", axes="partition,coil,row,column")
    close(volume.image, images)
    assert "every other partition" in volume.notes[0]


def switched(lines=LINES >= 0):
    is_low = abs(LINES - 24) < 5
    low = readouts_of(KSPACE / GAINS[:, None, None], lines & is_low, kind="switched")
    return readouts_of(KSPACE, lines & ~is_low) + low


@pytest.mark.parametrize("version", ["ve", "vb"])
def test_gain_switched_lines_take_the_factors_of_the_protocol(tmp_path, version):
    protocol = Protocol((96, 48), readouts=switched(), gains=tuple(GAINS))
    (volume,) = open_volumes(write_twix(tmp_path / "a.dat", protocol, version=version))
    close(volume.raw.read(0), KSPACE)
    assert not volume.notes


@pytest.mark.parametrize("lines", [LINES >= 0, EVEN | CENTER])
def test_the_factors_that_siemens_converter_drops_are_estimated(opened_mrd, lines):
    (volume,) = opened_mrd(switched(lines))
    assert relative_error(volume.raw.read(0), KSPACE * lines) < 0.03
    assert "estimated" in volume.notes[0]


def test_a_protocol_that_the_converter_appended_gives_the_factors(tmp_path):
    path = write_mrd(tmp_path / "a.h5", Protocol((96, 48), readouts=switched(), gains=tuple(GAINS)))
    close(open_volumes(path)[0].raw.read(0), KSPACE)


def test_a_true_scan_of_the_surface_coils_is_left_out(opened_mrd):
    (volume,) = opened_mrd(readouts_of(OTHER, CENTER, kind="switched") + readouts_of(KSPACE))
    close(volume.image, IMAGE)


@pytest.mark.parametrize("drift", [0.5, np.pi, np.linspace(0, 3, 48)], ids=["", "pi", "growing"])
def test_averages_that_drift_in_phase_keep_their_signal(opened_mrd, drift):
    planes = (KSPACE * np.exp(1j * drift * number) for number in range(3))
    readouts = [r for n, plane in enumerate(planes) for r in readouts_of(plane, average=n)]
    assert relative_error(opened_mrd(readouts)[0].image, IMAGE) < 0.02


def test_averages_without_drift_are_the_plain_mean_to_the_bit(opened_mrd):
    one, other = ((KSPACE + 20 * complex_noise(8, 96, 48, seed=s)).astype("c8") for s in (1, 2))
    (volume,) = opened_mrd(readouts_of(one) + readouts_of(other, average=1))
    np.testing.assert_array_equal(volume.raw.read(0), (one + other) / 2)


@pytest.mark.parametrize("drift", [0, 1, 3])
def test_averages_that_take_the_lines_by_turns_need_no_reference(opened_mrd, drift):
    readouts = readouts_of(OTHER, CENTER, kind="reference") + readouts_of(KSPACE, EVEN)
    readouts += readouts_of(KSPACE * np.exp(1j * drift), ~EVEN, average=1)
    (volume,) = opened_mrd(readouts, acceleration=2)
    assert relative_error(volume.image, IMAGE) < (0.05 if drift else 1e-5)
    assert not volume.notes


def test_an_echo_that_needs_no_reference_borrows_none(opened_mrd):
    readouts = readouts_of(OTHER, CENTER, kind="reference") + readouts_of(KSPACE)
    close(opened_mrd(readouts + readouts_of(KSPACE, echo=1))[1].image, IMAGE)


@pytest.mark.parametrize("rate", [2, 3])
def test_frames_calibrate_each_other_and_keep_their_own_contrast(opened_mrd, rate):
    frames = [KSPACE * (1 + 0.02 * number) for number in range(2 * rate)]
    volumes = opened_mrd(
        [
            readout
            for number, frame in enumerate(frames)
            for readout in readouts_of(frame, LINES % rate == number % rate, repetition=number)
        ]
    )
    for number, (volume, frame) in enumerate(zip(volumes, frames, strict=True)):
        lines = CENTER | (LINES % rate == number % rate)
        np.testing.assert_array_equal(volume.raw.mask, [lines])
        assert relative_error(volume.raw.read(0), frame * lines) < 0.03 * rate


def test_multiband_is_refused(write):
    with pytest.raises(InputError, match="multiband"):
        open_volumes(write(readouts_of(KSPACE), multiband=2))


@pytest.mark.parametrize(
    ("readouts", "name"),
    [
        ([Readout(KSPACE[..., 24], average=n) for n in range(4)], "gre"),
        ([Readout(np.ones((1, 4096)), line) for line in range(4)], "gre"),
        (readouts_of(KSPACE[:, 48:], center=(0, 24)), "gre"),
        (readouts_of(KSPACE), "csi_se"),
    ],
    ids=["one voxel", "long", "decays", "by name"],
)
def test_spectroscopy_is_refused_by_name(tmp_path, readouts, name):
    path = write_twix(tmp_path / "a.dat", Protocol((96, 48), name=name, readouts=readouts))
    with pytest.raises(InputError, match="spectroscopy"):
        open_volumes(path)


@pytest.mark.parametrize("first", [0, 24])
def test_oversampling_that_the_header_does_not_count_is_cropped(opened_mrd, first):
    readouts = readouts_of(KSPACE[:, first:], center=(48 - first, 24))
    (volume,) = opened_mrd(readouts, encoded=((48, 48, 1), (96, 96, 4)))
    close(volume.raw.read(0)[:, first:], KSPACE[:, first:])
    assert (volume.shape, volume.geometry.spacing) == ((1, 48, 48), (4, 2, 2))


def test_philips_matrix_is_the_interpolated_one(opened_mrd):
    (volume,) = opened_mrd(readouts_of(KSPACE), "PHILIPS", matrix=(192, 96))
    close(2 * volume.image[:, ::2, ::2], IMAGE)
    assert volume.geometry.spacing == (4, 1, 1)


@pytest.mark.parametrize("is_transformed", [False, True])
def test_ge_counts_the_planes_of_a_slab_as_slices(opened_mrd, is_transformed):
    planes, images = slab()
    if is_transformed:
        planes = np.fft.fftshift(np.fft.ifft(np.fft.ifftshift(planes, 0), axis=0, norm="ortho"), 0)
    readouts = [r for p, plane in enumerate(planes) for r in readouts_of(plane, slice=p)]
    (volume,) = opened_mrd(readouts, "GE MEDICAL SYSTEMS", (96, 48, 8))
    close(volume.image, images[:, 24:72])
    assert volume.geometry.spacing == (4, 2, 2)


def test_siemens_true_centre_is_in_a_user_counter(opened_mrd):
    short, labels = KSPACE[..., 12:], {"center": (48, 24), "user": (0, 0, 0, 0, 0, 12, 0, 0)}
    reference = readouts_of(short, abs(LINES[:36] - 11.5) < 6, kind="reference", **labels)
    (volume,) = opened_mrd(reference + readouts_of(short, EVEN[:36], **labels))
    close(volume.raw.read(0), KSPACE * ((EVEN | (abs(LINES - 23.5) < 6)) & (LINES >= 12)), 1e-4)


def test_user_counters_make_volumes_only_where_they_tell_readouts_apart(opened_mrd):
    second = readouts_of(2 * KSPACE, user=(0, 1, 0, 0, 0, 0, 0, 0))
    readouts = readouts_of(KSPACE) + second
    readouts = [
        replace(r, user=(r.line % 2, r.user[1], n, *r.user[3:])) for n, r in enumerate(readouts)
    ]
    close(
        np.concatenate([volume.image for volume in opened_mrd(readouts)]), [IMAGE[0], 2 * IMAGE[0]]
    )


def with_trajectory(point_of):
    return [
        replace(
            r,
            trajectory=np.column_stack(
                np.broadcast_arrays(*point_of(np.arange(-48, 48) / 2, r.line - 24))
            ),
        )
        for r in readouts_of(KSPACE)
    ]


def test_a_cartesian_scan_may_be_labelled_other(opened_mrd):
    for readouts in (readouts_of(KSPACE), with_trajectory(lambda kx, ky: (kx, ky))):
        close(opened_mrd(readouts, trajectory="other")[0].image, IMAGE)


def test_the_trajectory_sorts_lines_whose_counters_do_not(opened_mrd):
    readouts = with_trajectory(lambda kx, ky: (kx / 48, ky / 48))
    centric = sorted(readouts, key=lambda readout: abs(readout.line - 24))
    (volume,) = opened_mrd([replace(r, line=n) for n, r in enumerate(centric)], trajectory="other")
    close(volume.raw.read(0), KSPACE)


@pytest.mark.parametrize("label", ["cartesian", "other"])
@pytest.mark.parametrize(
    ("point_of", "cause"),
    [
        (lambda k, n: (k * np.cos(n / 15), k * np.sin(n / 15)), "radial"),
        (lambda k, n: ((k + 24) * np.cos(k + n), (k + 24) * np.sin(k + n)), "spiral"),
    ],
)
def test_a_stored_trajectory_outranks_the_label(opened_mrd, label, point_of, cause):
    with pytest.raises(InputError, match=f"is {cause}.*by its trajectory"):
        opened_mrd(with_trajectory(point_of), trajectory=label)


def noise_readouts(coils=8):
    noise = complex_noise(20, coils, 96) * np.where(np.arange(coils) == 1, 10, 1)[:, None]
    return [Readout(samples, kind="noise") for samples in noise]


def test_a_noise_scan_gives_the_covariance_and_leaves_kspace_alone(write):
    (volume,) = open_volumes(write(noise_readouts(2) + noise_readouts() + readouts_of(KSPACE)))
    variances = volume.raw.noise_covariance.diagonal().real
    np.testing.assert_allclose(variances / np.median(variances), [1, 100, *[1] * 6], rtol=0.1)
    close(volume.raw.read(0), KSPACE)


def test_the_noise_scan_of_an_adjustment_serves_the_scan(tmp_path):
    adjustment = Protocol((96, 48), name="AdjCoilSens", readouts=noise_readouts())
    scan = Protocol((96, 48), readouts=readouts_of(KSPACE))
    (volume,) = open_volumes(write_twix(tmp_path / "a.dat", adjustment, scan))
    assert volume.raw.noise_covariance.diagonal().real.argmax() == 1
