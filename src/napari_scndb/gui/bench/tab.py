"""The protocol bench's pages."""

from qtpy.QtWidgets import QTabWidget, QWidget

from napari_scndb.gui.bench.acquisition_page import AcquisitionPage
from napari_scndb.gui.bench.lesions_page import LesionsPage
from napari_scndb.gui.bench.noise_page import NoisePage
from napari_scndb.gui.bench.runs_page import RunsPage
from napari_scndb.gui.bench.sweep_page import SweepPage
from napari_scndb.gui.canvas.pane import Pane
from napari_scndb.gui.common.tools import Tools
from napari_scndb.gui.common.widgets import column
from napari_scndb.gui.run.tab import RunTab
from napari_scndb.gui.workspace import Workspace


class BenchTab(QWidget):
    """What a page does not set itself comes from the Run tab."""

    def __init__(self, workspace: Workspace, run_tab: RunTab, tools: Tools) -> None:
        super().__init__()
        self.workspace = workspace
        self.lesions = LesionsPage(workspace, tools)
        self.sweep, self.runs = SweepPage(workspace, run_tab), RunsPage(workspace, run_tab)
        self.acquisition, self.noise = AcquisitionPage(workspace), NoisePage(workspace)
        self.pages = QTabWidget(styleSheet="QTabWidget::pane { border: none }")
        self.pages.tabBar().setStyleSheet("QTabBar::tab { padding: 3px 5px }")
        for name in ("Lesions", "Sweep", "Runs", "Noise", "Acquisition"):
            page = getattr(self, name.lower())
            page.layout().setContentsMargins(0, 4, 0, 0)
            self.pages.addTab(page, name)
        self.pages.currentChanged.connect(lambda: workspace.rearrange())
        self.setLayout(column(self.pages))

    def layout_panes(self) -> dict[str, Pane] | None:
        self.workspace.companions = []
        return self.pages.currentWidget().layout_panes()
