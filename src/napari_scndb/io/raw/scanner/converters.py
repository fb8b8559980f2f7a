"""Where the vendors' converters to ISMRMRD depart from the standard's letter."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from napari_scndb.io.raw.kspace import Header
from napari_scndb.io.raw.scanner.grid import lengths
from napari_scndb.io.raw.scanner.readouts import Measurement, places, ranks

# GE's converter gives a slab the field of view of one slice. No slab is this thin.
_THICKEST_SLICE_MM = 10


class Converter:
    """What holds for any writer."""

    user_counters = range(8)

    def correction_scans(
        self, readouts: NDArray, counters: dict[str, NDArray], kept: NDArray
    ) -> NDArray[np.bool_]:
        """The readouts that measure the surface coils, and are no part of an image."""
        return readouts["is_gain_switched"]

    def header(self, header: Header, image: NDArray) -> Header:
        """Scanners stream twofold oversampled readouts under a matrix that does not count that."""
        encoded, samples = header.encoded, 2 * int(max(part.max() for part in lengths(image)))
        if abs(samples - 2 * encoded.matrix[0]) > 2:
            return header
        is_wide = encoded.field_of_view[0] > 1.5 * header.recon.field_of_view[0] > 0
        recon = header.recon if any(header.recon.matrix) else encoded
        note = "the readouts have twice the header's samples; they are cropped as oversampled"
        encoded = encoded.scaled(0, 2, 1 if is_wide else 2)
        return replace(header, encoded=encoded, recon=recon, notes=(note,))

    def measurement(self, measurement: Measurement, header: Header, user: NDArray) -> Measurement:
        """With the ``[readout, 8]`` user counters that tell readouts of one place apart."""
        readouts, counters = measurement.readouts, dict(measurement.counters)
        is_image = readouts["is_image"]
        for number in self.user_counters:
            values = user[is_image, number]
            if not np.ptp(values):
                continue
            keys = ranks(*places(readouts), *counters.values())[is_image]
            # One that runs along with the lines, or counts the readouts, labels no volumes.
            repeats = np.bincount(keys).max()
            if len(np.unique(values)) <= repeats and ranks(keys, values).max() >= len(set(keys)):
                counters[f"user{number}"] = user[:, number]
        return replace(measurement, counters=counters)


class Siemens(Converter):
    """``siemens_to_ismrmrd`` puts the centre line and partition into the user counters 5 and 6."""

    user_counters = range(5)

    def correction_scans(
        self, readouts: NDArray, counters: dict[str, NDArray], kept: NDArray
    ) -> NDArray[np.bool_]:
        """It also gives that flag to gain-switched lines. Those fill a gap among the others."""
        flagged = readouts["is_gain_switched"]
        ours, others = kept & flagged, kept & ~flagged
        if not (ours.any() and others.any()):
            return np.zeros_like(flagged)
        keys = ranks(*places(readouts), readouts["is_image"], *counters.values())
        shapes = ranks(readouts["coils"], readouts["samples"])
        is_alike = np.isin(shapes, shapes[others])
        is_repeated = np.isin(keys[ours & is_alike], keys[others]).sum() > 0.1 * ours.sum()
        return flagged if is_repeated else flagged & ~is_alike

    def measurement(self, measurement: Measurement, header: Header, user: NDArray) -> Measurement:
        """The header's centre is half the matrix, which is wrong under partial Fourier."""
        readouts = measurement.readouts.copy()
        is_image = readouts["is_image"]
        for counter, centers in {"line": user[:, 5], "partition": user[:, 6]}.items():
            if not np.ptp(centers[is_image]) and centers[is_image][0] <= readouts[counter].max():
                stated = f"center_{counter}"
                readouts[stated] = np.where(centers, centers, readouts[stated])
        return super().measurement(replace(measurement, readouts=readouts), header, user)


class Philips(Converter):
    def header(self, header: Header, image: NDArray) -> Header:
        """``philips_to_ismrmrd`` gives the interpolated matrix, so a short readout is coarse."""
        return replace(header, has_whole_readout=True)


class GeneralElectric(Converter):
    """``ge_to_ismrmrd`` counts the planes of a 3-D scan as slices, transformed or not."""

    def header(self, header: Header, image: NDArray) -> Header:
        header = super().header(header, image)
        encoded = header.encoded
        if not np.ptp(image["partition"]) or encoded.field_of_view[2] > _THICKEST_SLICE_MM:
            return header
        size = max(encoded.matrix[2], int(image["partition"].max()) + 1)
        encoded = encoded.scaled(2, field_of_view=size)
        sizes = (*header.recon.field_of_view[:2], encoded.field_of_view[2])
        return replace(header, encoded=encoded, recon=replace(header.recon, field_of_view=sizes))

    def measurement(self, measurement: Measurement, header: Header, user: NDArray) -> Measurement:
        readouts = measurement.readouts.copy()
        is_stack = np.ptp(readouts["slice"]) and not np.ptp(readouts["partition"])
        if header.encoded.matrix[2] > 1 and is_stack and _slices_are_partitions(measurement):
            readouts["partition"], readouts["slice"] = readouts["slice"], 0
            readouts["position"] = np.median(readouts["position"], axis=0)
        return super().measurement(replace(measurement, readouts=readouts), header, user)


def _slices_are_partitions(measurement: Measurement) -> bool:
    """K-space is the side of the Fourier transform on which a few planes hold the power."""
    image = measurement.readouts[measurement.readouts["is_image"]]
    distances = np.abs(image["line"] - (image["center_line"].max() or image["line"].max() // 2))
    central = image[image["line"] == image["line"][distances.argmin()]]
    central = central[np.unique(central["slice"], return_index=True)[1]]
    values = np.stack(list(measurement.fetch(central))).astype(np.complex128)
    stored, transformed = (
        np.square(np.square(np.abs(part)).sum(axis=(1, 2))).sum()
        for part in (values, fft.fft(values, axis=0, norm="ortho"))
    )
    return bool(stored > transformed)


def converter_of(vendor: str) -> Converter:
    kinds = {"siemens": Siemens, "philips": Philips, r"^ge\b|^gehc|general elec": GeneralElectric}
    found = (kind for pattern, kind in kinds.items() if re.search(pattern, vendor, re.IGNORECASE))
    return next(found, Converter)()
