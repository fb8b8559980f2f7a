import os
import sys
import threading

import pytest
from qtpy.QtCore import Qt

from napari_scndb.methods.scndb.restorer import BridgeModel


@pytest.fixture
def viewer(request):
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        pytest.skip("needs a display; run the tests under xvfb-run")
    viewer = request.getfixturevalue("make_napari_viewer")(show=True)
    viewer.window.resize(1366, 768)
    return viewer


@pytest.fixture
def dock(viewer):
    from npe2 import PluginManager

    PluginManager.instance().discover()
    return viewer.window.add_plugin_dock_widget("napari-scndb", "Reconstruct")


@pytest.fixture
def settle(dock, qtbot):
    """Wait until the panel has no background work."""
    from napari_scndb.gui.job import Job

    jobs = dock[1].findChildren(Job)
    return lambda: qtbot.waitUntil(lambda: not any(job.is_running for job in jobs), timeout=120_000)


@pytest.fixture
def empty_panel(dock, tiny_path, settle):
    dock[1].model_form.use_file(tiny_path)
    yield dock[1]
    settle()


@pytest.fixture
def panel(empty_panel, scan_file, settle):
    empty_panel.open(scan_file)
    settle()
    return empty_panel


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
    semaphore, restore = threading.Semaphore(0), BridgeModel.restore

    def gated(*arguments, **options):
        assert semaphore.acquire(timeout=60)
        yield from restore(*arguments, **options)

    monkeypatch.setattr(BridgeModel, "restore", gated)
    yield semaphore
    semaphore.release(100)
