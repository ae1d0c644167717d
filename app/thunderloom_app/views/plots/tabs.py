"""The pane under the board, which shows either the live plots or the comparison of plans."""

from PySide6.QtWidgets import QStackedWidget, QWidget

from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.compare.panel import ComparePanel
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.segmented_control import SegmentedControl
from thunderloom_app.views.plots.panel import PlotsPanel


class SpeedTabs(QWidget):
    def __init__(self, plots: PlotsPanel, compare: ComparePanel, commands: Commands) -> None:
        super().__init__()
        self.tab = SegmentedControl("Speed tab", {False: "Live", True: "Compare"}, False)
        self.find_fastest = Button.from_action(commands[Command.FIND_FASTEST], "Find the Fastest…")
        self._panels = plots, compare
        self._action = commands[Command.COMPARE]
        self._pages = QStackedWidget()
        for panel in self._panels:
            self._pages.addWidget(panel)
        bar = row(
            self.tab, self.find_fastest, STRETCH, plots.tools, compare.tools, margins=(16, 6, 10, 4)
        )
        self.setLayout(column(bar, self._pages, gap=0, grow=self._pages))
        self.tab.changed.connect(self._show_tab)
        self._action.toggled.connect(self.tab.choose)
        self._show_tab()

    def _show_tab(self) -> None:
        self._action.setChecked(self.tab.value)
        self._pages.setCurrentIndex(int(self.tab.value))
        for panel in self._panels:
            panel.tools.setVisible(panel is self._pages.currentWidget())
