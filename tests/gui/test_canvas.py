"""In a napari that the user was already working in."""

import itertools

import numpy as np
import pytest
from builders import phantom
from qtpy.QtCore import QPoint

from napari_scndb.display.measures import Measure
from napari_scndb.gui.canvas.pane import Pane

RED, GREEN = [255, 0, 0], [0, 255, 0]


@pytest.fixture
def own_layers(viewer):
    labels = np.zeros(phantom().shape, np.uint8)
    labels[1, 30:40, 10:20] = 1
    return [
        viewer.add_image(phantom(), name="mine"),
        viewer.add_labels(labels, colormap={1: "lime", None: "transparent"}, opacity=1),
        viewer.add_points([[1, 12, 40]], size=5, face_color="red"),
    ]


@pytest.fixture
def callbacks(viewer):
    return [*viewer.mouse_drag_callbacks, *viewer.mouse_wheel_callbacks]


def state(viewer, hands):
    dims, camera, grid = viewer.dims, viewer.scene.camera, viewer.canvas.grid
    return {
        "layers": [(layer, layer.name, layer.visible, layer.locked) for layer in viewer.layers],
        "selection": set(viewer.layers.selection),
        "grid": (grid.enabled, grid.shape, grid.stride, grid.spacing),
        "dims": (dims.point, dims.nsteps, dims.order, dims.ndisplay, dims.axis_labels),
        "camera": np.round([*camera.center[1:], camera.zoom], 2).tolist(),
        "children": len(
            [
                child
                for child in hands.canvas.children()
                if child.isWidgetType() and child.isVisible()
            ]
        ),
    }


def test_the_viewer_is_shared_and_given_back(
    viewer, own_layers, callbacks, dock, empty_panel, hands, scan_file, click, wait_idle, qtbot
):
    panel, panes, points = empty_panel, empty_panel.panes, own_layers[2]
    viewer.dims.set_current_step(0, 2)
    viewer.scene.camera.zoom = 7
    qtbot.wait(100)
    before = state(viewer, hands)
    panel.open(scan_file)
    wait_idle()
    assert viewer.canvas.grid.actual_shape(viewer.layers) == (2, 2)
    assert (viewer.dims.nsteps[0], own_layers[0].visible) == (3, False)
    for role in panes.layers:
        spots = (hands.spot(panes, role, pixel) for pixel in ((12, 40), (35, 15)))
        assert hands.colour(*spots).tolist() == [RED, GREEN]

    shapes = viewer.add_shapes(ndim=3, edge_color="red", edge_width=3)
    shapes.mode = "add_line"
    wait_idle()
    hands.drag(*(hands.spot(panes, "reference", pixel) for pixel in ((42, 30), (42, 50))))
    viewer.layers.selection.clear()
    np.testing.assert_allclose(shapes.data[0], [[1, 42, 30], [1, 42, 50]], atol=0.5)
    assert hands.colour(*(hands.spot(panes, r, (42, 36)) for r in panes.layers))[:, 0].min() > 170
    hands.type("f")
    assert hands.colour(hands.spot(panes, "result", (12, 40))).tolist() == [RED]
    hands.type("g")
    viewer.layers.remove(shapes)
    click(panel.all_button)
    panel.show_tab(panel.subbands)
    wait_idle()

    dock[0].title.close_button.click()
    assert state(viewer, hands) == before
    assert [*viewer.mouse_drag_callbacks, *viewer.mouse_wheel_callbacks] == callbacks
    hands.canvas.setFocus()
    qtbot.wait(100)  # the canvas grows into the room that the dock has left
    hands.canvas.repaint()
    hands.wheel(1)
    qtbot.waitUntil(lambda: viewer.scene.camera.zoom > 7.1)
    hands.type("2")
    assert (points.mode, viewer.dims.current_step[0]) == ("add", 2)


def test_keys_of_a_selected_layer_write_no_finding(viewer, panel, hands, click, wait_idle):
    review = panel.review
    panel.show_tab(review)
    hands.canvas.setFocus()
    for add, key, mode in ((viewer.add_points, "2", "add"), (viewer.add_shapes, "l", "add_line")):
        # As napari's own buttons make them: in millimetres, with a scale of one.
        layer = add(ndim=3, units=viewer.layers.extent.units)
        wait_idle()
        hands.type(key)
        assert (layer.mode, review.review.rows(), viewer.dims.nsteps[0]) == (mode, [], 3)
    click(review.keys_button)
    hands.type("2")
    assert [row["score"] for row in review.review.rows()] == [2]
    assert not review.keys_button.isVisible()


def test_any_image_layer_is_reconstructed_where_it_lies(
    viewer, dock, empty_panel, click, wait_idle
):
    panel, series = empty_panel, np.stack([phantom(), 2 * phantom()])
    placing = {
        "scale": (1, 3000, 500, 750),
        "translate": (0, 9, -20, 4),
        "units": ("s", *["um"] * 3),
    }
    layer = viewer.add_image(series, name="R&D", **placing)
    viewer.dims.set_current_step(0, 1)
    menu = panel.source.layer_button.menu()
    menu.aboutToShow.emit()
    menu.actions()[0].trigger()
    wait_idle()
    volume = panel.result.volume
    np.testing.assert_array_equal(volume.image, series[1])
    assert (volume.name, volume.geometry.spacing) == ("R&D", pytest.approx((3, 0.5, 0.75)))
    click(panel.all_button)
    wait_idle()
    image = panel.result.image
    panel.save_button.menu().actions()[-1].trigger()
    dock[0].title.close_button.click()
    (_, kept) = viewer.layers
    np.testing.assert_array_equal(kept.data, image)
    np.testing.assert_allclose(kept.extent.world, layer.extent.world[:, 1:])
    assert kept.visible and not kept.locked


def test_an_image_on_top_of_the_panes_takes_their_labels_away(viewer, panel, hands, wait_idle):
    layer = viewer.add_image(np.zeros((48, 64, 3), np.uint8), name="photo", units=("mm", "mm"))
    panel.source.open_layer(layer)
    wait_idle()
    assert panel.status.text().startswith("photo is a colour image")
    assert hands.read(panel.panes, "result") == ["Covered by the layer photo"]


def test_everything_fits_plain_napari_on_a_laptop(finished, hands, wait_idle):
    panel, panes = finished, finished.panes
    roi, ruler = ((0, 20), (29, 44)), ((44, 2), (47, 12))
    panel.workspace.set_measures([Measure(1, "rectangle", 1, roi), Measure(2, "ruler", 1, ruler)])
    panes.annotate(banner="LESIONS INSERTED")
    assert min(cell.width() for cell in panes.sheet.cells().values()) > 300
    for index in range(panel.tabs.count()):
        panel.tabs.setCurrentIndex(index)
        wait_idle()
        area = panel.tabs.currentWidget()
        assert area.widget().minimumSizeHint().width() <= area.viewport().width()
        assert area.verticalScrollBar().maximum() == 0
        for role, cell in panes.sheet.cells().items():
            boxes = [label.box for label in panes.sheet.labels(role, cell)]
            assert len(boxes) >= (4 if role == "state_subbands" else 7)
            assert all(map(cell.contains, boxes))
            assert not any(a.intersects(b) for a, b in itertools.combinations(boxes, 2))
    assert (hands.window.width(), hands.window.height()) == (1366, 768)

    panel.show_tab(panel.compare)
    wait_idle()
    zoom, width = panes.viewer.scene.camera.zoom, panes.sheet.cells()["result"].width()
    hands.window.resize(1089, 630)  # as napari first opens on that screen
    hands.qtbot.waitUntil(lambda: panes.viewer.scene.camera.zoom < zoom)
    wait_idle()
    shrunk = panes.sheet.cells()["result"].width() / width
    assert panes.viewer.scene.camera.zoom >= 0.99 * shrunk * zoom
    area = panel.tabs.currentWidget()
    assert area.widget().width() <= area.viewport().width()


def test_any_list_of_images_shares_slice_and_window(viewer, panel, hands, wait_idle):
    panes = panel.panes
    panes.set_window(0, 50)
    panes.go_to(2)
    listed = {str(n): Pane(f"Run {n}", phantom() * n) for n in range(1, 5)}
    listed["k"] = Pane("K-space", np.ones((3, 96, 64)), (0, 2), "gray", is_anatomy=False)
    panel.workspace.set_layout(lambda: listed)
    viewer.add_points(
        [panes.layers["1"].data_to_world((2, 24, 32))], face_color="red", units=("mm",) * 3
    )
    wait_idle()
    assert [layer.name for layer in viewer.layers[:5]] == [pane.name for pane in listed.values()]
    assert {tuple(layer.contrast_limits) for layer in viewer.layers[:4]} == {(0, 50)}
    middles = [cell.center().toPoint() + QPoint(1, 1) for cell in panes.sheet.cells().values()]
    assert [colour == RED for colour in hands.colour(*middles).tolist()] == [True] * 4 + [False]
    assert panes.index == 2
