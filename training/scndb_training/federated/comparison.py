"""The method against its parts and against supervised training, on sites made from a corpus."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.cli.terminal import markdown_table, progress, warn
from napari_scndb.data.scan import Scan
from napari_scndb.data.volume import spread_indices
from napari_scndb.errors import InputError
from napari_scndb.methods.checkpoints import load_model
from napari_scndb.methods.unrolled import Unrolled
from napari_scndb.physics.fourier import to_image
from napari_scndb.physics.masks import Mask
from napari_scndb.physics.scaling import intensity_scale
from napari_scndb.pipeline.rows import score_columns
from napari_scndb.pipeline.run import reconstruct
from scndb_training.data.corpus import Entry, read_corpus, thinned
from scndb_training.federated.in_process import run_in_process
from scndb_training.federated.plan import Plan
from scndb_training.federated.scans import SiteScans
from scndb_training.federated.simulate import Planned, Scanner, write_site
from scndb_training.federated.site import Site, stage_file

METHODS: dict[str, dict[str, Any]] = {
    "alone": {"local_share": 1.0},
    "shared": {"local_share": 0.0},
    "unrefined": {"refine": False},
    "full": {},
    "supervised": {},
}
_SCORED_SLICES = 8


@dataclass(frozen=True)
class MadeUpSite:
    """The corpus's volumes of this anatomy and these contrasts, on this scanner."""

    anatomy: str
    contrasts: tuple[str, ...]
    scanner: Scanner = field(default_factory=Scanner)

    def entries(self, corpus: list[Entry], split: str, most: int) -> list[Entry]:
        """About ``most`` slices in all, from as many volumes as there are."""
        wanted = [(split, self.anatomy, contrast) for contrast in self.contrasts]
        own = [e for e in corpus if (e.split, e.anatomy, e.contrast) in wanted and not e.volume.raw]
        if not own:
            what = f"{self.anatomy} with the contrast {' or '.join(self.contrasts)}"
            raise InputError(f"the manifest lists no {what} in the split {split}")
        chosen = [own[index] for index in spread_indices(len(own), most)]
        return [replace(e, volume=thinned(e.volume, round(most / len(chosen)))) for e in chosen]


SITES = {
    "tumour": MadeUpSite("brain", ("T1 post-contrast",)),
    "sclerosis": MadeUpSite("brain", ("FLAIR", "T2"), Scanner("random", coils=6, noise=0.02)),
    "limb": MadeUpSite("limb", ("T1",), Scanner("variable_density", coils=4)),
}


class SupervisedSite(Site):
    """The ceiling: every stage trains on the fully sampled scans that a real site never has."""

    measured_weight = 1.0

    def __init__(self, *arguments: Any, references: dict[str, Planned]) -> None:
        super().__init__(*arguments)
        self.references = references

    def trains_on_full_grid(self, plan: Plan, stage: int) -> bool:
        return True

    def stage_slices(self, network: Unrolled | None, scan: Scan) -> Iterator[NDArray]:
        raw = self.references[scan.volume.name][0].raw
        assert raw
        yield to_image(raw.read(0)) / (intensity_scale(scan[0].zero_filled) or 1)


def compare(
    data: Path,
    folder: Path,
    plan: Plan,
    rates: list[float],
    n_seeds: int,
    split: str,
    device: str,
    methods: list[str],
    n_slices: int,
) -> list[dict[str, Any]]:
    """A row for each rate, seed, method, site, stage and volume. Finished runs are only scored."""
    if unknown := [name for name in methods if name not in METHODS]:
        raise InputError(f"unknown method '{unknown[0]}'; choose from {', '.join(METHODS)}")
    corpus = read_corpus(data, ("train", split), warn)
    training = {name: s.entries(corpus, "train", n_slices) for name, s in SITES.items()}
    scored = {name: site.entries(corpus, split, _SCORED_SLICES) for name, site in SITES.items()}
    for rate, site in product(rates, SITES.values()):
        Mask(site.scanner.mask, rate)
    rows = []
    with progress("federations", len(rates) * n_seeds * len(methods)) as advance:
        for rate, seed, method in product(rates, range(n_seeds), methods):
            base, sites = folder / f"{rate:g}x-{n_slices}-slices-seed-{seed}", []
            for name, made_up in SITES.items():
                slices = (image for entry in training[name] for image in entry.volume.image)
                planned = made_up.scanner.protocol(slices, rate, seed)
                write_site(base / "scans" / name, planned)
                scans = SiteScans(base / "scans" / name, made_up.scanner.mask)
                arguments = (name, scans, base / method / name, device)
                is_ceiling = method == "supervised"
                sites.append(
                    SupervisedSite(*arguments, references=planned)
                    if is_ceiling
                    else Site(*arguments)
                )
            run_in_process(base / method, replace(plan, seed=seed, **METHODS[method]), sites)
            run = {"acceleration": rate, "seed": seed, "method": method}
            for trained, stage in product(sites, range(1, plan.stages + 1)):
                rows += [run | row for row in _scores(trained, stage, scored[trained.name], rate)]
            advance()
    return rows


def _scores(site: Site, stage: int, entries: list[Entry], rate: float) -> Iterator[dict[str, Any]]:
    """Each volume keeps its coils and its mask in every run."""
    model, scanner = load_model(stage_file(site.folder, stage)), SITES[site.name].scanner
    for seed, entry in enumerate(entries):
        volume, mask = scanner.scan(entry.volume.image, seed), Mask(scanner.mask, rate, seed=seed)
        result = reconstruct(volume, mask, model=model, device=site.device)
        assert result.metrics
        yield {
            "site": site.name,
            "stage": stage,
            "file": entry.volume.files[0].name,
            "mask": scanner.mask,
            "true_acceleration": result.true_acceleration,
            **score_columns(result.metrics),
        }


def comparison_table(rows: list[dict[str, Any]]) -> str:
    """The body's PSNR / SSIM by site, their mean, and the range of that mean over the seeds."""

    def line(members: list[dict[str, Any]], prefix: str = "") -> list[str]:
        seeds = sorted({row["seed"] for row in members})
        scores = np.array([[_mean(members, prefix, s, site) for site in SITES] for s in seeds])
        cells = [*scores.mean(axis=0), scores.mean(axis=(0, 1))]
        by_seed = scores[..., 0].mean(axis=1)
        spread = "–" if prefix else f"{by_seed.min():.2f} to {by_seed.max():.2f}"
        return [*(f"{psnr:.2f} / {ssim:.3f}" for psnr, ssim in cells), spread]

    lines = []
    for rate in dict.fromkeys(row["acceleration"] for row in rows):
        own = [row for row in rows if row["acceleration"] == rate]
        label = f"{rate:g} ({np.mean([row['true_acceleration'] for row in own]):.2f})"
        lines.append([label, "zero-filled", "–", *line(own, "zero_filled_")])
        for method, stage in dict.fromkeys((row["method"], row["stage"]) for row in own):
            members = [row for row in own if (row["method"], row["stage"]) == (method, stage)]
            lines.append([label, method, str(stage), *line(members)])
    header = ["rate (true)", "method", "stage", *SITES, "mean", "over seeds"]
    return "PSNR in dB / SSIM, in the body\n\n" + markdown_table(header, lines)


def _mean(rows: list[dict[str, Any]], prefix: str, seed: int, site: str) -> NDArray:
    own = [row for row in rows if (row["seed"], row["site"]) == (seed, site)]
    return np.mean(
        [(row[f"{prefix}tissue_psnr"], row[f"{prefix}tissue_ssim"]) for row in own], axis=0
    )
