"""What we take from the protocol of a twix measurement, read with twixtools' parser."""

import contextlib
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from twixtools import twixprot

from napari_scndb.errors import InputError
from napari_scndb.io.raw.kspace import Header, Space, multiband, not_cartesian
from napari_scndb.io.raw.scanner.gain import stated_gains
from napari_scndb.io.raw.scanner.grid import lengths

_TRAJECTORIES = {2: "radial", 4: "spiral", 8: "BLADE"}
_SPECTROSCOPY = re.compile(r"(?<![a-z])(svs|csi|fid)(?![a-z])")


@dataclass(frozen=True, eq=False)
class TwixProtocol:
    """``parts`` has each of the header's buffers, parsed and, under ``_raw``, as text."""

    parts: dict[str, Any]

    @classmethod
    def read(cls, path: Path, file: BinaryIO) -> "TwixProtocol":
        """Refuses what is no Cartesian image of single slices."""
        with contextlib.redirect_stdout(io.StringIO()):  # it prints its complaints
            protocol = cls(twixprot.parse_twix_hdr(file))
        if trajectory := _TRAJECTORIES.get(protocol._setting("sKSpace", "ucTrajectory")):
            raise not_cartesian(path, trajectory)
        if not protocol.is_pulseq:
            if _SPECTROSCOPY.search(protocol._sequence):
                raise InputError(f"{path}: MR spectroscopy, not an image")
            if protocol._setting("sSliceAcceleration", "lMultiBandFactor") > 1:
                raise multiband(path)
        return protocol

    @property
    def is_pulseq(self) -> bool:
        """Its protocol only starts the interpreter: the sequence file sets all else."""
        return "pulseq" in self._sequence

    def gains(self) -> NDArray | None:
        """For each coil, the factor on readouts with the flag RAWDATACORRECTION."""
        return stated_gains(text for name, text in self.parts.items() if name.endswith("_raw"))

    def header(self, image: NDArray) -> Header:
        """The protocol gives the fields of view. Its matrix counts where readouts come close."""
        rate = self._setting("sPat", "lAccelFactPE") or 1
        if self.is_pulseq:
            return Header(acceleration=rate)
        first = (self._setting("sSliceArray", "asSlice") or [{}])[0]
        shown = [float(first.get(key, 0)) for key in ("dReadoutFOV", "dPhaseFOV", "dThickness")]
        # VB lacks the first name of the last two.
        factors = [
            self._number("flReadoutOSFactor") or 2,
            1 + self._number("flPhaseOS", "phaseOversampling", "dPhaseOversamplingForDialog"),
            1 + self._number("flSliceOS", "dSliceOversamplingForDialog"),
        ]
        before, after = (int(part.max()) for part in lengths(image))
        planned = factors[0] * self._setting("sKSpace", "lBaseResolution")
        sizes = [_full_size(before + after, before, planned)]
        for counter, key in (("line", "lPhaseEncodingLines"), ("partition", "lPartitions")):
            count, center = int(image[counter].max()) + 1, int(image[f"center_{counter}"].max())
            sizes.append(_full_size(count, center, self._setting("sKSpace", key)))
        lines = self._setting("sKSpace", "lPhaseEncodingLines")
        if rate > 1 and abs(sizes[1] * rate - lines) <= rate:
            sizes[1] = lines  # the counters number only the measured lines
        return Header(
            Space(tuple(sizes), tuple(np.multiply(shown, factors).tolist())),
            Space(field_of_view=tuple(shown)),
            thickness=shown[2],
            acceleration=rate,
            partition_acceleration=self._setting("sPat", "lAccelFact3D") or 1,
        )

    @property
    def _sequence(self) -> str:
        return str(self.parts.get("MeasYaps", {}).get("tSequenceFileName")).lower()

    def _setting(self, group: str, name: str) -> Any:
        """A setting of zero has no line."""
        return self.parts.get("MeasYaps", {}).get(group, {}).get(name, 0)

    def _number(self, *names: str) -> float:
        """The first of these that is not zero, wherever it stands."""
        for name in names:
            found = (self.parts.get(part, {}).get(name) for part in ("Dicom", "Meas", "Config"))
            for value in (*found, self._setting("sKSpace", name)):
                if isinstance(value, float) and value:
                    return value
        return 0


def _full_size(count: int, center: int, planned: float) -> int:
    """With what partial Fourier left out. Acceleration can skip the last few lines as well."""
    symmetric = count if center in (0, count // 2) else 2 * max(center, count - center)
    return int(planned) if count <= planned <= 1.05 * symmetric + 1 else symmetric
