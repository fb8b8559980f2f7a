"""Methods side by side on one slice of raw data, without reading, masking or scoring it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from shutil import which
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from napari_scndb.cli.terminal import markdown_table, warn
from napari_scndb.data.metrics import score
from napari_scndb.data.options import Options
from napari_scndb.data.volume import Volume
from napari_scndb.methods.cascade import model as cascade_model
from napari_scndb.methods.cascade import view
from napari_scndb.methods.cascade.model import CascadeModel
from napari_scndb.methods.checkpoints import load_model
from napari_scndb.physics.encoding import PlaneEncoding
from napari_scndb.physics.fourier import root_sum_of_squares, to_image, to_kspace
from napari_scndb.physics.masks import calibration_lines
from napari_scndb.pipeline.run import Run, reconstruct
from napari_scndb.pipeline.settings import as_given
from scndb_training.data.stored_images import CLINIC_NOISE, clinic_image
from scndb_training.evaluation.benchmark.setup import Setup, best_seconds

_TITLES = ["A", "B", "A, s", "B, s", "B / A", "A, tissue PSNR", "B, tissue PSNR"]


class Contender:
    """Calling it restores the volume's first slice."""

    image: NDArray

    def __init__(self, volume: Volume, is_tuned: bool = True, **settings: Any) -> None:
        self._tuning = nullcontext if is_tuned else _untuned
        with self._tuning():
            self.run = Run(volume, Options.of(**settings))
        self.acquisition = self.run.scan[0]

    def __call__(self) -> None:
        settings = self.run.result.settings
        with self._tuning():
            *_, last = self.run.method.restore(
                [as_given(self.acquisition, settings)],
                sample=0,
                steps=settings.steps,
                rngs=[np.random.default_rng(0)],
                device=settings.device,
            )
        self.image = last.estimate[0]

    @property
    def title(self) -> str:
        settings = self.run.result.settings
        return f"`{settings.guide}`, {settings.steps} steps"

    def tissue_psnr(self) -> str:
        scores = score(self.run.scan.volume.image[0], self.image)
        return scores.formatted()[0] if scores else "n/a"


class Pygrappa(Contender):
    """pygrappa's ``mdgrappa`` with its own defaults."""

    def __init__(self, volume: Volume) -> None:
        super().__init__(volume, method="zero-filled")
        coil_images, lines = self.acquisition.coil_images, self.acquisition.mask
        assert coil_images is not None and lines is not None
        self._kspace = to_kspace(coil_images) * lines  # it finds the mask from exact zeros
        self._center = self._kspace[..., calibration_lines(lines)]
        self._fill = import_module("pygrappa").mdgrappa

    def __call__(self) -> None:
        with np.errstate(invalid="ignore"):  # in gaps that its kernel does not span
            filled = self._fill(self._kspace, self._center, coil_axis=0)
        self.image = root_sum_of_squares(to_image(filled))


class Denoising(Contender):
    """GRAPPA's noisy image of the slice at R2, restored as a clinic's is: the whole run."""

    def __init__(self, volume: Volume, **settings: Any) -> None:
        super().__init__(volume, method="zero-filled")
        self._stored, self._settings = clinic_image(volume, 2, CLINIC_NOISE, seed=0), settings

    def __call__(self) -> None:
        stored = Volume.from_array(self._stored).as_undersampled()
        self.image = reconstruct(stored, **self._settings).image[0]


class Bm3d(Denoising):
    """It is told the true size of the error."""

    def __call__(self) -> None:
        truth = self.run.scan.volume.image[0]
        peak, sigma = truth.max(), np.std(self._stored - truth)
        self.image = peak * import_module("bm3d").bm3d(self._stored / peak, sigma / peak)


def one_slice_table(setup: Setup) -> str:
    volume, model = setup.raw(), load_model(setup.model_file)

    def ours(volume: Volume = volume, **settings: Any) -> Contender:
        return Contender(volume, **{"model": model, "device": setup.device, **settings})

    default, with_mask = ours(guide="raw"), ours(guide="mask")
    pairs: list[tuple[str, Contender, str, Contender]] = []
    title = default.title
    if find_spec("pygrappa"):
        pairs.append((title, default, "pygrappa's `mdgrappa`", Pygrappa(volume)))
    else:
        warn("pygrappa is not installed, so it is not measured")
    if which("bart"):
        pairs.append((title, default, "BART", Contender(volume, method="bart")))
    else:
        warn("bart is not installed, so it is not measured")
    if find_spec("bm3d"):
        denoising = Denoising(volume, model=model, device=setup.device)
        pairs.append(("a stored image, as it is", denoising, "BM3D", Bm3d(volume)))
    else:
        warn("bm3d is not installed, so it is not measured")
    few, many = (ours(setup.raw(n_coils=n_coils), guide="raw") for n_coils in (8, 32))
    pairs += [
        (title, default, "the method `grappa`", Contender(volume, method="grappa")),
        (title, default, "untuned", ours(guide="raw", is_tuned=False)),
        (with_mask.title, with_mask, "untuned", ours(guide="mask", is_tuned=False)),
        (f"{few.title}, 8 coils", few, "32 coils", many),
    ]
    if which("bart") and PlaneEncoding.kind in model.encodings:
        for kind in ("caipirinha", "poisson"):
            plane, bart = ours(mask=kind), Contender(volume, mask=kind, method="bart")
            pairs.append((f"{plane.title}, 2-D mask `{kind}`", plane, "BART", bart))
    contenders = list(dict.fromkeys(item for pair in pairs for item in (pair[1], pair[3])))
    if setup.device != "cpu":
        default()  # a GPU takes seconds to start, which would pass for a slow method
    seconds = dict(zip(contenders, best_seconds(contenders), strict=True))
    rows = []
    for name, one, rival, other in pairs:
        times = [f"{seconds[one]:.3f}", f"{seconds[other]:.3f}"]
        ratio = f"{seconds[other] / seconds[one]:.2f}"
        rows.append([name, rival, *times, ratio, one.tissue_psnr(), other.tissue_psnr()])
    return markdown_table(_TITLES, rows)


@contextmanager
def _untuned() -> Iterator[None]:
    """Without the approximations, which users cannot turn off."""
    with (
        patch.object(CascadeModel, "most_coils", np.inf),
        patch.object(CascadeModel, "skips_noise", False),
        patch.object(cascade_model, "_is_well_posed", lambda _: False),
        patch.object(view, "_has_bfloat16", lambda _: False),
    ):
        yield
