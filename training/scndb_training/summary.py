"""An evaluation's rows as a Markdown table by anatomy."""

from collections import defaultdict
from typing import Any

import numpy as np
from scipy import stats

_GROUP = ("data", "mask", "guide", "acceleration", "steps", "anatomy")
_FIGURES = ("true rate", "volumes", "PSNR, dB", "gain", "least gain", "SSIM", "p")
# With fewer subjects even a unanimous result cannot reach p < 0.05.
_FEWEST_SUBJECTS = 6


def summary_table(rows: list[dict[str, Any]]) -> str:
    """Means over volumes, as zero-filled → SC-NDB. p is Wilcoxon's, on each subject's mean gain."""
    groups: dict[tuple, list[dict[str, Any]]] = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in _GROUP)].append(row)
    correlations = [name for name in rows[0] if name.startswith("rho_")]
    titles = [*_GROUP, *_FIGURES, *correlations]
    lines = []
    for key, members in sorted(groups.items()):
        names = [f"{part:g}" if isinstance(part, int | float) else part for part in key]
        rhos = [f"{np.mean([row[name] for row in members]):.3f}" for name in correlations]
        lines.append(names + _figures(members) + rhos)
    return markdown_table(titles, lines)


def markdown_table(titles: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, ["---"] * len(titles), *rows))


def _figures(rows: list[dict[str, Any]]) -> list[str]:
    def mean(name: str) -> float:
        return float(np.mean(np.array([row[name] for row in rows], float)))

    gains: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        gains[row["subject"]].append(row["psnr"] - row["zero_filled_psnr"])
    by_subject = [np.mean(values) for values in gains.values()]
    testable = len(by_subject) >= _FEWEST_SUBJECTS
    return [
        f"{mean('true_acceleration'):.2f}",
        str(len(rows)),
        f"{mean('zero_filled_psnr'):.1f} → {mean('psnr'):.1f}",
        f"{mean('psnr') - mean('zero_filled_psnr'):+.2f}",
        f"{min(map(min, gains.values())):+.2f}",
        f"{mean('zero_filled_ssim'):.3f} → {mean('ssim'):.3f}",
        f"{stats.wilcoxon(by_subject).pvalue:.0e}" if testable else "–",
    ]
