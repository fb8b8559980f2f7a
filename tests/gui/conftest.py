import gc
import os
import sys
import threading

import pytest
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QDockWidget, QFileDialog

from napari_scndb.methods.released.guided_bridge_model import GuidedBridgeModel


@pytest.fixture(autouse=True)
def short_collections():
    """napari collects garbage whenever a layer goes. It need not search what is there already."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def window(qapp):
    """One napari for all tests, because each costs seconds under software OpenGL."""
    import napari
    from napari import settings

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settings, "_SETTINGS", settings.NapariSettings(config_path=None))
        viewer = napari.Viewer()
        yield viewer
        viewer.close()


@pytest.fixture
def viewer(request):
    """napari's window for a test that takes ``hands`` or ``dock``, and else its model alone.

    Drawing takes most of a test's time under software OpenGL.
    """
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        pytest.skip("needs a display; run the tests under xvfb-run")
    if {"hands", "dock"} & set(request.fixturenames):
        return request.getfixturevalue("shown_viewer")
    from napari.components import ViewerModel

    return ViewerModel()


@pytest.fixture
def shown_viewer(window, qtbot):
    """Plain napari at 1366 × 768, with no layer and no dock of ours."""
    from napari_scndb.gui.canvas.navigation import Navigation
    from napari_scndb.gui.canvas.panes import Panes
    from napari_scndb.gui.panel import Panel

    viewer, window = window, window.window._qt_window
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
def new_panel(viewer, request):
    """Docked if there is a window, and else in one of its own."""
    from napari_scndb.gui.panel import Panel

    if hasattr(viewer, "window"):
        return request.getfixturevalue("dock")[1]
    qtbot, panel = request.getfixturevalue("qtbot"), Panel(viewer)
    qtbot.addWidget(panel, before_close_func=Panel.release)
    panel.resize(350, 700)
    panel.show()
    return panel


@pytest.fixture
def wait_idle(new_panel, qtbot):
    """Wait until the panel has no background work."""
    from napari_scndb.gui.common.job import Job

    def is_idle():
        timers = [timer for timer in new_panel.findChildren(QTimer) if timer.isSingleShot()]
        busy = [job.is_running for job in new_panel.findChildren(Job)]
        return not any(busy + [timer.isActive() for timer in timers])

    return lambda: qtbot.waitUntil(is_idle, timeout=120_000)


@pytest.fixture
def empty_panel(new_panel, tiny_path):
    new_panel.run_tab.method_form.use_file(tiny_path)
    return new_panel


@pytest.fixture
def panel(empty_panel, scan_file, wait_idle):
    empty_panel.open(scan_file)
    wait_idle()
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
def save_as(monkeypatch, wait_idle):
    def save(action, path):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(path), ""))
        action()
        wait_idle()
        return path

    return save


@pytest.fixture
def hands(viewer, qtbot):
    from hands import Hands

    return Hands(viewer, qtbot)


@pytest.fixture
def hasty(monkeypatch):
    """A study's reader may answer as soon as a trial is drawn, and tap as fast as they like."""
    for name in ("LOOK_SECONDS", "PAUSE_SECONDS"):
        monkeypatch.setattr(f"napari_scndb.gui.study.pacing.{name}", 0)


@pytest.fixture
def finished(panel, click, wait_idle):
    click(panel.all_button)
    wait_idle()
    return panel


@pytest.fixture
def permits(monkeypatch):
    """Each slice waits for ``permits.release()``, so that a test decides when the worker moves."""
    semaphore, restore = threading.Semaphore(0), GuidedBridgeModel.restore

    def when_permitted(*arguments, **options):
        assert semaphore.acquire(timeout=60)
        yield from restore(*arguments, **options)

    monkeypatch.setattr(GuidedBridgeModel, "restore", when_permitted)
    yield semaphore
    semaphore.release(100)
