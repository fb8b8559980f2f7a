"""Opens a stored review again, on the images that its readers saw."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.lesions import insert_lesions
from napari_scndb.data.options import Options
from napari_scndb.data.record import Settings
from napari_scndb.data.reference import find_reference
from napari_scndb.data.volume import Source, Volume
from napari_scndb.errors import InputError, describe
from napari_scndb.io import open_volumes
from napari_scndb.methods.method import Step
from napari_scndb.methods.packaged import PACKAGED, earlier_weights
from napari_scndb.physics.lesion import Lesion
from napari_scndb.physics.masks import Mask
from napari_scndb.pipeline.released import as_recorded
from napari_scndb.pipeline.run import BatchStep, Run
from napari_scndb.pipeline.stored import sampling_options
from napari_scndb.review.findings import Review, scan_of_review
from napari_scndb.review.images import hide_unless, load_slices
from napari_scndb.review.released import KeptScan, how_to_get_weights

_NO_METHOD = "Its method cannot run here as it did; start a new review for the other slices."
_NO_SCAN = "Its scan is not open, or was misread then; open it to go on, or to start a new review."


class ResumedRun(Run):
    """A review's run, with its kept slices finished. Those that it restores are kept too.

    ``result.volume`` is the scan as the review knew it, which may not be the given ``volume``.
    Without its scan, a review opens on its kept images alone.

    Parameters
    ----------
    model_file
        A checkpoint to use if it is the review's, and that is no longer where it was.
    device
        For the slices that it did not keep, wherever the others were made.

    Attributes
    ----------
    can_restore
        False if the kept slices are all there is, since the model, the method or the scan is gone.
    advice
        In that case, how to get the other slices.
    lacks_weights
        Whether it is the checkpoint that is missing.
    """

    def __init__(
        self,
        review: Review,
        volume: Volume | None,
        reference: Volume | None = None,
        model_file: Path | None = None,
        device: str | None = None,
    ) -> None:
        self.review, settings = review, review.made_with.settings
        self.can_restore, self.advice, self.lacks_weights = False, _NO_METHOD, False
        volume = volume and scan_of_review(volume)
        if volume is None or isinstance(volume, KeptScan) or not review.is_of(volume):
            self.advice = _NO_SCAN
            n_slices = max((index + 1 for _, index in review.findings), default=0)
            kept = KeptScan.of(review.folder, review.images_folder, n_slices)
            kept = replace(kept, shown_lesions=tuple(settings.lesions))
            super().__init__(kept, Options(method="zero-filled"))
        else:
            self._start(volume, reference, model_file, device)
        if not self.can_restore:
            self.result = replace(
                self.result,
                settings=settings,
                true_acceleration=review.run["true_acceleration"],
                warnings=tuple(review.run.get("warnings", ())),
                method=review.run.get("method", "SC-NDB"),
            )
        self.result.mask_file = _stored_path(review, "mask_file")
        load_slices(review.images_folder, self.result)
        if not (self.can_restore or self.result.finished.any()):
            raise InputError(
                f"that review kept no images, but its findings are in the CSV. {self.advice}"
            )

    def _start(
        self, volume: Volume, reference: Volume | None, model_file: Path | None, device: str | None
    ) -> None:
        review, settings = self.review, self.review.made_with.settings
        recorded = as_recorded(volume, review.made_with)
        is_read_otherwise, volume = recorded is not volume, _as_reviewed(recorded, settings)
        if volume.source != "undersampled":
            reference = None
        sha256 = settings.model_sha256
        model = _model(sha256, _stored_path(review, "model_file"), model_file) if sha256 else None
        if sha256 and not model:
            self.advice, self.lacks_weights = _advice_on_weights(sha256), True
        else:
            with suppress(InputError):
                super().__init__(volume, _options(settings, volume, model, device), reference)
                self.can_restore = self.result.settings.identity() == settings.identity()
        if not self.can_restore:
            super().__init__(volume, _without_method(settings, volume), reference)
        if is_read_otherwise and volume.raw:
            # Release 0.3.0 kept the images of its own reading for such a review.
            hide_unless(review.images_folder, self._is_zero_filled)

    def _is_zero_filled(self, index: int, kept: NDArray) -> bool:
        ours = self.scan.zero_filled(index)
        return ours.shape == kept.shape and np.allclose(ours, kept, atol=1e-4 * ours.max())

    def progress(
        self, indices: Sequence[int], rank: Callable[[int], float] = lambda _: 0
    ) -> Iterator[BatchStep | int]:
        self._require_method()
        for news in super().progress(indices, rank):
            if not isinstance(news, BatchStep):
                self._keep_images()
            yield news

    def _keep_images(self) -> None:
        try:
            self.review.keep_images(self.result)
        except OSError as error:  # a folder that cannot be written to can still be read
            logging.getLogger("napari_scndb").warning("images not kept: %s", describe(error))

    def trace(self, index: int) -> Iterator[Step]:
        self._require_method()
        return super().trace(index)

    def _require_method(self) -> None:
        if not self.can_restore:
            raise InputError(f"this review opens only its kept slices. {self.advice}")


def find_scan(review: Review) -> tuple[Volume | None, Volume | None]:
    """The review's scan and any separate reference, if they are where it last saw them."""
    noted, volume, reference = review.whereabouts(), None, None
    with suppress(InputError, OSError):
        volumes = open_volumes(noted["files"]) if noted.get("files") else []
        volume = next((v for v in volumes if review.is_of(v)), None)
        if volume and noted["reference"]:
            marked = volume if volume.raw else volume.as_undersampled()
            reference = find_reference(marked, open_volumes(noted["reference"]))
    return volume, reference


def _as_reviewed(volume: Volume, settings: Settings) -> Volume:
    if not volume.raw and volume.source != settings.source:
        volume = replace(volume, source=cast(Source, settings.source))
    inserted = settings.lesions[len(volume.recorded_lesions) :]
    return insert_lesions(volume, [Lesion(**fields) for fields in inserted])  # type: ignore[arg-type]


def _options(settings: Settings, volume: Volume, model: Any, device: str | None) -> Options:
    same = ("method", "parameters", "guide", "steps", "samples", "denoise")
    return replace(
        sampling_options(settings, volume),
        model=model,
        device=device if model else None,
        **{name: getattr(settings, name) for name in same},
    )


def _without_method(settings: Settings, volume: Volume) -> Options:
    """Options that give the review's zero-filled image."""
    options = replace(sampling_options(settings, volume), method="zero-filled")
    is_unknown = options.mask is None and volume.source != "undersampled"
    return replace(options, mask=Mask("regular", 1)) if is_unknown else options


def _model(sha256: str, *files: Path | None) -> Any:
    """The checkpoint with this checksum, among these files and the packaged ones; or None."""
    from napari_scndb.methods.checkpoints import load_model

    for path in filter(None, (earlier_weights(sha256), *files, *PACKAGED.values())):
        with suppress(InputError, OSError):
            if (model := load_model(path)).sha256 == sha256:
                return model
    return None


def _advice_on_weights(sha256: str) -> str:
    ways = (
        f"Other slices need the checkpoint {sha256[:8]}: choose its file, or start a new review "
        "with another model."
    )
    return " ".join(filter(None, (ways, how_to_get_weights(sha256))))


def _stored_path(review: Review, name: str) -> Path | None:
    return Path(review.run[name]) if review.run.get(name) else None
