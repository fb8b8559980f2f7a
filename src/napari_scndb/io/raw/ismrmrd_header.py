"""The few facts that we take from a fastMRI file's XML header."""

from dataclasses import dataclass
from xml.etree import ElementTree

_NAMESPACE = {"": "http://www.ismrm.org/ISMRMRD"}


@dataclass(frozen=True)
class Header:
    """Each field is None where the header does not give it."""

    crop: tuple[int, int] | None = None
    acquired_columns: tuple[int, int] | None = None
    spacing: tuple[float, float, float] | None = None
    thickness: float | None = None
    trajectory: str | None = None


def parse_header(xml: bytes | str) -> Header:
    root = ElementTree.fromstring(xml)
    namespace = _NAMESPACE if root.tag.startswith("{") else None

    def number(path: str) -> float | None:
        text = root.findtext(f"encoding/{path}", namespaces=namespace)
        return float(text) if text else None

    rows, columns = (number(f"reconSpace/matrixSize/{axis}") for axis in "xy")
    height, width, thickness = (number(f"reconSpace/fieldOfView_mm/{axis}") for axis in "xyz")
    thickness = number("sliceThickness") or thickness
    gap = number("spacingBetweenSlices") or thickness
    encoded = number("encodedSpace/matrixSize/y")
    center = number("encodingLimits/kspace_encoding_step_1/center")
    maximum = number("encodingLimits/kspace_encoding_step_1/maximum")

    acquired = None
    if encoded and maximum and center is not None:
        left = int(encoded) // 2 - int(center)
        acquired = (max(left, 0), left + int(maximum) + 1)
    return Header(
        crop=(int(rows), int(columns)) if rows and columns else None,
        acquired_columns=acquired,
        spacing=(gap, height / rows, width / columns)
        if gap and height and width and rows and columns
        else None,
        thickness=thickness,
        trajectory=root.findtext("encoding/trajectory", namespaces=namespace),
    )
