"""Ask for a file, and write it in the background."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from qtpy.QtWidgets import QWidget

from napari_scndb.gui.common.job import Job
from napari_scndb.gui.common.widgets import ask_output
from napari_scndb.gui.workspace import Workspace
from napari_scndb.io.atomic import check_output, write_atomically


class Exporter:
    def __init__(self, parent: QWidget, workspace: Workspace) -> None:
        self.parent, self.workspace = parent, workspace

    def __call__(
        self, suffixes: tuple[str, ...], inputs: Iterable[Path], write: Callable[[Path], object]
    ) -> None:
        """``write`` fills a draft, and must not touch the viewer."""
        if not (chosen := ask_output(self.parent, "Export", suffixes)):
            return
        path, overwrite = chosen

        def work() -> Iterator[str]:
            check_output(path, inputs, overwrite)
            with write_atomically(path, overwrite=overwrite) as draft:
                write(draft)
            yield f"Saved {path}"

        self.workspace.said.emit("Exporting…")
        # A job of its own, so that the next export does not silence this one's failure.
        Job(self.parent).start(work(), self.workspace.said.emit, self.workspace.report)
