"""How far each method can be accelerated before it falls below the user's threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from napari_scndb.display.row_names import RowNames, grouped
from napari_scndb.errors import InputError
from napari_scndb.pipeline.rows import Row

_LOSSLESS_DB = 100


@dataclass(frozen=True)
class Curve:
    """A column that is plotted against the true rate."""

    column: str
    title: str
    form: str

    def value(self, row: Row) -> float:
        """Infinite for a result that is its reference, up to round-off; NaN if there is none."""
        value = row.get(self.column)
        if self.column == "tissue_psnr" and row.get("tissue_ssim") is not None:
            return math.inf if value is None or value > _LOSSLESS_DB else value
        return math.nan if value is None else value

    def text(self, row: Row) -> str:
        value = self.value(row)
        return "–" if math.isnan(value) else "∞" if value == math.inf else self.form.format(value)


CURVES = {
    "psnr": Curve("tissue_psnr", "Tissue PSNR, dB", "{:.2f}"),
    "ssim": Curve("tissue_ssim", "Tissue SSIM", "{:.3f}"),
    "contrast": Curve("least_lesion_contrast", "Contrast of the weakest lesion", "{:.0%}"),
}


@dataclass(frozen=True)
class Threshold:
    """The least tissue PSNR and SSIM, and the fraction of its contrast that every lesion must keep.

    Zero asks for nothing.
    """

    psnr: float = 35.0
    ssim: float = 0.0
    contrast: float = 0.8

    def __post_init__(self) -> None:
        for name, most in (("psnr", _LOSSLESS_DB), ("ssim", 1), ("contrast", 1)):
            if not 0 <= (value := getattr(self, name)) <= most:
                raise InputError(f"the least {name} must be from 0 to {most}, not {value:g}")

    def limits(self, rows: Sequence[Row]) -> dict[str, float]:
        """Those that apply, by their key in ``CURVES``."""
        return {name: getattr(self, name) for name in curves_of(rows) if getattr(self, name)}

    def is_met(self, row: Row) -> bool:
        return all(CURVES[name].value(row) >= least for name, least in self.limits([row]).items())

    def text(self, rows: Sequence[Row]) -> str:
        forms = {
            "psnr": "tissue PSNR ≥ {:g} dB",
            "ssim": "tissue SSIM ≥ {:g}",
            "contrast": "every lesion keeps ≥ {:.0%}",
        }
        return ", ".join(forms[k].format(least) for k, least in self.limits(rows).items()) or "none"


def curves_of(rows: Sequence[Row]) -> dict[str, Curve]:
    has_lesions = any(row.get("each_lesion") for row in rows)
    return {name: curve for name, curve in CURVES.items() if has_lesions or name != "contrast"}


def finished(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row["status"] == "done"]


def answers(rows: Sequence[Row], threshold: Threshold) -> list[str]:
    """A sentence for each method, on the highest true rate that meets the threshold."""
    rows, sentences = finished(rows), []
    names = RowNames(rows)

    def rate(row: Row) -> float:
        return row["true_acceleration"] or 0

    for method, own in grouped(rows, names.method).items():
        best = max(filter(threshold.is_met, own), key=rate, default=None)
        if best is None:
            sentences.append(f"{method}: no setting meets the threshold.")
            continue
        if not rate(best):
            sentences.append(f"{method} meets the threshold; the rate is unknown.")
            continue
        text = f"{method}: {rate(best):.2f}× ({names.mask(best)}), "
        text += f"{best['scan_time']:.0%} of the scan time"
        missed = [row for row in own if not threshold.is_met(row)]
        if lower := [row for row in missed if rate(row) <= rate(best)]:
            worst = min(lower, key=rate)
            text += f"; but {names.mask(worst)} misses it at {rate(worst):.2f}×"
        elif not missed:
            text += "; no higher rate was scored"
        sentences.append(f"{text}.")
    return sentences
