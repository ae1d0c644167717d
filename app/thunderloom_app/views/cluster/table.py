"""A read-only table in a card, as tall as its rows."""

from collections.abc import Sequence

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QPaintEvent, QResizeEvent, QWheelEvent
from PySide6.QtWidgets import QAbstractItemView, QFrame, QTableWidget, QTableWidgetItem

from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.theme.colours import colours, faded
from thunderloom_app.views.theme.fonts import font
from thunderloom_app.views.theme.painting import Canvas

_ROW_PX = 28
_GAP_PX = 14
_DOT_PX = 16
_MARGIN_PX = 12


class CardTable(QTableWidget):
    """Qt supplies the keyboard and screen-reader behaviour, and this class does the painting."""

    picked = Signal(int)

    def __init__(self, name: str, headings: Sequence[str], *, selectable: bool) -> None:
        super().__init__(0, len(headings))
        self._headings = headings
        self._rows: Sequence[Sequence[str]] = ()
        self._dots: Sequence[QColor] = ()
        modes = QAbstractItemView.SelectionMode
        self.setAccessibleName(name)
        self.setHorizontalHeaderLabels(list(headings))
        self.setSelectionMode(modes.SingleSelection if selectable else modes.NoSelection)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setTabKeyNavigation(False)
        self.setAutoScroll(False)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.horizontalHeader().hide()
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(_ROW_PX)
        self.viewport().setAutoFillBackground(False)
        self.currentCellChanged.connect(
            lambda row, *_: self.picked.emit(row - 1) if row > 0 else None
        )

    def present(self, rows: Sequence[Sequence[str]], dots: Sequence[QColor]) -> None:
        if (rows, dots) == (self._rows, self._dots):
            return
        self._rows, self._dots = rows, dots
        self.setRowCount(len(rows) + 1)
        for line, cells in enumerate([self._headings, *rows]):
            for position, text in enumerate(cells):
                item = QTableWidgetItem(text)
                item.setToolTip(plain_tooltip(text))
                if not line:
                    item.setFlags(Qt.ItemFlag.NoItemFlags)
                self.setItem(line, position, item)
        self.setFixedHeight((len(rows) + 1) * _ROW_PX + 4)
        self._divide_width()

    def pick(self, row: int) -> None:
        self.selectRow(row + 1)

    def scrollTo(
        self,
        index: QModelIndex | QPersistentModelIndex,
        hint: QAbstractItemView.ScrollHint = QAbstractItemView.ScrollHint.EnsureVisible,
    ) -> None:
        """Do nothing, since every cell is always visible."""

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._divide_width()

    def paintEvent(self, _: QPaintEvent) -> None:
        theme = colours()
        selected = {index.row() for index in self.selectedIndexes()}
        with Canvas(self.viewport()) as canvas:
            canvas.box(QRectF(self.viewport().rect()), 10, theme.card, theme.line)
            canvas.fillRect(QRectF(1, _ROW_PX - 1, self.width() - 2, 1), theme.line)
            for line, cells in enumerate([self._headings, *self._rows]):
                top = line * _ROW_PX
                if line in selected:
                    band = QRectF(4, top + 2, self.width() - 8, _ROW_PX - 2)
                    canvas.box(band, 6, faded(theme.accent, 0.26 if self.hasFocus() else 0.14))
                if line:
                    canvas.dot(QPointF(_MARGIN_PX + 5, top + _ROW_PX / 2 + 1), self._dots[line - 1])
                for position, text in enumerate(cells):
                    area = QRectF(self.columnViewportPosition(position), top + 1, 0, _ROW_PX)
                    area.setWidth(self.columnWidth(position) - _GAP_PX + 4)
                    area.adjust(0 if position else _MARGIN_PX + _DOT_PX, 0, 0, 0)
                    canvas.text(area, text, theme.text if line else theme.muted, "small")

    def _divide_width(self) -> None:
        """Divide spare width equally. If there is too little, shrink the widest columns."""
        self.setFont(font("small"))
        measure = self.fontMetrics().horizontalAdvance
        columns = zip(self._headings, *self._rows, strict=True)
        widths = [max(map(measure, cells)) + _GAP_PX for cells in columns]
        widths[0] += _MARGIN_PX + _DOT_PX
        while sum(widths) > self.width() > 0:
            widths[widths.index(max(widths))] -= 2
        spare = max(0, self.width() - sum(widths)) // len(widths)
        for position, width in enumerate(widths):
            self.setColumnWidth(position, width + spare)
