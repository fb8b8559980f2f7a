"""Tag values, without pydicom's conversions: on a large folder they cost more than the parsing."""

from collections.abc import Callable
from functools import cache

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag


@cache
def tag_of(keyword: str) -> BaseTag:
    return Tag(keyword)


def text(dataset: Dataset, keyword: str) -> str:
    """A value of plain ASCII type (CS, UI, DS, IS), with backslashes between its parts."""
    element = dataset.get_item(tag_of(keyword))
    if element is None or element.value is None:
        return ""
    if isinstance(element.value, bytes):
        return element.value.decode("latin-1").strip(" \0")
    parts = element.value if element.VM > 1 else [element.value]
    return "\\".join(map(str, parts))


def numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    """The parts of a DS or IS value; empty if it is absent or blank."""
    value = text(dataset, keyword).replace(",", ".")  # some programs write their locale's comma
    return tuple(map(float, value.split("\\"))) if value.strip("\\ ") else ()


def number(dataset: Dataset, keyword: str) -> float | None:
    parts = numbers(dataset, keyword)
    return parts[0] if parts else None


def unsigned(dataset: Dataset, keyword: str) -> int | None:
    """A US or UL value."""
    element = dataset.get_item(tag_of(keyword))
    if element is None or element.value in (None, b"", ""):
        return None
    if isinstance(element, RawDataElement):
        return int.from_bytes(element.value, "little" if element.is_little_endian else "big")
    return int(element.value)


def unsigneds(dataset: Dataset, keyword: str) -> list[int]:
    """The parts of a US value."""
    element = dataset.get_item(tag_of(keyword))
    if element is None or element.value is None:
        return []
    if isinstance(element, RawDataElement):
        dtype = "<u2" if element.is_little_endian else ">u2"
        return np.frombuffer(element.value, dtype, len(element.value) // 2).tolist()
    return np.atleast_1d(element.value).tolist()


def functional_group(header: Dataset, own: Dataset) -> Callable[[str], Dataset]:
    """Looks up one frame's groups: its ``own``, else the shared one, else the header itself."""
    shared = (header.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    return lambda keyword: (own.get(keyword) or shared.get(keyword) or [header])[0]
