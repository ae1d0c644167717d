"""A row of live metrics, each with a title, a value and details in a tooltip."""

from collections.abc import Sequence

from PySide6.QtWidgets import QWidget

from thunderloom_app.state.figures import Figure
from thunderloom_app.state.wording import UNKNOWN
from thunderloom_app.views.controls.label import Line, tip
from thunderloom_app.views.controls.layouts import column, row


class _Tile(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._figure: Figure | None = None
        self.title, self.value = Line(style="small", tone="muted"), Line()
        self.setLayout(column(self.title, self.value, gap=0))

    def show_figure(self, figure: Figure) -> None:
        if figure == self._figure:
            return
        self._figure = figure
        self.title.setText(figure.title)
        self.value.setText(figure.value or UNKNOWN)
        self.setToolTip(tip(figure.detail))
        self.setAccessibleName(f"{figure.title}: {figure.value or 'unknown'}")
        self.setAccessibleDescription(figure.detail)


class FigureStrip(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.tiles: list[_Tile] = []
        self._row = row(gap=4, margins=(6, 2, 6, 2))
        self.setLayout(self._row)

    def show_figures(self, figures: Sequence[Figure]) -> None:
        while len(self.tiles) < len(figures):
            self.tiles.append(_Tile())
            self._row.addWidget(self.tiles[-1], 1)
        for index, tile in enumerate(self.tiles):
            tile.setVisible(index < len(figures))
        for tile, figure in zip(self.tiles, figures, strict=False):
            tile.show_figure(figure)
