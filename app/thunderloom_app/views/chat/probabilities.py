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
from thunderloom_app.state.throttle import Throttle
from thunderloom_app.state.wording import dotted, percent, token_title
from thunderloom_app.views.controls.label import tip
from thunderloom_app.views.controls.layouts import column, slim_scroll_bar
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.look.colours import colours, faded
from thunderloom_app.views.look.fonts import Style, font
from thunderloom_app.views.look.painting import LEFT, RIGHT

_LINE_PX = 18
_TALLEST_PX = 230
_CHANCE_PX = 62
_ROWS_A_STEP = 100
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
        self._rows = _Rows(self)
        self.list.setItemDelegate(self._rows)
        self._more = Throttle(self, 1, self._add_rows)

    def present(self, logprobs: Sequence[Logprob]) -> None:
        """While the reply grows, rows are only appended, which keeps the scroll position."""
        shown, self._rows.logprobs = self._rows.logprobs, logprobs
        if logprobs[: len(shown)] != shown:
            self.list.clear()
        self._add_rows()

    def _add_rows(self) -> None:
        logprobs, count = self._rows.logprobs, self.list.count()
        if len(logprobs) > count + _ROWS_A_STEP:
            self._more.request()
        for chosen in logprobs[count : count + _ROWS_A_STEP]:
            lines = _in_full(chosen), *(["", "Most likely tokens:"] if chosen.top else [])
            item = QListWidgetItem("\n".join([*lines, *map(_in_full, chosen.top)]))
            item.setToolTip(tip(item.text()))
            self.list.addItem(item)
        self.list.setFixedHeight(min(_TALLEST_PX, len(logprobs) * self.list.sizeHintForRow(0)))


class _Rows(QStyledItemDelegate):
    logprobs: Sequence[Logprob] = ()

    def sizeHint(self, option: QStyleOptionViewItem, index: _Index) -> QSize:
        has_rivals = any(chosen.top for chosen in self.logprobs[:1])
        return QSize(1, _LINE_PX * (1 + has_rivals) + 3)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: _Index) -> None:
        look, chosen = colours(), self.logprobs[index.row()]
        chance = exp(chosen.logprob)
        line = QRectF(option.rect).adjusted(0, 1, -2, 0)
        line.setHeight(_LINE_PX)

        def write(area: QRectF, text: str, style: Style, align: Qt.AlignmentFlag = LEFT) -> None:
            painter.setFont(font(style))
            painter.setPen(look.muted if style == "small" else look.text)
            room = int(area.width()) - 8
            shown = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, room)
            painter.drawText(
                area.adjusted(4, 0, -4, 0), align | Qt.AlignmentFlag.AlignVCenter, shown
            )

        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(faded(look.accent, 0.2))
        painter.drawRoundedRect(line.adjusted(0, 0, line.width() * (chance - 1), 0), 4, 4)
        write(line.adjusted(0, 0, -_CHANCE_PX, 0), token_title(chosen.token), "code")
        write(line, percent(chance), "caption", RIGHT)
        rivals = (_in_brief(other) for other in chosen.top if other.id != chosen.id)
        write(line.translated(0, _LINE_PX), dotted(*rivals), "small")
        painter.restore()


def _in_brief(entry: Logprob) -> str:
    return f"{token_title(entry.token)} {percent(exp(entry.logprob))}"


def _in_full(entry: Logprob) -> str:
    return dotted(_in_brief(entry), f"log {entry.logprob:.3f}", f"id {entry.id}")
