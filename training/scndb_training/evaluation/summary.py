"""An evaluation's rows as Markdown tables by anatomy."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import stats

from napari_scndb.data.result import Metrics

_SETTING = ("data", "mask", "acceleration", "anatomy")
_METHOD = ("model", "guide", "steps")
_GROUP = ("data", "mask", "guide", "acceleration", "steps", "anatomy")
_FIGURES = (
    *("true rate", "volumes", "tissue PSNR, dB", "gain", "least gain", "tissue SSIM", "p"),
    *("PSNR, dB", "SSIM", "s/slice"),
)
# With fewer subjects even a unanimous result cannot reach p < 0.05.
_FEWEST_SUBJECTS = 6

Rows = list[dict[str, Any]]


def score_columns(metrics: Metrics) -> dict[str, float | None]:
    before = {f"zero_filled_{name}": value for name, value in asdict(metrics.zero_filled).items()}
    return asdict(metrics.reconstruction) | before


def grouped(rows: Rows, names: Iterable[str]) -> dict[tuple, Rows]:
    groups, names = defaultdict(list), tuple(names)
    for row in rows:
        groups[tuple(row[name] for name in names)].append(row)
    return dict(groups)


def mean(rows: Rows, name: str) -> float:
    return float(np.mean(np.array([row.get(name) for row in rows], float)))


def seconds_per_slice(rows: Rows) -> float:
    return float(np.median([row["seconds"] / row["slices"] for row in rows]))


def summary_table(rows: Rows) -> str:
    """Means over volumes, as zero-filled → result. p is Wilcoxon's, on each subject's mean gain."""
    group = ("model",) * (len(grouped(rows, ["model"])) > 1) + _GROUP
    correlations = list(dict.fromkeys(n for row in rows for n in row if n.startswith("rho_")))
    lines = [
        _texts(key) + _figures(members) + [f"{mean(members, name):.3f}" for name in correlations]
        for key, members in sorted(grouped(rows, group).items())
    ]
    return markdown_table([*group, *_FIGURES, *correlations], lines)


def margin_table(rows: Rows) -> str:
    """How far the first model lies above each other one, on the volumes that both have scored.

    It uses the same guide where it was run with it, and otherwise its first.
    """
    first, lines = rows[0]["model"], []
    for setting, members in sorted(grouped(rows, _SETTING).items()):
        methods = grouped(members, _METHOD)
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


def markdown_table(titles: list[str], rows: list[list[str]]) -> str:
    lines = (titles, ["---"] * len(titles), *rows)
    return "\n".join(
        "| " + " | ".join(c.replace("|", "\\|") for c in line) + " |" for line in lines
    )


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
    ]


def _p_value(differences: list[tuple[str, float]]) -> str:
    by_subject = defaultdict(list)
    for subject, difference in differences:
        by_subject[subject].append(difference)
    means = [np.mean(values) for values in by_subject.values()]
    if np.count_nonzero(means) < _FEWEST_SUBJECTS:
        return "–"
    return f"{stats.wilcoxon(means).pvalue:.1g}"
