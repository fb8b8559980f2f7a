"""Finishes a run that release 0.2.0 began, with its own small network and its own method."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from napari_scndb.data.scan import Scan
from napari_scndb.errors import InputError
from napari_scndb.io import format_of
from napari_scndb.methods.card import ModelCard
from napari_scndb.methods.checkpoints import load_model, save_model
from napari_scndb.methods.model import ScaledBatch
from napari_scndb.methods.released.unrolled import Unrolled
from napari_scndb.physics.fourier import keep_lines
from napari_scndb.physics.masks import (
    MAX_ACCELERATION,
    MAX_SEED,
    MIN_ACCELERATION,
    WHOLE_STEP_KINDS,
    Lines,
    Mask,
    calibration_lines,
)
from scndb_training.federated import examples, state
from scndb_training.federated.hiding import hide_lines
from scndb_training.federated.plan import Reply, Request, check_weights, personalised
from scndb_training.federated.released.plan import EarlierPlan
from scndb_training.federated.scans import SiteScans
from scndb_training.fitting.optimizer import make_optimizer


class EarlierSite:
    def __init__(self, name: str, found: SiteScans, mask_kind: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        files = {scan: scan.volume.files[0] for scan in found.scans}
        files = {scan: file for scan, file in files.items() if format_of(file) == "h5"}
        owners = {scan: scan.volume.subject or file.name for scan, file in files.items()}
        subjects = sorted(set(owners.values()))
        withheld = subjects[::10] if len(subjects) >= 5 else []
        self.scans = [scan for scan in files if owners[scan] not in withheld]
        self.mask = _typical_mask(mask_kind, [_lines(scan) for scan in files])
        listing = [(f.relative_to(found.path).as_posix(), f.stat().st_size) for f in files.values()]
        self.fingerprint = hashlib.sha256(json.dumps([mask_kind, listing]).encode()).hexdigest()

    def answer(self, request: Request, plan: EarlierPlan, device: str) -> Reply:
        network, weights = Unrolled(plan.network).to(device), request.weights
        check_weights(weights, state.weights_of(network))
        if last := state.last_state(self.folder, request, self.fingerprint):
            weights = personalised(last["weights"], weights, plan.local_share[0])
        state.load_weights(network, weights)
        stage, place = divmod(request.exchange, plan.exchanges)
        if stage and not place:
            self._save_model(network, plan, stage)
        if request.exchange == plan.n_exchanges:
            return Reply({}, {})

        is_refined = plan.refine and stage > 0
        teacher = load_model(state.stage_file(self.folder, stage)).networks if is_refined else None
        examples.write_examples(self.folder, (_stage_images(teacher, s) for s in self.scans))
        stacks = [examples.read_examples(self.folder, n) for n in range(len(self.scans))]
        optimizer = make_optimizer(network, plan.learning_rate)
        if last and place:
            optimizer.load_state_dict(last["optimizer"])
        rng, total = np.random.default_rng([plan.seed, request.exchange, *self.name.encode()]), 0.0
        for step in range(request.exchange * plan.steps, (request.exchange + 1) * plan.steps):
            strips, masks = self._draw(stacks, plan.batch_pixels, rng)
            rule = self.mask if is_refined else None
            loss = _loss(network, torch.from_numpy(strips).to(device), masks, rule, plan, rng)
            if not loss.isfinite():
                raise InputError("training diverged; lower learning_rate")
            warmup = min(1, (step % (plan.exchanges * plan.steps) + 1) / 10)
            cooldown = min(1, 1.5 * (1 - step / (plan.n_exchanges * plan.steps)))
            for group in optimizer.param_groups:
                group["lr"] = plan.learning_rate * warmup * cooldown
            optimizer.zero_grad()
            (loss + 1e-12).sqrt().backward()
            optimizer.step()
            total += loss.item()
        state.save_state(self.folder, request, self.fingerprint, network, optimizer)
        return Reply(state.weights_of(network), {"training": total / plan.steps})

    def _draw(
        self, stacks: list[NDArray], n_pixels: int, rng: Generator
    ) -> tuple[NDArray, list[Lines]]:
        """Strips from scans of one shape, each with its scan's lines."""
        layouts = [(coils, min(rows, 24), width) for _, coils, rows, width in map(np.shape, stacks)]

        def draw(pool: list[int]) -> int:
            sizes = np.array([len(stacks[number]) for number in pool])
            return pool[rng.choice(len(pool), p=sizes / sizes.sum())]

        _, height, width = chosen = layouts[draw(list(range(len(stacks))))]
        alike = [number for number, layout in enumerate(layouts) if layout == chosen]
        drawn = [draw(alike) for _ in range(max(1, round(n_pixels / (height * width))))]
        strips = np.stack([examples.draw_strip(stacks[number], height, rng) for number in drawn])
        return strips, [_lines(self.scans[number]) for number in drawn]

    def _save_model(self, network: Unrolled, plan: EarlierPlan, stage: int) -> None:
        data = {"volumes": len(self.scans), "slices": sum(map(len, self.scans))}
        card = ModelCard(self.name, [self.mask.kind], [self.mask.acceleration], ["raw"], data)
        card = replace(card, training={"plan": asdict(plan), "stage": stage})
        save_model(network, card, state.stage_file(self.folder, stage))
        if stage == plan.stages:
            save_model(network, card, self.folder / state.MODEL_FILE)


@torch.no_grad()
def _stage_images(teacher: Unrolled | None, scan: Scan) -> NDArray:
    batches = (ScaledBatch([scan[index]], "cpu") for index in range(len(scan)))
    images = [teacher(b.coil_images(), b.masks()) if teacher else b.coil_images() for b in batches]
    return torch.cat(images).numpy()


def _loss(
    network: Unrolled,
    images: Tensor,
    masks: list[Lines],
    rule: Mask | None,
    plan: EarlierPlan,
    rng: Generator,
) -> Tensor:
    """On measured lines, some of them hidden; or with a ``rule``, on the full grid."""

    def stacked(all_lines: Iterable[Lines]) -> Tensor:
        return torch.from_numpy(np.stack(list(all_lines))).to(images.device)

    def mean_power(error: Tensor) -> Tensor:
        return torch.view_as_real(error).square().sum(dim=(1, -1)).mean()

    if rule:
        seeds = rng.integers(MAX_SEED, size=len(images)).tolist()
        given = stacked(replace(rule, seed=seed).lines(images.shape[-1]) for seed in seeds)
    else:
        given = stacked(hide_lines(lines, plan.kept_share, rng) for lines in masks)
    error = network(keep_lines(images, given), given) - images
    on_measured = mean_power(keep_lines(error, stacked(masks)))
    return mean_power(error) + 4 * on_measured if rule else on_measured


def _lines(scan: Scan) -> Lines:
    assert scan.sampling
    return np.any(scan.sampling.measured, axis=0).reshape(-1)


def _typical_mask(kind: str, masks: list[Lines]) -> Mask:
    """The rule of this kind that comes closest to the site's own masks."""
    sampled = float(np.median([lines.mean() for lines in masks]))
    center = float(np.median([calibration_lines(lines).mean() for lines in masks]))
    rate = (1 - center) / (sampled - center) if kind in WHOLE_STEP_KINDS else 1 / sampled
    rate = min(max(round(rate), MIN_ACCELERATION), MAX_ACCELERATION)
    return Mask(kind, rate, min(center, 0.8 / rate))
