"""The benchmark's tables, each under what it measures."""

from collections.abc import Iterator

import torch

from napari_scndb.errors import InputError
from napari_scndb.methods.checkpoints import load_model
from scndb_training.evaluation.benchmark.convolutions import convolution_table
from scndb_training.evaluation.benchmark.one_slice import one_slice_table
from scndb_training.evaluation.benchmark.scaling import plan_runs, scaling_table
from scndb_training.evaluation.benchmark.setup import KNEE_COILS, Setup
from scndb_training.evaluation.benchmark.start_up import start_up_table


def paragraphs(setup: Setup, n_slices: int, with_variants: bool) -> Iterator[str]:
    """In Markdown, each as soon as it is measured."""
    model, device, (rows, columns) = load_model(setup.model_file), setup.device, setup.raw_shape
    if model.title != "SC-NDB":
        raise InputError(f"{setup.model_file} is no SC-NDB checkpoint")
    hardware = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    yield (
        "The sample's middle slice under equispaced_fraction at 4×: as an image of "
        f"{rows} × {rows} with the simulation coils, and as raw data of {rows} × {columns} from "
        f"{KNEE_COILS} simulated coils with noise. Weights {model.sha256[:8]}. "
        f"{hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}."
    )
    yield (
        "One slice of raw data, the method alone, at its default steps. Untuned is float32 on all "
        "coils and rows, with as many steps as the hardest scan takes."
    )
    yield one_slice_table(setup)
    yield "The convolutions of one step on that slice, on the CPU."
    yield convolution_table(setup)
    yield "Whole volumes with their simulation and scores, each in a fresh process."
    yield scaling_table(plan_runs(n_slices, device, with_variants), setup)
    yield "One slice of an image, from the command's start to its end."
    yield start_up_table(setup)
