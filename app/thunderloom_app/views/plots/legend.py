"""A plot's legend, with values beside each entry."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QPaintEvent
from PySide6.QtWidgets import QWidget

from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.theme.colours import colours
from thunderloom_app.views.theme.painting import RIGHT, Canvas

_MAX_LINES = 4
_LINE_PX = 16
_MIN_COLUMN_PX = 120


@dataclass(frozen=True)
class LegendEntry:
    colour: QColor
    name: str
    values: tuple[str, ...]  # alternative wordings of the values, longest first

    def worded(self, wording: int) -> str:
        return self.values[min(wording, len(self.values) - 1)]


class Legend(QWidget):
    """Uses shorter wordings to fit. The tooltip always has the longest."""

    def __init__(self) -> None:
        super().__init__(accessibleName="Legend")
        self.entries: Sequence[LegendEntry] = ()
        self._lines = _MAX_LINES

    def reserve(self, entries: int) -> None:
        self._lines = min(entries, _MAX_LINES)
        self.setFixedHeight(self._lines * _LINE_PX)

    def present(self, entries: Sequence[LegendEntry]) -> None:
        if entries == self.entries:
            return
        self.entries = entries
        whole = "\n".join(f"{entry.name}: {entry.values[0]}" for entry in entries)
        self.setAccessibleDescription(whole)
        self.setToolTip(plain_tooltip(whole))
        self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        theme, count = colours(), len(self.entries)
        columns = max(1, min(ceil(count / self._lines), self.width() // _MIN_COLUMN_PX))
        places, pitch = columns * self._lines, (self.width() + 12) / columns
        with Canvas(self) as canvas:
            wording = self._wording(canvas, pitch - 30)
            for index, entry in enumerate(self.entries[:places]):
                column, line = divmod(index, self._lines)
                area = QRectF(column * pitch + 14, line * _LINE_PX, pitch - 26, _LINE_PX)
                if index == places - 1 and count > places:
                    canvas.text(area, f"and {count - index} more", theme.muted, "small")
                    break
                canvas.dot(QPointF(area.left() - 9, area.center().y()), entry.colour)
                taken = canvas.text(area, entry.worded(wording), theme.muted, "small", RIGHT)
                canvas.text(area.adjusted(0, 0, -taken - 4, 0), entry.name, theme.text, "small")

    def _wording(self, canvas: Canvas, width: float) -> int:
        """Return the index of the longest wording that fits every entry, so that all match."""
        shortest = max((len(entry.values) - 1 for entry in self.entries), default=0)
        for wording in range(shortest):
            lines = (entry.name + entry.worded(wording) for entry in self.entries)
            if all(canvas.measure(line, "small") <= width for line in lines):
                return wording
        return shortest
