"""Short names for the rows of a table, which say what sets each apart."""

from collections.abc import Sequence

from napari_scndb.data.captions import GUIDE_WORDS
from napari_scndb.pipeline.pooling import grouped
from napari_scndb.pipeline.rows import Row, asked_steps

_METHOD_DETAILS = {
    "model": "{}",
    "model_sha256": "{:.8}",
    "guide": "{}",
    "steps": "{} steps",
    "samples": "{} samples",
    "denoise": "denoise {}",
}
_MASK_DETAILS = {"phase_axis": "{}", "simulation": "{}", "seed": "seed {}"}
_WORDS = {
    "guide": GUIDE_WORDS,
    "phase_axis": {"last": "phase along rows", "first": "phase along columns"},
}


def mask_name(row: Row, with_rate: bool = True) -> str:
    """Such as ``regular R3``, ``random 4×`` or ``partial Fourier 6/8``."""
    kind, rate, cuts = row.get("mask"), row.get("acceleration"), []
    if not rate:
        own = "as acquired" if row.get("source") == "undersampled" else "unknown mask"
        return row.get("mask_file") or ("own mask" if kind == "custom" else own)
    if row["partial_fourier"] < 1:
        cuts.append(f"partial Fourier {8 * row['partial_fourier']:g}/8")
    if row["phase_resolution"] < 1:
        cuts.append(f"phase resolution {row['phase_resolution']:.0%}")
    if not with_rate:
        return ", ".join([str(kind), *cuts])
    if rate == 1:
        return ", ".join(cuts) or "all lines"
    if row.get("factors") and row.get("shift") is not None:
        return ", ".join([f"{kind} {row['factors']} shift {row['shift']}", *cuts])
    return ", ".join([f"regular R{rate:g}" if kind == "regular" else f"{kind} {rate:g}×", *cuts])


def rate_tick(rate: float) -> str:
    """A true rate, with its fraction of the scan time."""
    return f"{rate:.3g}×\n{1 / rate:.0%}" if rate > 0 else ""


class RowNames:
    """A setting is named only where it varies among ``rows``."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._by_method = {
            title: _varying([_method_details(row) for row in own])
            for title, own in grouped(rows, lambda row: row["title"]).items()
        }
        self._mask_details = _varying([_details(row, _MASK_DETAILS) for row in rows])
        # The default centre follows the rate, so it counts only where one rate has several.
        for own in grouped(rows, mask_name).values():
            self._mask_details |= _varying([_center(row) for row in own])
        self._has_rates = len({row.get("acceleration") for row in rows}) > 1

    def method(self, row: Row) -> str:
        varying = self._by_method.get(row["title"], set())
        details = {name: text for name, text in _method_details(row).items() if name in varying}
        return ", ".join([row["title"], *details.values()])

    def mask(self, row: Row, with_rate: bool = True, with_center: bool = False) -> str:
        center = [*_center(row).values()] if with_center else []
        own = dict.fromkeys([mask_name(row, with_rate), *center, *self._varied(row)])
        return ", ".join(own)

    def family(self, row: Row) -> tuple:
        """Equal for rows that differ only in their rate, partial Fourier and phase resolution."""
        return self.method(row), row.get("mask"), *self._varied(row)

    def _varied(self, row: Row) -> list[str]:
        details = _center(row) | _details(row, _MASK_DETAILS)
        return [text for name, text in details.items() if name in self._mask_details]

    def curves(self, rows: Sequence[Row]) -> dict[str, list[Row]]:
        """The rows that a plot joins by a line, in the order of their true rates."""
        rows = [row for row in rows if row["true_acceleration"]]
        several = self._has_rates and len({self.mask(row, False) for row in rows}) > 1

        def name(row: Row) -> str:
            return f"{self.method(row)}; {self.mask(row, False)}" if several else self.method(row)

        curves = grouped(rows, name)
        return {k: sorted(own, key=lambda r: r["true_acceleration"]) for k, own in curves.items()}


def _details(row: Row, forms: dict[str, str]) -> dict[str, str]:
    return {
        name: form.format(_WORDS.get(name, {}).get(row[name], row[name]))
        for name, form in forms.items()
        if row.get(name) is not None
    }


def _method_details(row: Row) -> dict[str, str]:
    parameters = {text.partition("=")[0]: text for text in row["parameters"].split()}
    return parameters | _details(row | {"steps": asked_steps(row)}, _METHOD_DETAILS)


def _center(row: Row) -> dict[str, str]:
    if row.get("center_lines") is not None:
        return {"center": f"{row['center_lines']} centre lines"}
    return {"center": f"centre {row['center_fraction']:.3g}"} if row.get("center_fraction") else {}


def _varying(details: Sequence[dict[str, str]]) -> set[str]:
    names = {name for own in details for name in own}
    return {name for name in names if len({own.get(name) for own in details}) > 1}
