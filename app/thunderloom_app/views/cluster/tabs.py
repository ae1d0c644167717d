"""The Cluster screen's two tabs."""

from PySide6.QtWidgets import QStackedWidget, QWidget

from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.segmented_control import SegmentedControl


class ClusterTabs(QWidget):
    def __init__(self, macs: QWidget, profile: QWidget) -> None:
        super().__init__()
        self.tab = SegmentedControl(
            "Cluster tab", {macs: "Macs and Links", profile: "Profile"}, macs
        )
        pages = QStackedWidget()
        pages.addWidget(macs)
        pages.addWidget(profile)
        self.tab.changed.connect(lambda: pages.setCurrentWidget(self.tab.value))
        bar = row(STRETCH, self.tab, STRETCH, margins=(0, 10, 0, 0))
        self.setLayout(column(bar, pages, gap=0, grow=pages))
