"""The few facts that we take from ISMRMRD's XML header, which fastMRI's files have too."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from napari_scndb.io.raw.kspace import Header, Space, echo_planar, not_cartesian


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

    def header(self, path: Path) -> Header:
        """The spaces and the slices' spacing of a Cartesian scan."""
        trajectory = _text(self.element, "trajectory").lower()
        if trajectory == "epi":
            raise echo_planar(path)
        if trajectory not in ("", "cartesian"):
            raise not_cartesian(path, "non-Cartesian" if trajectory == "other" else trajectory)
        encoded, recon = self._space("encodedSpace"), self._space("reconSpace")
        thickness = self.number("sliceThickness") or recon.field_of_view[2]
        return Header(
            encoded,
            recon,
            slice_step=self.number("spacingBetweenSlices"),
            thickness=thickness or encoded.field_of_view[2],
        )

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


def _text(element: ElementTree.Element, path: str) -> str:
    return element.findtext("/".join(f"{{*}}{tag}" for tag in path.split("/")), "").strip()
