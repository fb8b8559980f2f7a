"""What one image of the grid shows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib import colormaps, colors
from napari.utils import Colormap
from numpy.typing import NDArray

from napari_scndb.display.slices import Slices


@dataclass(frozen=True, eq=False)
class Pane:
    """One image of the grid.

    Attributes
    ----------
    pixels
        ``[slice, row, column]`` in the volume's frame, with NaN for what is pending. Rows and
        columns may be other than the volume's unless it ``is_anatomy``.
    limits, colours
        With a Matplotlib colour map the pane has its own fixed scale. Without one it is grey and
        shares the window, which starts at the first grey pane's limits.
    stamp
        Where the image comes from, in orange.
    notices
        Gives warnings to stand beside the stamp. They may change as slices finish.
    note
        Gives a short line about a slice, such as its score.
    is_anatomy
        False if its directions and distances are not the patient's. It then gets no letters, ROI
        or annotations.
    is_turned
        True if the pixels already are as the screen should show them.
    is_cyclic
        True for angles, between which a smoothed picture would draw false values at each wrap.
    starts_row
        The grid has as many columns as there are panes before this one.
    captions
        Texts, each centred above a ``(row, column)`` of the pixels on screen.
    overlay
        Values from −1 to 1, shaped like the pixels and painted over them in colour.
    """

    name: str
    pixels: NDArray | Slices
    limits: tuple[float, float] | None = None
    colours: str | colors.Colormap | None = None
    stamp: str = ""
    notices: Callable[[], list[str]] = list
    note: Callable[[int], str] | None = None
    is_anatomy: bool = True
    is_turned: bool = False
    is_cyclic: bool = False
    starts_row: bool = False
    captions: list[tuple[float, float, str]] = field(default_factory=list)
    overlay: Slices | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def has_bar(self) -> bool:
        return bool(self.colours) and not self.captions

    def colour_map(self) -> Colormap:
        """Unfinished slices hold NaN and show in a colour of their own, unlike zero error."""
        table = colormaps.get_cmap(self.colours or "gray")
        name = f"scndb {table.name}"  # a long one would widen napari's layer controls
        return Colormap(table(np.arange(table.N)), name=name, nan_color=(0.1, 0.15, 0.3, 1))
