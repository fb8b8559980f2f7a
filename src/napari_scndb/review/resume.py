"""Opens a stored review again, on the images that its readers saw."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from napari_scndb.data.geometry import Geometry
from napari_scndb.data.lesions import insert_lesions
from napari_scndb.data.options import Options
from napari_scndb.data.record import Settings
from napari_scndb.data.volume import Source, Volume
from napari_scndb.errors import InputError, describe
from napari_scndb.methods.method import Step
from napari_scndb.physics.lesion import Lesion
from napari_scndb.physics.masks import Mask
from napari_scndb.pipeline.run import Run
from napari_scndb.pipeline.stored import sampling_options
from napari_scndb.review.findings import Review, scan_of_review
from napari_scndb.review.images import load_slices


class ResumedRun(Run):
    """A review's run, with its kept slices finished. Those that it restores are kept too.

    ``result.volume`` is the scan as the review knew it, which may not be the given ``volume``.

    Attributes
    ----------
    can_restore
        False if the kept slices are all there is, since the model or the method is gone.
    """

    def __init__(self, review: Review, volume: Volume, reference: Volume | None = None) -> None:
        self.review, settings = review, review.made_with.settings
        volume = _as_reviewed(volume, review)
        if volume.source != "undersampled":
            reference = None
        self.can_restore = False
        with suppress(InputError):
            super().__init__(volume, _options(review, volume), reference)
            self.can_restore = self.result.settings.identity() == settings.identity()
        if not self.can_restore:
            super().__init__(volume, _without_method(settings, volume), reference)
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
                "that review kept no images, and its model is gone; its findings are in the CSV"
            )

    def restore(self, *indices: int) -> Iterator[None]:
        self._require_method()
        yield from super().restore(*indices)
        try:
            self.review.keep_images(self.result)
        except OSError as error:  # a folder that cannot be written to can still be read
            logging.getLogger("napari_scndb").warning("images not kept: %s", describe(error))

    def trace(self, index: int) -> Iterator[Step]:
        self._require_method()
        return super().trace(index)

    def _require_method(self) -> None:
        if not self.can_restore:
            raise InputError("this review's model or method is gone; only its kept slices open")


def _as_reviewed(volume: Volume, review: Review) -> Volume:
    settings, volume = review.made_with.settings, scan_of_review(volume)
    if review.has_other_slices(volume):
        assert volume.load_as_before
        pixels = volume.load_as_before()
        unplaced = replace(volume, geometry=Geometry(), nifti_header=None)
        volume = replace(unplaced, shape=pixels.shape, load=pixels.view, load_as_before=None)
    if not volume.raw and volume.source != settings.source:
        volume = replace(volume, source=cast(Source, settings.source))
    inserted = settings.lesions[len(volume.recorded_lesions) :]
    return insert_lesions(volume, [Lesion(**fields) for fields in inserted])  # type: ignore[arg-type]


def _options(review: Review, volume: Volume) -> Options:
    settings = review.made_with.settings
    same = ("method", "parameters", "guide", "steps", "samples")
    return replace(
        sampling_options(settings, volume),
        model=_model(settings.model_sha256, review) if settings.model_sha256 else None,
        **{name: getattr(settings, name) for name in same},
    )


def _without_method(settings: Settings, volume: Volume) -> Options:
    """Options that give the review's zero-filled image."""
    options = replace(sampling_options(settings, volume), method="zero-filled")
    is_unknown = options.mask is None and volume.source != "undersampled"
    return replace(options, mask=Mask("regular", 1)) if is_unknown else options


def _model(sha256: str, review: Review) -> Any:
    """The checkpoint with this checksum: an earlier release's, the user's or the packaged one."""
    from napari_scndb.methods.checkpoints import load_model
    from napari_scndb.methods.packaged import checkpoint_file, earlier_weights

    places = (earlier_weights(sha256), _stored_path(review, "model_file"), checkpoint_file())
    for path in filter(None, places):
        with suppress(InputError, OSError):
            if (model := load_model(path)).sha256 == sha256:
                return model
    raise InputError("the model is gone")


def _stored_path(review: Review, name: str) -> Path | None:
    return Path(review.run[name]) if review.run.get(name) else None
