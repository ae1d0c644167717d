"""A reply's logprobs: each token's probability and its top alternatives."""

from collections.abc import Sequence
from math import exp

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRectF, QSize, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import (
    QFrame,
    QListWidget,
    QListWidgetItem,
    QStyledItemDelegate,
    QStyleOptionViewItem,
)

from thunderloom.domain.request import Logprob
from thunderloom_app.state.formatting import join_with_dots, percent, token_title
from thunderloom_app.state.throttle import Throttle
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.controls.layouts import column, slim_scroll_bar
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.theme.colours import colours, faded
from thunderloom_app.views.theme.fonts import FontStyle, font
from thunderloom_app.views.theme.painting import LEFT, RIGHT

_LINE_PX = 18
_MAX_HEIGHT_PX = 230
_PROBABILITY_PX = 62
_ROWS_PER_STEP = 100
_Index = QModelIndex | QPersistentModelIndex


class ProbabilityList(Surface):
    def __init__(self) -> None:
        self.list = QListWidget()
        self.list.setUniformItemSizes(True)
        self.list.setAccessibleName("Token probabilities")
        self.list.setFrameShape(QFrame.Shape.NoFrame)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.viewport().setAutoFillBackground(False)
        slim_scroll_bar(self.list)
        super().__init__("well", column(self.list, margins=(6, 5, 4, 5)), radius=8)
        self._delegate = _TokenDelegate(self)
        self.list.setItemDelegate(self._delegate)
        self._next_step = Throttle(self, 1, self._add_rows)

    def present(self, logprobs: Sequence[Logprob]) -> None:
        """While the reply grows, rows are only appended, which keeps the scroll position."""
        shown, self._delegate.logprobs = self._delegate.logprobs, logprobs
        if logprobs[: len(shown)] != shown:
            self.list.clear()
        self._add_rows()

    def _add_rows(self) -> None:
        logprobs, count = self._delegate.logprobs, self.list.count()
        if len(logprobs) > count + _ROWS_PER_STEP:
            self._next_step.request()
        for chosen in logprobs[count : count + _ROWS_PER_STEP]:
            lines = _full_text(chosen), *(["", "Most likely tokens:"] if chosen.top else [])
            item = QListWidgetItem("\n".join([*lines, *map(_full_text, chosen.top)]))
            item.setToolTip(plain_tooltip(item.text()))
            self.list.addItem(item)
        self.list.setFixedHeight(min(_MAX_HEIGHT_PX, len(logprobs) * self.list.sizeHintForRow(0)))


class _TokenDelegate(QStyledItemDelegate):
    logprobs: Sequence[Logprob] = ()

    def sizeHint(self, option: QStyleOptionViewItem, index: _Index) -> QSize:
        has_alternatives = any(chosen.top for chosen in self.logprobs[:1])
        return QSize(1, _LINE_PX * (1 + has_alternatives) + 3)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: _Index) -> None:
        theme, chosen = colours(), self.logprobs[index.row()]
        probability = exp(chosen.logprob)
        line = QRectF(option.rect).adjusted(0, 1, -2, 0)
        line.setHeight(_LINE_PX)

        def draw_text(
            area: QRectF, text: str, style: FontStyle, align: Qt.AlignmentFlag = LEFT
        ) -> None:
            painter.setFont(font(style))
            painter.setPen(theme.muted if style == "small" else theme.text)
            room = int(area.width()) - 8
            shown = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, room)
            painter.drawText(
                area.adjusted(4, 0, -4, 0), align | Qt.AlignmentFlag.AlignVCenter, shown
            )

        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(faded(theme.accent, 0.2))
        painter.drawRoundedRect(line.adjusted(0, 0, line.width() * (probability - 1), 0), 4, 4)
        draw_text(line.adjusted(0, 0, -_PROBABILITY_PX, 0), token_title(chosen.token), "code")
        draw_text(line, percent(probability), "caption", RIGHT)
        alternatives = (_short_text(other) for other in chosen.top if other.id != chosen.id)
        draw_text(line.translated(0, _LINE_PX), join_with_dots(*alternatives), "small")
        painter.restore()


def _short_text(entry: Logprob) -> str:
    return f"{token_title(entry.token)} {percent(exp(entry.logprob))}"


def _full_text(entry: Logprob) -> str:
    return join_with_dots(_short_text(entry), f"log {entry.logprob:.3f}", f"id {entry.id}")
