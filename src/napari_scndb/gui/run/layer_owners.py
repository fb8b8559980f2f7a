"""Whose scan each of the user's layers belongs to, so that none lies unnoticed on another's."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from qtpy.compat import isalive
from qtpy.QtCore import QObject

from napari_scndb.data.volume import Volume
from napari_scndb.display.listing import patient_of
from napari_scndb.gui.canvas.host import covers
from napari_scndb.gui.common.layers import RESULT_KEY, VOLUME_KEY
from napari_scndb.gui.workspace import Workspace


class Owner(NamedTuple):
    """A scan's patient, if its file names one, and its file or name."""

    patient: str
    scan: object

    @classmethod
    def of(cls, volume: Volume) -> "Owner":
        return cls(patient_of(volume), volume.files[:1] or volume.name)

    def unlike(self, other: "Owner") -> str:
        """What the other is to this one; empty if they may lie on each other."""
        if self.patient and other.patient:
            return "ANOTHER PATIENT" if self.patient != other.patient else ""
        return "another scan" if self.scan != other.scan else ""


class LayerOwners(QObject):
    """A layer belongs to the scan that was on show when it was added, or else to the next one."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.workspace, self.panes = workspace, workspace.panes
        self._owners: WeakKeyDictionary[Any, Owner | None] = WeakKeyDictionary()
        self.panes.viewer.layers.events.connect(self._layers_changed)
        workspace.opened.connect(self._opened)

    def release(self) -> None:
        self.panes.viewer.layers.events.disconnect(self._layers_changed)

    def _layers_changed(self, event: Any) -> None:
        if not isalive(self):  # the window may close before napari's last events
            return
        if event.type == "inserted":
            self._owners[event.value] = self._on_show(event.value)
        if event.type in ("inserted", "removed", "visible", "name"):
            self._warn()

    def _on_show(self, new: Any) -> Owner | None:
        images = [layer for layer in self.panes.others if covers(layer) and layer is not new]
        if images:
            return _read_from(images[-1])
        volume = self.workspace.volume
        return Owner.of(volume) if volume and not covers(new) else None

    def _opened(self) -> None:
        assert self.workspace.volume
        for layer in self.panes.others:
            self._owners[layer] = self._owners.get(layer) or Owner.of(self.workspace.volume)
        self._warn()

    def _warn(self) -> None:
        if not (self.workspace.volume and self.panes.layers):
            return
        here, strays = Owner.of(self.workspace.volume), dict[str, list[str]]()
        for layer in self.panes.others:
            owner = _read_from(layer) or self._owners.get(layer)
            if layer.visible and owner and (what := here.unlike(owner)):
                strays.setdefault(what, []).append(layer.name)
        lines = (f"Layer of {what}: {', '.join(names)}" for what, names in strays.items())
        self.panes.annotate(mix_up="\n".join(lines))


def _read_from(layer: Any) -> Owner | None:
    """For the layers that this plugin made."""
    if get_volume := layer.metadata.get(VOLUME_KEY):
        return Owner.of(get_volume())
    get_result = layer.metadata.get(RESULT_KEY)
    return Owner.of(get_result().volume) if get_result else None
