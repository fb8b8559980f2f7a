"""How far each method can be accelerated, and which protocol to take for a given scan time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from napari_scndb.display.row_names import RowNames
from napari_scndb.errors import InputError
from napari_scndb.pipeline.pooling import PassRule, grouped, placed, pooled, scattered
from napari_scndb.pipeline.rows import Row

_LOSSLESS_DB = 100
# Rows of release 0.3.0 have no counts of structures, and are still judged by its threshold.
_PSNR_OF_0_3_0 = 35
# A mask's lines are whole, so it seldom takes exactly the time that it is named for.
_TIME_SLACK = 0.005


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

    def interval(self, row: Row) -> tuple[float, float] | None:
        low, high = (row.get(f"{self.column}_{end}") for end in ("low", "high"))
        return None if low is None or high is None else (low, high)

    def text(self, row: Row) -> str:
        value = self.value(row)
        text = "–" if math.isnan(value) else "∞" if value == math.inf else self.form.format(value)
        if interval := self.interval(row):
            return f"{text} ({math.floor(100 * interval[0])}–{math.ceil(100 * interval[1])}%)"
        return text


CURVES = {
    "passing": Curve("lesions_passed", "Lesions that pass", "{:.0%}"),
    "psnr": Curve("tissue_psnr", "Tissue PSNR, dB", "{:.2f}"),
    "ssim": Curve("tissue_ssim", "Tissue SSIM", "{:.3f}"),
    "invented": Curve("invented_structures", "Invented structures a slice", "{:.3g}"),
    "lost": Curve("lost_fraction", "Lost detail", "{:.1%}"),
    "detectability": Curve("lesion_detectability", "Lesions' detectability", "{:.1f}"),
}


@dataclass(frozen=True)
class Threshold:
    """What a protocol must meet. Zero asks for nothing of a least value.

    Attributes
    ----------
    psnr, ssim
        The least, in the tissue. Both turn on the scan's noise, so neither has a default.
    contrast, detectability
        What a lesion needs to pass: this fraction of its contrast, and this detectability.
    passing
        The 95% interval of the fraction of scattered lesions that pass must lie above it. Those
        that a user has placed must all pass.
    invented, lost
        The most invented structures a slice, and the most of the body that may lose detail.
    """

    psnr: float = 0.0
    ssim: float = 0.0
    contrast: float = PassRule.contrast
    detectability: float = PassRule.detectability
    passing: float = PassRule.fraction
    invented: float = 0.1
    lost: float = 0.01

    def __post_init__(self) -> None:
        highest = {"psnr": _LOSSLESS_DB, "detectability": 1000, "invented": 1000}
        for name, value in vars(self).items():
            if not 0 <= value <= (most := highest.get(name, 1)):
                raise InputError(f"the limit for {name} must be from 0 to {most}, not {value:g}")

    @property
    def rule(self) -> PassRule:
        return PassRule(self.contrast, self.detectability, self.passing)

    @property
    def asks_for_lesions(self) -> bool:
        return bool(self.contrast or self.detectability)

    def limit(self, name: str) -> float | None:
        """Where a plot of this key of ``CURVES`` has its line."""
        return getattr(self, name) or None

    def misses(self, row: Row) -> Iterator[str]:
        """Each way in which a pooled row falls short."""
        has_counts = row.get("lost_fraction") is not None
        least_psnr = self.psnr or (0 if has_counts else _PSNR_OF_0_3_0)
        for name, least in (("psnr", least_psnr), ("ssim", self.ssim)):
            if least and not CURVES[name].value(row) >= least:
                yield f"its tissue {name.upper()} is {CURVES[name].text(row)}"
        if self.asks_for_lesions and (rate := self.rule.rate(row)):
            low, high = rate.interval()
            if self.passing and low <= self.passing:
                verdict = "too few" if high < self.passing else "too close to call"
                yield f"{CURVES['passing'].text(row)} of the lesions pass, {verdict}"
        if not all(map(self.rule.passes, placed(row))):
            yield "a lesion that was placed fails"
        if row.get("false_spots"):
            yield "it shows false spots"
        if has_counts and row["invented_structures"] > self.invented:
            yield f"it invents structures, {CURVES['invented'].text(row)} a slice"
        if has_counts and row["lost_fraction"] > self.lost:
            yield f"it loses detail in {CURVES['lost'].text(row)} of the body"

    def text(self, rows: Sequence[Row]) -> str:
        parts = [f"tissue PSNR ≥ {self.psnr:g} dB"] if self.psnr else []
        if not self.psnr and any(row.get("lost_fraction") is None for row in rows):
            parts.append(f"tissue PSNR ≥ {_PSNR_OF_0_3_0} dB where structures were not counted")
        if self.ssim:
            parts.append(f"tissue SSIM ≥ {self.ssim:g}")
        needs = [f"≥ {self.contrast:.0%} of their contrast"] if self.contrast else []
        if self.detectability:
            needs.append(f"a detectability ≥ {self.detectability:g}")
        if needs and self.passing and any(map(scattered, rows)):
            confident = f"with 95% confidence, over {self.passing:.0%} of lesions keep"
            parts.append(f"{confident} {' and '.join(needs)}")
        if needs and any(map(placed, rows)):
            parts.append(f"all placed lesions keep {' and '.join(needs)}")
        parts.append(f"≤ {self.invented:g} invented structures a slice")
        return "; ".join([*parts, f"detail lost in ≤ {100 * self.lost:g}% of the body"])


def curves_of(rows: Sequence[Row]) -> dict[str, Curve]:
    """Those that these rows fill."""
    return {k: own for k, own in CURVES.items() if any(own.text(row) != "–" for row in rows)}


class Answer:
    """What a sweep's rows say under a threshold.

    Attributes
    ----------
    protocols
        The finished rows, pooled over their seeds. Under ``misses`` each lists why it falls short,
        and it is ``safe`` only if lesions were scattered and nothing is listed.
    """

    def __init__(self, rows: Sequence[Row], threshold: Threshold) -> None:
        self.threshold, self.protocols = threshold, pooled(rows, threshold.rule)
        self.names = names = RowNames(self.protocols)
        for row in self.protocols:
            row["misses"] = list(threshold.misses(row))
        for family in grouped(self.protocols, names.family).values():
            failed = sorted((row for row in family if row["misses"]), key=_rate)
            for row in family:
                lower = next((other for other in failed if _is_milder(other, row)), None)
                if lower and not row["misses"]:
                    row["misses"] = [f"the lower rate {names.mask(lower)} falls short"]
        for row in self.protocols:
            row["safe"] = self._is_tested(row) and not row["misses"]

    @property
    def headlines(self) -> list[str]:
        """For each method: its highest true rate that holds, and what the next one lacks."""
        return [self._headline(*method) for method in self._by_method().items()]

    @property
    def caveat(self) -> str:
        """How little it rests on."""
        scores = [score for row in self.protocols for score in scattered(row)]
        if not scores:
            return "No lesions were scattered, so this shows no rate to be safe."
        if (count := len({score["lesion"]["slice"] for score in scores})) == 1:
            return "One slice proves little about other slices and patients."
        return f"{count} slices of one scan prove little about other patients."

    @property
    def noise(self) -> str:
        """The score that the scan's noise allows; empty if that is unknown."""
        if not (scores := [row["noise_psnr"] for row in self.protocols if row.get("noise_psnr")]):
            return ""
        return (
            f"Noise alone limits a perfect image to a tissue PSNR of {np.median(scores):.1f} dB. "
            "Keeping the reference's own noise flatters every score."
        )

    def recommended(self, scan_time: float) -> dict[str, Row | None]:
        """Each method's best protocol within this fraction of a full scan's time.

        That is the one with the least error among those that hold. If none does, it is the one
        with the most lesions that pass.
        """
        check_scan_time(scan_time)
        best = {}
        for method, own in self._by_method().items():
            fast = [row for row in own if 0 < (row["scan_time"] or 0) <= scan_time + _TIME_SLACK]
            is_estimated = all(row.get("noise_free_psnr") for row in fast)
            score = Curve("noise_free_psnr", "", "") if is_estimated else CURVES["psnr"]

            def merit(row: Row, score: Curve = score) -> tuple[float, float]:
                passing = row.get("lesions_passed", 0) if row["misses"] else math.inf
                return passing, score.value(row)

            best[method] = max(fast, key=merit, default=None)
        return best

    def recommendations(self, scan_time: float) -> list[str]:
        sentences = []
        for method, row in self.recommended(scan_time).items():
            start = f"{method}, within {scan_time:.0%} of the scan time"
            if row is None:
                sentences.append(f"{start}: no swept mask is that fast.")
                continue
            protocol = f"{self.names.mask(row, with_center=True)}, at {row['scan_time']:.0%}"
            if row["misses"]:
                text = f"none {self._holds(row)}. The nearest is {protocol}: {_reasons(row)}"
            else:
                text = f"take {protocol}. It {self._holds(row)}"
            sentences.append(f"{start}: {text}.")
        return sentences

    def _by_method(self) -> dict[str, list[Row]]:
        return grouped(self.protocols, self.names.method)

    def _is_tested(self, row: Row) -> bool:
        return bool(scattered(row) and self.threshold.asks_for_lesions and self.threshold.passing)

    def _holds(self, row: Row) -> str:
        return "is safe" if self._is_tested(row) else "meets the threshold"

    def _headline(self, method: str, rows: list[Row]) -> str:
        best = max((row for row in rows if not row["misses"]), key=_rate, default=None)
        if best is None:
            mildest = min(rows, key=_rate)
            lesions = f" for {_lesions(mildest)}" if scattered(mildest) else ""
            return (
                f"{method}: no setting {self._holds(mildest)}{lesions}. "
                f"Not even {self.names.mask(mildest)}: {_reasons(mildest)}."
            )
        if not _rate(best):
            return f"{method} {self._holds(best)}; the rate is unknown."
        text = (
            f"{method}: {_rate(best):.2f}× ({self.names.mask(best)}), "
            f"{best['scan_time']:.0%} of the scan time, {self._holds(best)}"
        )
        if scores := scattered(best):
            n_masks = len({score["mask"] for score in scores})
            masks = f" under {n_masks} masks" if n_masks > 1 else ""
            text += f" for {_lesions(best)}: {CURVES['passing'].text(best)} of {len(scores)} pass"
            text += masks
        family = [row for row in rows if self.names.family(row) == self.names.family(best)]
        higher = [row for row in family if _rate(row) > _rate(best)]
        if not higher:
            return f"{text}. No higher rate of that mask was scored."
        following = min(higher, key=_rate)
        return f"{text}. Not {self.names.mask(following)}: {_reasons(following)}."


def check_scan_time(scan_time: float) -> None:
    if not 0 < scan_time <= 1:
        raise InputError(
            f"the scan time is a fraction of a full scan's, such as 0.3; not {scan_time}"
        )


def _rate(row: Row) -> float:
    return row["true_acceleration"] or 0


def _is_milder(one: Row, other: Row) -> bool:
    """Of two in one family: whether the first has a lower rate, and cuts nothing more."""
    if not (one.get("acceleration") and other.get("acceleration")):
        return _rate(one) < _rate(other)
    ours, theirs = (
        np.array([row["acceleration"], -row["partial_fourier"], -row["phase_resolution"]])
        for row in (one, other)
    )
    return bool((ours <= theirs).all() and (ours < theirs).any())


def _reasons(row: Row) -> str:
    return "; ".join(row["misses"])


def _lesions(row: Row) -> str:
    """Such as ``lesions of 4 mm at ±20% and ±50% contrast``."""
    lesions = [score["lesion"] for score in scattered(row)]
    sizes = sorted({lesion["diameter"] for lesion in lesions})
    contrasts = {lesion["contrast"] for lesion in lesions}
    named = (
        f"±{abs(own):.0%}" if -own in contrasts else f"{own:+.0%}"
        for own in sorted(contrasts, key=abs)
    )
    return (
        f"lesions of {' and '.join(f'{size:g}' for size in sizes)} {row['lesion_unit']} "
        f"at {' and '.join(dict.fromkeys(named))} contrast"
    )
