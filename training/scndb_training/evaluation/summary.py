"""An evaluation's rows as Markdown tables by anatomy."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats

from napari_scndb.cli.terminal import markdown_table
from napari_scndb.pipeline.pooling import grouped
from napari_scndb.pipeline.rows import Row

_SETTING = ("data", "sampling", "anatomy")
_METHOD = ("model", "guide", "steps")
_GROUP = ("data", "sampling", "guide", "steps", "anatomy")
_FIGURES = (
    *("true rate", "volumes", "tissue PSNR, dB", "gain", "least gain", "tissue SSIM", "p"),
    *("PSNR, dB", "SSIM", "s/slice", "invented a slice", "lost"),
)
_FILE_TABLES = {
    "Tissue PSNR, dB / tissue SSIM": {"tissue_psnr": ".1f", "tissue_ssim": ".3f"},
    "The error bound: the fraction of the body within it / its rank correlation with the error": {
        "bound_coverage": ".0%",
        "rho_bound_tissue": ".2f",
    },
}
# With fewer subjects even a unanimous result cannot reach p < 0.05.
_FEWEST_SUBJECTS = 6

Rows = list[Row]


def by_columns(rows: Rows, names: Sequence[str]) -> dict[tuple, Rows]:
    return grouped(rows, lambda row: tuple(row[name] for name in names))


def mean(rows: Rows, name: str) -> float:
    return float(np.mean(np.array([row.get(name) for row in rows], float)))


def seconds_per_slice(rows: Rows) -> float:
    return float(np.median([row["seconds"] / row["slices"] for row in rows]))


def at_default_steps(rows: Rows) -> Rows:
    """Where a model's default follows the scan, its rows still belong together: ``2 or 4``."""
    methods, named = by_columns(rows, ("model", "guide")), []
    for row in rows:
        counts = sorted({own["steps"] for own in methods[row["model"], row["guide"]]})
        named.append(row | {"steps": " or ".join(map(str, counts))} if len(counts) > 1 else row)
    return named


def summary_table(rows: Rows) -> str:
    """Means over volumes, as zero-filled → result. p is Wilcoxon's, on each subject's mean gain."""
    group = ("model",) * (len(by_columns(rows, ["model"])) > 1) + _GROUP
    filled = dict.fromkeys(name for row in rows for name in row if row[name] is not None)
    extras = [name for name in filled if name.startswith(("rho_", "bound_"))]
    lines = [
        _texts(key)
        + _figures(members)
        + [_means([r for r in members if r.get(n) is not None], {n: ".3f"}) for n in extras]
        for key, members in sorted(by_columns(rows, group).items())
    ]
    return markdown_table([*group, *_FIGURES, *extras], lines)


def margin_table(rows: Rows) -> str:
    """How far the first model lies above each other one, on the volumes that both have scored.

    It uses the same guide where it was run with it, and otherwise its first.
    """
    first, lines = rows[0]["model"], []
    for setting, members in sorted(by_columns(rows, _SETTING).items()):
        methods = by_columns(members, _METHOD)
        own = [key for key in methods if key[0] == first]
        for key, theirs in methods.items():
            if key[0] == first or not own:
                continue
            ours = next((mine for mine in own if mine[1] == key[1]), own[0])
            by_seed = {row["seed"]: row for row in methods[ours]}
            pairs = [(by_seed[row["seed"]], row) for row in theirs if row["seed"] in by_seed]
            margins = [(a["subject"], a["tissue_psnr"] - b["tissue_psnr"]) for a, b in pairs]
            figures = [
                f"{len(pairs)} of {len(by_seed)}",
                f"{np.mean([margin for _, margin in margins]):+.2f}",
                str(sum(margin > 0 for _, margin in margins)),
                _p_value(margins),
            ]
            lines.append([*_texts(setting), f"{key[0]}, {key[1]}", ours[1], *figures])
    titles = ["against", f"{first}'s guide", "pairs", "tissue margin, dB", "wins", "p"]
    return markdown_table([*_SETTING, *titles], lines)


def file_tables(rows: Rows) -> Iterator[str]:
    """Masks across: tissue PSNR / SSIM, then any error bound's coverage / rank correlation."""
    masks = list(dict.fromkeys(row["sampling"] for row in rows))
    for title, figures in _FILE_TABLES.items():
        lines = []
        having = [row for row in rows if all(row.get(name) is not None for name in figures)]
        for (file, data), scans in by_columns(having, ("file", "data")).items():
            for method, own in by_columns(scans, _METHOD).items():
                by_mask = by_columns(own, ["sampling"])
                cells = [_means(by_mask.get((mask,), []), figures) for mask in masks]
                lines.append([file, data, *_texts(method), *cells])
        if lines:
            yield f"{title}\n\n" + markdown_table(["file", "data", *_METHOD, *masks], lines)


def _means(rows: Rows, figures: dict[str, str]) -> str:
    return " / ".join(f"{mean(rows, name):{spec}}" for name, spec in figures.items() if rows) or "–"


def _texts(key: tuple) -> list[str]:
    return [f"{part:g}" if isinstance(part, int | float) else part for part in key]


def _figures(rows: Rows) -> list[str]:
    gains = [(row["subject"], row["tissue_psnr"] - row["zero_filled_tissue_psnr"]) for row in rows]

    def change(name: str, spec: str) -> str:
        return f"{mean(rows, f'zero_filled_{name}'):{spec}} → {mean(rows, name):{spec}}"

    return [
        f"{mean(rows, 'true_acceleration'):.2f}",
        str(len(rows)),
        change("tissue_psnr", ".1f"),
        f"{np.mean([gain for _, gain in gains]):+.2f}",
        f"{min(gain for _, gain in gains):+.2f}",
        change("tissue_ssim", ".3f"),
        _p_value(gains),
        change("psnr", ".1f"),
        change("ssim", ".3f"),
        f"{seconds_per_slice(rows):.2f}",
        f"{mean(rows, 'invented_structures'):.1f}",
        f"{mean(rows, 'lost_fraction'):.1%}",
    ]


def _p_value(differences: list[tuple[str, float]]) -> str:
    by_subject = defaultdict(list)
    for subject, difference in differences:
        by_subject[subject].append(difference)
    means = [np.mean(values) for values in by_subject.values()]
    if np.count_nonzero(means) < _FEWEST_SUBJECTS:
        return "–"
    return f"{stats.wilcoxon(means).pvalue:.1g}"
