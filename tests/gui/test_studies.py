"""Studies and unfinished work from the Plugins menu, with no command."""

import threading

import numpy as np
import pytest
from builders import phantom, write_series
from csv_files import table
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QFileDialog

from napari_scndb import open_volumes, reconstruct
from napari_scndb.gui.canvas.navigation import Navigation
from napari_scndb.gui.study.panel import StudyPanel
from napari_scndb.pipeline.run import Run
from napari_scndb.review.findings import Review
from napari_scndb.study.blinded import Study
from napari_scndb.study.unfinished import remember

SPOT = (19, 41)


@pytest.fixture
def menu(viewer, hands, monkeypatch):
    """Opens a dock of the plugin. A study's own window is this one too, which saves seconds."""
    from npe2 import PluginManager

    PluginManager.instance().discover()
    monkeypatch.setattr("napari.Viewer", lambda **_: viewer)
    docks = []

    def choose(name):
        dock, widget = viewer.window.add_plugin_dock_widget("napari-scndb", name)
        if name != "Reconstruct":  # the viewer's own fixture removes that one
            docks.append(dock)
        return widget

    yield choose
    for dock in docks:
        viewer.window.remove_dock_widget(dock)


@pytest.fixture
def form(menu, click, monkeypatch, tmp_path):
    """The Studies dock, filled in for two patients under two conditions."""
    for folder in ("cases", "masks"):
        (tmp_path / folder).mkdir()
    for number in range(2):
        write_series(tmp_path / f"cases/{number}", phantom((1, 48, 64)))
        mask = np.zeros((1, 48, 64), np.uint16)
        mask[0, 17:22, 39:44] = number
        write_series(tmp_path / f"masks/{number}", mask)
    studies = menu("Studies")
    page = studies.create_page
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "cases"))
    click(page.cases.buttons[0])
    QTest.keyClicks(page.folder.line, str(tmp_path / "study"))
    click(page.conditions.rows[2].parent().layout().itemAt(1).widget())
    return studies


def finish(bar, click, qtbot):
    click(bar.start_button)
    qtbot.waitUntil(lambda: not bar.job.is_running, timeout=120_000)
    return bar.status.text()


def reading(viewer):
    (panel,) = (w for w in viewer.window.dock_widgets.values() if isinstance(w, StudyPanel))
    return panel


def draw_with_the_progress_bar(panel, monkeypatch):
    """A bar that shrinks repaints at once, and Qt may draw the images along with it."""
    resize = panel.progress.setMaximum
    monkeypatch.setattr(
        panel.progress, "setMaximum", lambda count: (resize(count), panel.panes.drawn.emit())
    )


def close(viewer, panel):
    panel.panes.release()
    panel.findChild(Navigation).release()
    viewer.window.remove_dock_widget(panel.parent())


def test_a_two_reader_study_is_created_read_and_exported(
    form, viewer, hands, hasty, click, qtbot, monkeypatch, tmp_path
):
    page = form.create_page
    QTest.keyClicks(page.questions.rows[0].text, "Usable?")
    QTest.keyClick(page.questions.rows[0].scale, Qt.Key.Key_Down)
    QTest.keyClick(page.marks, Qt.Key.Key_Space)
    QTest.keyClicks(page.masks.line, str(tmp_path / "masks"))
    for box in (page.washout, page.repeats, *[page.proportion_margin] * 10):
        QTest.keyClick(box, Qt.Key.Key_Up)
    assert finish(page.bar, click, qtbot).startswith("Created 5 trials")

    form.setCurrentWidget(form.read_page)
    for reader in ("one", "two"):
        form.read_page.reader.clear()
        QTest.keyClicks(form.read_page.reader, reader)
        click(form.read_page.read_button)
        panel = reading(viewer)
        draw_with_the_progress_bar(panel, monkeypatch)
        panel.setFocus()
        qtbot.wait(200)
        for sitting, n_trials in enumerate((2, 2, 1), 1):
            assert panel.title.text().startswith(f"{reader}: sitting {sitting} of 3, trial 1 of")
            for _ in range(n_trials):
                if reader == "one" and sitting < 3:
                    qtbot.waitUntil(lambda panel=panel: panel.pacing.has_looked)
                    hands.move(hands.spot(panel.panes, "", SPOT))
                    hands.type("m")
                    click(panel.boxes[0].buttons[0])
                    assert panel.status.text().startswith("First say how sure")
                    hands.answer(panel, "4")
                hands.answer(panel, "2")
            assert not any("Phantom" in text for text in hands.read(panel.panes, ""))
            if sitting < 3:
                click(panel.next_sitting)
        assert "Every trial is answered" in panel.status.text()
        close(viewer, panel)

    page = form.export_page
    form.setCurrentWidget(page)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "a"), ""))
    assert "a_report.html" in finish(page.bar, click, qtbot)
    assert "Reference: yes in 4 of 4, 100%" in page.results.toPlainText()
    assert "Too few readers" in page.bar.notes.toPlainText()
    lesions = [
        (r["reader"], r["found"], r["confidence"]) for r in table(tmp_path / "a_lesions.csv")
    ]
    assert lesions == [("one", "1", "4")] * 2 + [("two", "0", "")] * 2
    assert [row["margin"] for row in table(tmp_path / "a_noninferiority.csv")] == ["0.1"] * 2
    assert [row["trials"] for row in table(tmp_path / "a_intra_reader.csv")] == ["1", "1"]
    assert {row["slices_viewed"] for row in table(tmp_path / "a.csv")} == {"1"}
    assert "PHANTOM" not in (tmp_path / "a_report.html").read_text("utf-8")


def test_creating_can_be_cancelled_and_a_mistake_gets_a_readers_words(
    form, click, qtbot, monkeypatch, tmp_path
):
    page, may_go_on, progress = form.create_page, threading.Event(), Run.progress
    monkeypatch.setattr(Run, "progress", lambda *given: may_go_on.wait(60) and progress(*given))
    click(page.bar.start_button)
    qtbot.waitUntil(lambda: page.bar.progress.text() == "0 of 2 cases", timeout=60_000)
    click(page.bar.cancel_button)
    may_go_on.set()
    qtbot.waitUntil(lambda: not page.bar.job.is_running, timeout=60_000)
    assert page.bar.status.text() == "Cancelled; nothing was written."
    assert {path.name for path in tmp_path.iterdir()} == {"cases", "masks"}

    (tmp_path / "study.key.json").write_text("{}")
    assert finish(page.bar, click, qtbot).endswith("move it, or choose another place")


def click_first(listing, qtbot):
    qtbot.waitUntil(lambda: listing.list.count() > 0 and not listing.job.is_running)
    place = listing.list.visualItemRect(listing.list.item(0)).center()
    qtbot.mouseClick(listing.list.viewport(), Qt.LeftButton, pos=place)


@pytest.mark.parametrize("is_moved", [False, True])
def test_one_click_resumes_a_review(menu, viewer, hands, qtbot, scan_file, is_moved):
    result = reconstruct(open_volumes(scan_file)[0], method="zero-filled", acceleration=8)
    for reader, n_scored in (("done", 3), ("one", 2)):
        for index in range(n_scored):
            Review.of(result).record(reader, index, score=4)
    if is_moved:
        scan_file.unlink()
    else:
        menu("Reconstruct")
    listing = menu("Unfinished reviews and studies")
    click_first(listing, qtbot)
    assert [entry.state for entry in listing.entries] == ["2 of 3 slices scored"]
    (panel,) = (w for name, w in viewer.window.dock_widgets.items() if "Reconstruct" in name)
    qtbot.waitUntil(lambda: panel.review.tally.text() == "2 of 3 slices scored", timeout=60_000)
    assert (panel.panes.index, panel.review.reader.text()) == (2, "one")
    assert (panel.result.reference is None) == is_moved
    assert hands.window.tabifiedDockWidgets(panel.parent()) == [listing.parent()]
    np.testing.assert_array_equal(panel.result.image, result.image)


def test_one_click_resumes_a_study_but_not_within_its_washout(
    menu, viewer, hands, qtbot, make_study
):
    study = Study(make_study("--washout", 14, "--slices", 1))
    for trial in study.sittings("one")[0]:
        study.record("one", trial, answer=3, seconds=1)
    remember(study, "one")
    listing = menu("Unfinished reviews and studies")
    click_first(listing, qtbot)
    assert listing.entries[0].state.startswith("3 of 9 trials answered; the next sitting opens on")
    panel = reading(viewer)
    hands.type("3.,qm")
    assert "The next opens on" in panel.status.text()
    assert (len(viewer.layers), len(study.responses())) == (0, 3)
