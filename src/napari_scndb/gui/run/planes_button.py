"""Switches a 3-D scan between its planned slices and the planes in which it is restored."""

from qtpy.QtWidgets import QPushButton

from napari_scndb.gui.run.source_box import SourceBox


class PlanesButton(QPushButton):
    def __init__(self, source: SourceBox) -> None:
        super().__init__(
            "Planes",
            checkable=True,
            toolTip="Cut this 3-D scan across its readout. Each such plane is restored by itself, "
            "so it shows at once, and has its own steps.",
        )
        self.setStyleSheet("QPushButton:checked { background: #4a5fd0 }")
        self._source, self._reference_of_slices = source, source.reference
        self.clicked.connect(self._switch)
        source.changed.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        volume = self._source.volume
        self.setVisible(bool(volume and (volume.planes or volume.cut_from)))
        self.setChecked(bool(volume and volume.cut_from))

    def _switch(self) -> None:
        source, volume = self._source, self._source.volume
        if volume and volume.cut_from:
            source.substitute(volume.cut_from, self._reference_of_slices)
        elif volume and volume.planes:
            self._reference_of_slices = source.reference
            source.substitute(volume.planes)
