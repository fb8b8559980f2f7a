"""``scndb view`` and ``scndb study read``, up to the point where napari takes over."""

import numpy as np
import pytest

from napari_scndb import open_sample, open_volumes
from napari_scndb.gui.panel import Panel
from napari_scndb.gui.study.panel import StudyPanel
from napari_scndb.study.blinded import Study


@pytest.fixture
def opened(viewer, hands, monkeypatch):
    """Lends the tests' window to a command, and gives the panel that it docked."""
    from npe2 import PluginManager

    PluginManager.instance().discover()
    runs = []
    monkeypatch.setattr("napari.Viewer", lambda **_: viewer)
    monkeypatch.setattr("napari.run", lambda: runs.append(True))

    def panel(kind):
        (docked,) = (w for w in viewer.window.dock_widgets.values() if isinstance(w, kind))
        assert runs == [True]
        return docked

    return panel


@pytest.mark.parametrize("is_named", [True, False])
def test_view_shows_the_scan_or_else_the_sample(scndb, opened, qtbot, scan_file, is_named):
    assert scndb("view", *([scan_file] if is_named else []))[0] == 0
    panel, wanted = opened(Panel), open_volumes(scan_file)[0] if is_named else open_sample()
    qtbot.waitUntil(lambda: panel.result is not None, timeout=60_000)
    np.testing.assert_array_equal(panel.result.volume.image, wanted.image)


def test_study_read_records_the_named_reader_s_answer(scndb, opened, hands, make_study):
    folder = make_study()
    assert scndb("study", "read", folder, "--reader", "one")[0] == 0
    panel = opened(StudyPanel)
    first = panel.trials[0]
    hands.answer(panel, "4")
    assert list(Study(folder).responses()) == [("one", first.key)]


def test_a_bad_input_is_told_before_a_window_opens(scndb, monkeypatch, scan_file, tmp_path):
    monkeypatch.setattr("napari.Viewer", lambda **_: pytest.fail("a window opened"))
    scan_file.write_bytes(scan_file.read_bytes()[:2000])
    for path, arguments in (scan_file, ["view"]), (tmp_path, ["study", "read", "--reader", "one"]):
        code, _, (line,) = scndb(*arguments, path)
        assert (code, path.name in line) == (1, True)


def test_no_display_is_one_line(scndb, monkeypatch, scan_file):
    monkeypatch.setattr("sys.platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert scndb("view", scan_file) == (1, "", ["error: there is no display to open napari on"])
