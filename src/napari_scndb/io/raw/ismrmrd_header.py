"""The few facts that we take from ISMRMRD's XML header, which fastMRI's files have too."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from napari_scndb.io.raw.kspace import Header, Space, echo_planar, multiband, not_cartesian


@dataclass(frozen=True)
class EncodingSpace:
    """One of a header's encoding spaces. Headers vary, so every part of it is optional."""

    element: ElementTree.Element

    def number(self, path: str) -> float:
        """Zero where the header has none."""
        return float(_text(self.element, path) or 0)

    def limit(self, name: str, step: int = 1) -> int | None:
        text = _text(self.element, f"encodingLimits/kspace_encoding_step_{step}/{name}")
        return int(float(text)) if text else None

    @property
    def trajectory(self) -> str:
        return _text(self.element, "trajectory").lower()

    def header(self, path: Path) -> Header:
        """The spaces and the slices' spacing of a Cartesian scan."""
        if self.trajectory == "epi":
            raise echo_planar(path)
        # Converters say "other" for whatever they do not know, so the data must tell.
        if self.trajectory not in ("", "cartesian", "other"):
            raise not_cartesian(path, self.trajectory)
        if self.number("parallelImaging/multiband/multiband_factor") > 1:
            raise multiband(path)
        encoded, recon = self._space("encodedSpace"), self._space("reconSpace")
        thickness = self.number("sliceThickness") or recon.field_of_view[2]
        return Header(
            encoded,
            recon,
            slice_step=self.number("spacingBetweenSlices"),
            thickness=thickness or encoded.field_of_view[2],
            acceleration=self._acceleration(1),
            partition_acceleration=self._acceleration(2),
        )

    def _acceleration(self, step: int) -> int:
        factor = f"parallelImaging/accelerationFactor/kspace_encoding_step_{step}"
        return int(self.number(factor) or 1)

    def _space(self, name: str) -> Space:
        return Space(
            tuple(int(self.number(f"{name}/matrixSize/{axis}")) for axis in "xyz"),
            tuple(self.number(f"{name}/fieldOfView_mm/{axis}") for axis in "xyz"),
        )


def parse_header(xml: bytes | str) -> tuple[list[EncodingSpace], str]:
    """The encoding spaces, at least one, and the scanner's vendor."""
    root = ElementTree.fromstring(xml)
    elements = root.findall("{*}encoding") or [ElementTree.Element("encoding")]
    return [*map(EncodingSpace, elements)], _text(root, "acquisitionSystemInformation/systemVendor")


def appended_protocols(xml: bytes | str) -> Iterator[str]:
    """The scanner's own headers, which ``siemens_to_ismrmrd --bufferAppend`` keeps."""
    for parameter in ElementTree.fromstring(xml).iterfind(
        "{*}userParameters/{*}userParameterBase64"
    ):
        if _text(parameter, "name").startswith("SiemensBuffer"):
            yield base64.b64decode(_text(parameter, "value")).decode("latin1")


def _text(element: ElementTree.Element, path: str) -> str:
    return element.findtext("/".join(f"{{*}}{tag}" for tag in path.split("/")), "").strip()
