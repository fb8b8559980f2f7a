"""A resumable training run in a folder of its own."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from napari_scndb.cli.terminal import progress, tell, warn
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_writable, remove_all_drafts
from napari_scndb.methods.checkpoints import new_networks
from napari_scndb.methods.model import Model
from scndb_training.data.corpus import Entry, read_corpus
from scndb_training.data.released import RELEASED_RULES
from scndb_training.data.slices import batches_of
from scndb_training.data.splits import CURRENT_RULES
from scndb_training.fitting.card import describe_data, make_card
from scndb_training.fitting.checkpointer import Checkpointer
from scndb_training.fitting.module import BridgeTraining
from scndb_training.fitting.request import FitRequest
from scndb_training.fitting.stored_run import MODEL_FILE, RESUME_FILE, StoredRun, read_run
from scndb_training.fitting.trainer import Hardware, train
from scndb_training.fitting.transfer import take_weights
from scndb_training.recipes.recipe import Recipe


def fit(data: Path, folder: Path, request: FitRequest, name: str, hardware: Hardware) -> Path:
    """Train on ``data``, or go on with the run in ``folder``, and return the checkpoint's path."""
    stored = read_run(folder)
    remove_all_drafts(folder)
    run = request.continued(stored, folder) if stored else request.new_run()
    recipe = run.recipe
    hardware.check(recipe)
    check_writable(folder / RESUME_FILE)
    rules = RELEASED_RULES.get(run.split_as_in, CURRENT_RULES)
    entries = read_corpus(data, ("train", "val"), warn, rules)
    training, val = ([entry for entry in entries if entry.split == s] for s in ("train", "val"))
    if not training:
        raise InputError(f"{data}: no fully sampled volume is in the train split")
    batches = batches_of(training, recipe)
    run = _bound_to_scans(replace(run, preset=request.preset), training, val, folder)
    if 0 < 60 * recipe.cpu_minutes <= run.cpu_seconds:
        tell(f"the run in {folder} has already had its {recipe.cpu_minutes:g} CPU minutes")
        return folder / MODEL_FILE
    if run.step >= recipe.steps:
        tell(f"the run in {folder} has already done {run.step} steps; raise --steps to go on")
        return folder / MODEL_FILE
    resuming = f"; resuming at step {run.step}" if run.step else ""
    tell(
        f"training on {run.data['slices']} slices of {run.data['subjects']} subjects, "
        f"validating on {len(val)} volumes{resuming}"
    )
    if run.started_from and not val:
        warn("no subject is held out, so the scores come from the training scans and flatter")
        val = training

    start = request.start_of(run) if run.start_gains is None else None
    networks = _networks(recipe, start)
    module = BridgeTraining(networks, batches, hardware.n_workers)
    module.cpu_seconds = run.cpu_seconds
    card = make_card(name, recipe, run.data, run.started_from)
    with _reporting(recipe, module.progress(run.step)) as report:
        checkpointer = Checkpointer(
            folder, run, card, val, deepcopy(networks) if start else None, report
        )
        train(module, checkpointer, hardware, folder, folder / RESUME_FILE if run.step else None)
    return folder / MODEL_FILE


def _bound_to_scans(
    run: StoredRun, training: list[Entry], val: list[Entry], folder: Path
) -> StoredRun:
    def checksum(identity: Callable[[Volume], str]) -> str:
        listing = sorted(f"{entry.split} {identity(entry.volume)}" for entry in training + val)
        return hashlib.sha256(" ".join(listing).encode()).hexdigest()

    scans, data = checksum(lambda volume: volume.identity), describe_data(training)
    if run.scans:
        is_same = run.scans == scans or run.scans == checksum(Volume.pixel_identity)
    else:
        is_same = run.data == data
    if run.step and not is_same:
        raise InputError(f"{folder} holds a run on other scans or splits; choose a new folder")
    return replace(run, scans=scans, data=data)


def _networks(recipe: Recipe, start: Model | None) -> Any:
    torch.manual_seed(recipe.seed)
    networks = new_networks(recipe.architecture)
    if start:
        take_weights(networks, start.networks)
    return networks


@contextmanager
def _reporting(recipe: Recipe, begun: float) -> Iterator[Callable[[float, str], None]]:
    label, total = ("training, %", 100) if recipe.cpu_minutes else ("training", recipe.steps)
    shown = round(total * begun)
    with progress(label, total, shown) as advance:

        def report(done: float, detail: str) -> None:
            nonlocal shown
            while shown < round(total * done):
                shown += 1
                advance(detail)

        yield report
