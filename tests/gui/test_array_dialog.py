import numpy as np
from builders import coil_kspace, phantom
from scipy.io import savemat

from napari_scndb.gui.run.array_dialog import ArrayDialog


def choose(box, text):
    box.setCurrentIndex(next(i for i in range(box.count()) if box.itemText(i).startswith(text)))
    box.activated.emit(box.currentIndex())


def test_an_unclear_array_is_asked_about_with_a_preview(
    empty_panel, wait_idle, click, qtbot, tmp_path
):
    def wait():
        qtbot.waitUntil(lambda: not dialog.job.is_running, timeout=30_000)

    kspace = coil_kspace((3, 1, 48, 40))[:, 0].transpose(1, 2, 0)
    savemat(tmp_path / "a.mat", {"other": np.ones((9, 9)), "scan": kspace})
    empty_panel.open(tmp_path / "a.mat")
    wait_idle()
    dialog = empty_panel.findChild(ArrayDialog)
    wait()
    choose(dialog.variable, "scan")
    wait()
    assert [box.currentText() for box in dialog.axes] == ["row", "column", "slice"]
    assert "3 slices of 48 × 40" in dialog.status.text()
    assert dialog.preview.pixmap().height() > dialog.preview.pixmap().width() > 0

    choose(dialog.axes[2], "row")
    wait()
    assert "one row and one column" in dialog.status.text()
    assert not dialog.open_button.isEnabled()
    choose(dialog.axes[2], "coil")
    wait()
    assert "1 slice of" in dialog.status.text()

    choose(dialog.axes[2], "slice")
    wait()
    click(dialog.open_button)
    wait_idle()
    np.testing.assert_allclose(empty_panel.source.volume.image, phantom((3, 48, 40)), atol=1e-3)
    assert empty_panel.source.axes_button.isVisible()


def test_each_real_file_shows_its_reference(empty_panel, wait_idle, shared):
    references = sorted((shared / "raw").glob("*_rss.npy"))
    assert references
    for reference in references:
        path = min((shared / "raw").glob(reference.name.replace("_rss.npy", ".*")))
        empty_panel.open(path)
        wait_idle()
        wanted = np.load(reference)
        shown = empty_panel.source.volume.image.reshape(wanted.shape)
        np.testing.assert_allclose(shown, wanted, atol=1e-5 * wanted.max())
