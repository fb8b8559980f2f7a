"""The pictures of the Subbands tab, for one run and any slice."""

from numpy.typing import NDArray

from napari_scndb.display.mosaic import Tiling
from napari_scndb.display.subbands import SCALES, SUBBANDS, Subband, SubbandViews
from napari_scndb.gui.steps.playback import Playback
from napari_scndb.physics.subbands import N_DIRECTIONS
from napari_scndb.pipeline.run import Run

STEP_SOURCES = ("state", "estimate")
ERROR = "result − reference"
SOURCES = ("input", *STEP_SOURCES, "result", "reference", ERROR)


class Mosaic:
    """The subbands of one of ``SOURCES``: those of a level, or all if that is None."""

    def __init__(self, run: Run, playback: Playback, source: str, level: int | None) -> None:
        self.run, self.result, self.playback, self.source = run, run.result, playback, source
        self.views = SubbandViews(run.scan, self.result.reference or self.result.volume)
        self.subbands = [one for one in SUBBANDS if level in (None, one.level)]
        self._has_all = level is None
        method = self.result.reference and self.result.reference.completed_by
        reference = f"{method} reference" if method else "reference"
        self.name = source.replace("reference", reference)
        self.anatomy_name = reference if source == ERROR else self.name
        shape = self.views.view.turned_shape(self.result.volume.shape[1:])
        if self._has_all:
            places = [(one.level, one.slant) for one in self.subbands]
            places += [(0, N_DIRECTIONS), (len(SCALES) - 1, N_DIRECTIONS)]
            captions = [f"{SCALES[one.level]} {one.degrees}" for one in self.subbands]
            self.tiling = Tiling(places, shape, [*captions, "image", "low-pass"])
        else:
            places = [divmod(one.slant, N_DIRECTIONS // 2) for one in self.subbands]
            self.tiling = Tiling(places, shape, list(map(caption_for, self.subbands)))

    def image(self, index: int) -> NDArray | None:
        """In the network's frame, or None while it is pending."""
        scan, result, reference = self.run.scan, self.result, self.result.reference
        if self.source == "input":
            return scan[index].zero_filled
        if self.source in STEP_SOURCES:
            step = self.playback.step(index)
            return getattr(step, self.source) if step else None
        truth = scan.turned(reference.image[index]) if reference else None
        restored = scan.turned(result.image[index]) if result.finished[index] else None
        if self.source == ERROR:
            return None if truth is None or restored is None else restored - truth
        return restored if self.source == "result" else truth

    def pixels(self, index: int) -> NDArray | None:
        """The tiles as one picture, turned for the screen."""
        views, image = self.views, self.image(index)
        if image is None:
            return None
        tiles = views.tiles(image, index, self.subbands)
        if self._has_all:
            wholes = (self.run.scan.to_volume_frame(image), views.lowpass(image))
            tiles += [views.as_tile(whole, index, self.source == ERROR) for whole in wholes]
        return self.tiling.picture(map(views.view, tiles), ground=-1)

    def tile(self, index: int, subband: Subband) -> NDArray | None:
        image = self.image(index)
        return None if image is None else self.views.tiles(image, index, [subband])[0]

    def anatomy(self, index: int) -> NDArray | None:
        """What a subband is laid over: its own image, or for an error the reference."""
        if self.source == ERROR and self.result.reference:
            return self.result.reference.image[index]
        image = self.image(index)
        return None if image is None else self.run.scan.to_volume_frame(image)


def caption_for(subband: Subband) -> str:
    """On two lines, to fit above a tile."""
    start, _, edges = subband.name.rpartition(" ")
    return f"{start}\n{edges} at {subband.degrees}"
