import gc
import os
import sys
import threading

import pytest
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QDockWidget

from napari_scndb.methods.released.guided_bridge_model import GuidedBridgeModel


@pytest.fixture(scope="session")
def window(qapp):
    """One napari for all tests, because each costs seconds under software OpenGL."""
    import napari
    from napari import settings

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settings, "_SETTINGS", settings.NapariSettings(config_path=None))
        viewer = napari.Viewer()
        gc.freeze()  # napari collects garbage whenever a layer goes
        yield viewer
        gc.unfreeze()
        viewer.close()


@pytest.fixture
def viewer(request):
    """Plain napari at 1366 × 768, with no layer and no dock of ours."""
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        pytest.skip("needs a display; run the tests under xvfb-run")
    from napari_scndb.gui.canvas.navigation import Navigation
    from napari_scndb.gui.canvas.panes import Panes
    from napari_scndb.gui.panel import Panel

    viewer, qtbot = request.getfixturevalue("window"), request.getfixturevalue("qtbot")
    window = viewer.window._qt_window
    for dock in window.findChildren(QDockWidget):
        if dock.objectName() in ("layer controls", "layer list"):
            dock.show()
    window.setGeometry(0, 0, 1366, 768)
    yield viewer
    for panes in window.findChildren(Panes):
        panel = panes.parent()
        if not isinstance(panel, Panel):
            panes.release()
            panel.findChild(Navigation).release()
        viewer.window.remove_dock_widget(panel.parent())
        qtbot.addWidget(panel)
    if viewer.layers:
        with viewer.layers.batched_update():
            viewer.layers.clear()
    viewer.canvas.grid.enabled = False


@pytest.fixture
def dock(viewer):
    from npe2 import PluginManager

    PluginManager.instance().discover()
    return viewer.window.add_plugin_dock_widget("napari-scndb", "Reconstruct")


@pytest.fixture
def settle(dock, qtbot):
    """Wait until the panel has no background work."""
    from napari_scndb.gui.common.job import Job

    def is_idle():
        timers = [timer for timer in dock[1].findChildren(QTimer) if timer.isSingleShot()]
        busy = [job.is_running for job in dock[1].findChildren(Job)]
        return not any(busy + [timer.isActive() for timer in timers])

    return lambda: qtbot.waitUntil(is_idle, timeout=120_000)


@pytest.fixture
def empty_panel(dock, tiny_path, settle):
    dock[1].run_tab.method_form.use_file(tiny_path)
    return dock[1]


@pytest.fixture
def panel(empty_panel, scan_file, settle):
    empty_panel.open(scan_file)
    settle()
    return empty_panel


@pytest.fixture
def masks(panel):
    return panel.run_tab.mask_form


@pytest.fixture
def methods(panel):
    return panel.run_tab.method_form


@pytest.fixture
def click(qtbot):
    def press(button):
        assert button.isEnabled()
        qtbot.mouseClick(button, Qt.MouseButton.LeftButton)

    return press


@pytest.fixture
def hands(viewer, qtbot):
    from hands import Hands

    return Hands(viewer, qtbot)


@pytest.fixture
def finished(panel, click, settle):
    click(panel.all_button)
    settle()
    return panel


@pytest.fixture
def gate(monkeypatch):
    """Each slice waits for ``gate.release()``, so that a test decides when the worker moves."""
    semaphore, restore = threading.Semaphore(0), GuidedBridgeModel.restore

    def gated(*arguments, **options):
        assert semaphore.acquire(timeout=60)
        yield from restore(*arguments, **options)

    monkeypatch.setattr(GuidedBridgeModel, "restore", gated)
    yield semaphore
    semaphore.release(100)
