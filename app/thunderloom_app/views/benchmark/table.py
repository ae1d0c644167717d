"""One table of benchmark results, on a card."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QWidget

from thunderloom.bench.tables import ReportTable
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import column
from thunderloom_app.views.controls.surfaces import card


class BenchmarkTableView(QWidget):
    def __init__(self, table: ReportTable) -> None:
        super().__init__()
        grid = QGridLayout()
        grid.setContentsMargins(14, 10, 14, 10)
        grid.setHorizontalSpacing(18)
        grid.setVerticalSpacing(5)
        lines = [
            [Label(title, "caption", "muted") for title in table.titles],
            *([Label(cell, "small") for cell in cells] for cells in table.rows),
        ]
        for line, labels in enumerate(lines):
            for place, label in enumerate(labels):
                side = Qt.AlignmentFlag.AlignRight if place else Qt.AlignmentFlag.AlignLeft
                grid.addWidget(label, line, place, side)
        caption = Label(table.caption, "small", "muted", wrap=True)
        self.setLayout(column(card(grid), column(caption, margins=(4, 0, 4, 0)), gap=5))
