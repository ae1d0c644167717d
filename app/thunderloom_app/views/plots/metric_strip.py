"""A row of live metrics, each with a title, a value and details in a tooltip."""

from collections.abc import Sequence

from PySide6.QtWidgets import QWidget

from thunderloom_app.state.formatting import UNKNOWN
from thunderloom_app.state.metrics.figures import LiveFigure
from thunderloom_app.views.controls.label import ElidedLabel, plain_tooltip
from thunderloom_app.views.controls.layouts import column, row


class _Tile(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._figure: LiveFigure | None = None
        self.title, self.value = ElidedLabel(style="small", tone="muted"), ElidedLabel()
        self.whose = ElidedLabel(style="small", tone="muted")
        self.setLayout(column(self.title, self.value, self.whose, gap=0))

    def show_figure(self, figure: LiveFigure) -> None:
        if figure == self._figure:
            return
        self._figure = figure
        self.title.setText(figure.title)
        self.value.setText(figure.value or UNKNOWN)
        self.whose.setText(figure.whose if figure.value else "")
        self.setToolTip(plain_tooltip(figure.detail))
        self.setAccessibleName(
            f"{figure.title}: {figure.value or 'unknown'} {figure.whose}".strip()
        )
        self.setAccessibleDescription(figure.detail)


class MetricStrip(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.tiles: list[_Tile] = []
        self._row = row(gap=4, margins=(6, 2, 6, 2))
        self.setLayout(self._row)

    def show_figures(self, figures: Sequence[LiveFigure]) -> None:
        while len(self.tiles) < len(figures):
            self.tiles.append(_Tile())
            self._row.addWidget(self.tiles[-1], 1)
        for index, tile in enumerate(self.tiles):
            tile.setVisible(index < len(figures))
        for tile, figure in zip(self.tiles, figures, strict=False):
            tile.show_figure(figure)
