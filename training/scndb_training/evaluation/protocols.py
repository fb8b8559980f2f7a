"""Masks by the short names of a table's columns, such as ``R3``, ``8x`` or ``R2+PF6/8``."""

import re

from napari_scndb.errors import InputError

_PARTS = {
    r"R(\d+)": ("acceleration", "regular"),
    r"([\d.]+)[x×]": ("acceleration", "equispaced_fraction"),
    r"P([\d.]+)": ("acceleration", "poisson"),
    r"C(\d+[x×]\d+)": ("factors", "caipirinha"),
    r"PF([\d./]+)": ("partial_fourier", None),
    r"PR([\d./]+)": ("phase_resolution", None),
}


def protocol_settings(name: str) -> dict[str, str]:
    """What :meth:`Options.of` takes. A cut alone applies to a scan with all other lines."""
    settings: dict[str, str] = {}
    for part in name.split("+"):
        matches = ((re.fullmatch(form, part.strip(), re.I), *use) for form, use in _PARTS.items())
        match, setting, kind = next((m for m in matches if m[0]), (None, "", None))
        if not match or setting in settings or (kind and "mask" in settings):
            raise InputError(
                f"'{name}' is no protocol; write R3, 8x, P8, C2x2, PF6/8, PR1/2 or R2+PF6/8"
            )
        settings |= {setting: match[1]} | ({"mask": kind} if kind else {})
    return settings if "mask" in settings else {"mask": "regular", "acceleration": "1"} | settings
