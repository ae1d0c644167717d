"""Event marks over a plot: a vertical line for each, and as many labels as fit."""

from collections.abc import Sequence

from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QFontMetricsF, QPen

from thunderloom.domain.activity import Level
from thunderloom_app.state.metrics.marks import PlotMark
from thunderloom_app.views.theme.colours import Tone, colours, faded
from thunderloom_app.views.theme.fonts import font
from thunderloom_app.views.theme.painting import CENTRE, Canvas

_MAX_LABELS = 60
_MAX_REPLY_MARKS = 6
_MAX_TOOLTIP_MARKS = 6
_REACH_PX = 6
_LABEL_ROWS = 2
# In order of priority for a label.
_TONES: dict[Level | None, Tone] = {
    "error": "danger",
    "info": "accent",
    "warning": "warning",
    None: "muted",
}


class MarkLayer:
    """Lays out and paints the marks, in the pixel coordinates of the plot area."""

    def __init__(
        self, marks: Sequence[PlotMark], times_s: tuple[float, float], area: QRectF
    ) -> None:
        first_s, last_s = times_s
        shown = [mark for mark in marks if first_s <= mark.time_s <= last_s]
        events = [mark for mark in shown if mark.level]
        reply_marks = [mark for mark in shown if not mark.level][-_MAX_REPLY_MARKS:]
        scale = area.width() / (last_s - first_s)
        self.lines = {
            m: area.left() + (m.time_s - first_s) * scale for m in (*reply_marks, *events)
        }
        self.labels: dict[PlotMark, QRectF] = {}
        self._area = area
        candidates = [*reversed(events[-_MAX_LABELS:]), *reply_marks[-1:]]
        metrics = QFontMetricsF(font("small"))
        for mark in sorted(candidates, key=lambda mark: list(_TONES).index(mark.level)):
            self._label(mark, metrics.horizontalAdvance(mark.label) + 8, metrics.height())

    def text_at(self, x: float, y: float) -> str:
        """Describe the mark whose label is at (x, y), or else all whose lines are near it."""
        labelled = [mark for mark, box in self.labels.items() if box.contains(x, y)]
        near = labelled or [mark for mark, at in self.lines.items() if abs(at - x) <= _REACH_PX]
        lines = [str(mark) for mark in sorted(near, key=lambda mark: mark.time_s)]
        if (more := len(lines) - _MAX_TOOLTIP_MARKS) > 0:
            lines = [f"{more} earlier, and then:", *lines[more:]]
        return "\n\n".join(lines)

    def paint(self, canvas: Canvas) -> None:
        theme, area = colours(), self._area
        for x, level in {round(x): mark.level for mark, x in self.lines.items()}.items():
            style = Qt.PenStyle.SolidLine if level else Qt.PenStyle.DotLine
            canvas.setPen(QPen(faded(theme.for_tone(_TONES[level]), 0.8), 1, style))
            canvas.drawLine(QLineF(x, area.top(), x, area.bottom()))
        for mark, box in self.labels.items():
            canvas.fillRect(box, faded(theme.window, 0.9))
            canvas.text(box, mark.label, theme.for_tone(_TONES[mark.level]), "small", CENTRE)

    def _label(self, mark: PlotMark, width: float, height: float) -> None:
        """Put a label right of its line, or else left, in the highest row that has room."""
        x, area = self.lines[mark], self._area
        for row in range(_LABEL_ROWS):
            for left in (x + 1, x - 1 - width):
                box = QRectF(left, area.top() + row * height, width, height)
                if area.contains(box) and not any(map(box.intersects, self.labels.values())):
                    self.labels[mark] = box
                    return
