"""The list of models, with each one's quantisations under it."""

from collections.abc import Iterator, Sequence

from PySide6.QtCore import QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QKeyEvent, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QFrame, QListWidget, QListWidgetItem, QWidget

from thunderloom_app.state.models.rows import COLUMNS, ModelHeading, ModelRow
from thunderloom_app.views.controls.layouts import slim_scroll_bar
from thunderloom_app.views.theme.colours import Tone, colours, faded
from thunderloom_app.views.theme.painting import Canvas

_COLUMN_FRACTIONS = (0.23, 0.115, 0.235, 0.11, 0.165, 0.145)  # of the list's width
_FIT_COLUMN = COLUMNS.index("Fit")
_MARGIN_PX = 12
_ICONS: dict[str, tuple[str, Tone]] = {
    "fits": ("check", "good"),
    "short": ("warning", "warning"),
    "blocked": ("error", "danger"),
    "pending": ("history", "muted"),
}


class ModelList(QListWidget):
    """Qt supplies the keyboard and screen-reader behaviour, and this class does the painting."""

    visible_rows_changed = Signal()
    use_requested = Signal()
    delete_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.lines: Sequence[ModelHeading | ModelRow] = ()
        self.setAccessibleName("Models")
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.setAttribute(Qt.WidgetAttribute.WA_MacShowFocusRect, False)
        self.viewport().setAutoFillBackground(False)
        slim_scroll_bar(self)
        self.verticalScrollBar().valueChanged.connect(self.visible_rows_changed)
        self.doubleClicked.connect(self.use_requested)

    @property
    def chosen(self) -> ModelRow | None:
        line = self.lines[at] if 0 <= (at := self.currentRow()) < len(self.lines) else None
        return line if isinstance(line, ModelRow) else None

    def visible_refs(self) -> list[str]:
        return [line.ref for line, _ in self._visible_lines() if isinstance(line, ModelRow)]

    def present(self, lines: Sequence[ModelHeading | ModelRow]) -> None:
        """Keep the selected row. If it has gone, select the first."""
        before, self.lines, kept = self.lines, lines, self.chosen
        if list(map(_key, lines)) != list(map(_key, before)):
            self.clear()
            for line in lines:
                self.addItem(self._item(line))
            self.choose(kept.ref if kept else None)
            self.visible_rows_changed.emit()
        for at, line in enumerate(lines):
            self.item(at).setText(
                line.accessible_text if isinstance(line, ModelRow) else line.title
            )

    def choose(self, ref: str | None) -> None:
        rows = {line.ref: at for at, line in enumerate(self.lines) if isinstance(line, ModelRow)}
        self.setCurrentRow(rows.get(ref or "", min(rows.values(), default=-1)))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.use_requested.emit()
        elif event.key() in (Qt.Key.Key_Backspace, Qt.Key.Key_Delete):
            self.delete_requested.emit()
        else:
            super().keyPressEvent(event)
            if self.currentRow() == 1:  # keep the first heading visible
                self.scrollToTop()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.visible_rows_changed.emit()

    def paintEvent(self, _: QPaintEvent) -> None:
        theme, chosen = colours(), self.chosen
        with Canvas(self.viewport()) as canvas:
            for line, area in self._visible_lines():
                if isinstance(line, ModelHeading):
                    area.adjust(_MARGIN_PX, 7, -_MARGIN_PX, 0)
                    area.adjust(canvas.text(area, line.title, theme.text, "strong") + 10, 1, 0, 0)
                    canvas.text(area, line.note, theme.muted, "small")
                    continue
                if line is chosen:
                    fill = faded(theme.accent, 0.26 if self.hasFocus() else 0.14)
                    canvas.box(area.adjusted(4, 0, -4, 0), 6, fill)
                _paint_row(canvas, line, _cells(area, self.width()))

    def _item(self, line: ModelHeading | ModelRow) -> QListWidgetItem:
        item, is_heading = QListWidgetItem(), isinstance(line, ModelHeading)
        item.setSizeHint(QSize(1, self.fontMetrics().height() + (15 if is_heading else 7)))
        if is_heading:
            item.setFlags(Qt.ItemFlag.NoItemFlags)
        return item

    def _visible_lines(self) -> Iterator[tuple[ModelHeading | ModelRow, QRectF]]:
        for at, line in enumerate(self.lines[: self.count()]):
            if (area := self.visualItemRect(self.item(at))).intersects(self.viewport().rect()):
                yield line, QRectF(area)


class ColumnTitles(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setFixedHeight(self.fontMetrics().height() + 10)

    def paintEvent(self, _: QPaintEvent) -> None:
        theme, area = colours(), QRectF(self.rect())
        with Canvas(self) as canvas:
            canvas.fillRect(QRectF(0, area.bottom() - 1, area.width(), 1), theme.line)
            for title, cell in zip(COLUMNS, _cells(area, self.width()), strict=True):
                canvas.text(cell, title, theme.muted, "small")


def _paint_row(canvas: Canvas, row: ModelRow, cells: Sequence[QRectF]) -> None:
    theme, (icon, tone), verdict = colours(), _ICONS[row.fit_state], cells[_FIT_COLUMN]
    canvas.icon(icon, QPointF(verdict.left() + 6, verdict.center().y()), theme.for_tone(tone), 13)
    verdict.adjust(17, 0, 0, 0)
    cells[0].adjust(10, 0, 0, 0)
    for text, cell in zip(row.cells, cells, strict=True):
        canvas.text(cell, text, theme.for_tone(tone) if cell is verdict else theme.text, "small")


def _cells(area: QRectF, width: int) -> list[QRectF]:
    room = width - 2 * _MARGIN_PX
    starts = (
        _MARGIN_PX + room * sum(_COLUMN_FRACTIONS[:at]) for at in range(len(_COLUMN_FRACTIONS))
    )
    return [
        QRectF(left, area.top(), room * share - 4, area.height())
        for left, share in zip(starts, _COLUMN_FRACTIONS, strict=True)
    ]


def _key(line: ModelHeading | ModelRow) -> ModelHeading | str:
    return line.ref if isinstance(line, ModelRow) else line
