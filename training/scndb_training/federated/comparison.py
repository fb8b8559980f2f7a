"""The method against its parts and against supervised training, on sites made from a corpus."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.cli.terminal import markdown_table, progress, warn
from napari_scndb.data.volume import spread_indices
from napari_scndb.errors import InputError
from napari_scndb.methods.cascade.networks import CascadeNetworks
from napari_scndb.methods.checkpoints import load_model
from napari_scndb.methods.model import Model
from napari_scndb.physics.fourier import to_image
from napari_scndb.physics.masks import MAX_SEED, Lines, Mask
from napari_scndb.physics.scaling import intensity_scale
from napari_scndb.pipeline.rows import score_columns
from napari_scndb.pipeline.run import reconstruct
from scndb_training.data.corpus import Entry, read_corpus, thinned
from scndb_training.federated.in_process import run_in_process
from scndb_training.federated.local import Task, supervised_loss
from scndb_training.federated.plan import Plan, Request
from scndb_training.federated.scans import SiteScans, SiteSlice
from scndb_training.federated.server import read_state
from scndb_training.federated.simulate import Planned, Scanner, write_site
from scndb_training.federated.site import Site, load_start
from scndb_training.federated.state import stage_file
from scndb_training.federated.withheld import n_draws

METHODS: dict[str, dict[str, Any]] = {
    "alone": {"local_share": 1},
    "shared": {"local_share": 0},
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
    patients: slice = field(default_factory=lambda: slice(None))
    """Its part of the people in ``train``."""
    is_real: bool = False
    """It takes the volumes with k-space of their own, and only its scanner's mask counts."""
    size: int = 1
    """It has this many times the training slices that the comparison asks for."""

    def entries(self, corpus: list[Entry], split: str, most: int) -> list[Entry]:
        """About ``most`` slices in all, from as many volumes as there are."""
        wanted = [(split, self.anatomy, contrast, self.is_real) for contrast in self.contrasts]
        own = [e for e in corpus if (e.split, e.anatomy, e.contrast, bool(e.volume.raw)) in wanted]
        if split == "train":
            people = list(dict.fromkeys(entry.subject for entry in own))[self.patients]
            own = [entry for entry in own if entry.subject in people]
        if not own:
            what = f"{self.anatomy} with the contrast {' or '.join(self.contrasts)}"
            raise InputError(f"the manifest lists no {what} in the split {split}")
        chosen = [own[index] for index in spread_indices(len(own), most)]
        return [replace(e, volume=thinned(e.volume, round(most / len(chosen)))) for e in chosen]


SITES = {
    "limb-a": MadeUpSite(
        "limb", ("T1",), Scanner(coils=2, noise=0.015, matrix=128), slice(0, None, 3)
    ),
    "limb-b": MadeUpSite("limb", ("T1",), Scanner(coils=2, matrix=128), slice(1, None, 3)),
    "limb-c": MadeUpSite(
        "limb", ("T1",), Scanner(coils=2, noise=0.005, matrix=128), slice(2, None, 3)
    ),
    "low-field": MadeUpSite(
        "brain", ("T1, 0.055 T", "T2, 0.055 T", "FLAIR, 0.055 T"), is_real=True, size=4
    ),
}


@dataclass
class SupervisedSite(Site):
    """The ceiling: it trains as ``fit`` does, and judges, on full scans that no real site has."""

    references: dict[str, Planned] = field(default_factory=dict)

    least_gain: ClassVar[float] = 1

    def withheld_tasks(self, start: CascadeNetworks, plan: Plan) -> list[Task]:
        rng, slices = np.random.default_rng(0), self.scans.withheld
        return [
            Task(self.example(None, own).to(self.device), lines, own.full_lines, ~lines)
            for own in slices * n_draws(slices)
            for lines in (own.lines, self._fresh_lines(own, rng))
        ]

    def example(self, teacher: CascadeNetworks | None, own: SiteSlice) -> Tensor:
        raw = self.references[own.scan.volume.name][0].raw
        assert raw
        scale = intensity_scale(own.scan[0].zero_filled) or 1
        return torch.from_numpy((to_image(raw.read(0))[None] / scale).astype(np.complex64))

    def loss(
        self,
        networks: CascadeNetworks,
        start: CascadeNetworks,
        images: NDArray,
        own: SiteSlice,
        plan: Plan,
        rng: Generator,
    ) -> Tensor:
        lines = self._fresh_lines(own, rng)
        return supervised_loss(networks, self.strips(images, plan, rng), lines, rng)

    def _fresh_lines(self, own: SiteSlice, rng: Generator) -> Lines:
        rule = replace(self.references[own.scan.volume.name][1], seed=int(rng.integers(MAX_SEED)))
        return rule.lines(len(own.lines))


@dataclass(frozen=True)
class FederationComparison:
    plan: Plan
    rates: list[float]
    n_seeds: int
    methods: list[str]
    n_slices: int
    split: str
    mask: str | None
    """The kind of mask at every site, in place of each one's own."""
    init: Path | None
    device: str

    def run(self, data: Path, folder: Path) -> list[dict[str, Any]]:
        """A row for each rate, seed, method, site, stage and volume. Finished runs are scored."""
        if unknown := [name for name in self.methods if name not in METHODS]:
            raise InputError(f"unknown method '{unknown[0]}'; choose from {', '.join(METHODS)}")
        for rate, name in product(self.rates, SITES):
            Mask(self._scanner(name).mask, rate)
        corpus = read_corpus(data, ("train", self.split), warn)
        training = {n: s.entries(corpus, "train", s.size * self.n_slices) for n, s in SITES.items()}
        scored = {n: s.entries(corpus, self.split, _SCORED_SLICES) for n, s in SITES.items()}
        start, rows = load_start(self.init).sha256[:8], []
        runs = list(product(self.rates, range(self.n_seeds), self.methods))
        with progress("federations", len(runs)) as advance:
            for rate, seed, method in runs:
                label = f"{self.mask or 'own'}-{rate:g}x-{self.n_slices}-slices-seed-{seed}"
                base = folder / f"from-{start}" / label
                sites = [self._site(n, training[n], base, rate, seed, method) for n in SITES]
                plan = self.plan.changed({"seed": seed, **METHODS[method]})
                run_in_process(base / method, plan, sites)
                run = {"acceleration": rate, "seed": seed, "method": method}
                request = read_state(base / method).request
                for site in sites:
                    # Stage 0 is the start, which all methods share.
                    for stage, model in _models(site, request, method == self.methods[0]):
                        scores = self._scores(site.name, model, scored[site.name], rate)
                        names = run | {"site": site.name, "stage": stage}
                        names |= {} if stage else {"method": "start"}
                        rows += [names | row for row in scores]
                advance()
        return rows

    def _scanner(self, name: str) -> Scanner:
        scanner = SITES[name].scanner
        return replace(scanner, mask=self.mask or scanner.mask)

    def _site(
        self, name: str, entries: list[Entry], base: Path, rate: float, seed: int, method: str
    ) -> Site:
        planned = self._scanner(name).protocol((entry.volume for entry in entries), rate, seed)
        write_site(base / "scans" / name, planned)
        own = (name, SiteScans(base / "scans" / name), base / method / name, self.init, self.device)
        return SupervisedSite(*own, references=planned) if method == "supervised" else Site(*own)

    def _scores(
        self, site: str, model: Model, entries: list[Entry], rate: float
    ) -> Iterator[dict[str, Any]]:
        """Each volume keeps its coils and its mask in every run."""
        scanner = self._scanner(site)
        for seed, entry in enumerate(entries):
            volume, mask = scanner.scan(entry.volume, seed), Mask(scanner.mask, rate, seed=seed)
            result = reconstruct(volume, mask, model=model, device=self.device)
            assert result.metrics
            yield {
                "file": entry.volume.files[0].name,
                "mask": scanner.mask,
                "true_acceleration": result.true_acceleration,
                **score_columns(result.metrics),
            }


def _models(site: Site, request: Request, with_start: bool) -> Iterator[tuple[int | str, Model]]:
    """Its checkpoint after each stage, and its last weights, lest its caution hold a rival back."""
    for stage in range(not with_start, request.plan.stages + 1):
        yield stage, load_model(stage_file(site.folder, stage))
    yield "last", site.last_model(request)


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
