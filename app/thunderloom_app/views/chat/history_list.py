"""Saved chats, newest first, with a search field."""

from collections.abc import Callable
from datetime import date, datetime

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QPainter, QShowEvent
from PySide6.QtWidgets import (
    QFrame,
    QListWidget,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QWidget,
)

from thunderloom_app.state.chat.history import ChatHistory
from thunderloom_app.state.chat.store import ChatEntry
from thunderloom_app.views.controls.empty_state import EmptyState
from thunderloom_app.views.controls.layouts import column, slim_scroll_bar
from thunderloom_app.views.controls.text_field import TextField
from thunderloom_app.views.theme.colours import colours, faded
from thunderloom_app.views.theme.fonts import font


class HistoryList(QWidget):
    chosen = Signal(str)

    def __init__(self, history: ChatHistory) -> None:
        super().__init__()
        self._history = history
        self._entries: list[ChatEntry] = []
        self._open_id = ""
        self.search = TextField("Search chats", "Search")
        self.search.setClearButtonEnabled(True)
        self.search.textChanged.connect(history.search)
        self.list = QListWidget()
        self.list.setAccessibleName("Saved chats")
        self.list.setFrameShape(QFrame.Shape.NoFrame)
        self.list.setUniformItemSizes(True)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.viewport().setAutoFillBackground(False)
        slim_scroll_bar(self.list)
        self.list.setItemDelegate(_ChatDelegate(self.list, lambda row: self._entries[row]))
        self.list.clicked.connect(self._choose)
        self.list.activated.connect(self._choose)
        self._empty = EmptyState("history")
        layout = column(self.search, margins=(14, 2, 14, 10))
        for view in (self.list, self._empty):
            layout.addWidget(view, 1)
        self.setLayout(layout)
        self.setFocusProxy(self.search)
        history.changed.connect(self._refresh)

    def mark_open(self, chat_id: str) -> None:
        self._open_id = chat_id
        rows = (index for index, entry in enumerate(self._entries) if entry.id == chat_id)
        self.list.setCurrentRow(next(rows, -1))

    def showEvent(self, _: QShowEvent) -> None:
        self._refresh()

    def _choose(self, index: QModelIndex) -> None:
        self.chosen.emit(self._entries[index.row()].id)

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        entries = self._history.entries
        if (entries or []) != self._entries:
            self._entries = entries or []
            self.list.clear()
            self.list.addItems([entry.title for entry in self._entries])
            self.mark_open(self._open_id)
        self.list.setVisible(bool(entries))
        self._empty.setVisible(not entries)
        if self._history.problems:
            self._empty.set_message("No history", "The saved chats cannot be read.")
        elif entries is None:
            self._empty.set_message("Loading…")
        elif self._history.query.strip():
            self._empty.set_message("No results", "No chat contains all of those words.")
        else:
            self._empty.set_message("No chats yet", "Every chat is saved here, on this Mac only.")


class _ChatDelegate(QStyledItemDelegate):
    def __init__(self, parent: QWidget, entry_at: Callable[[int], ChatEntry]) -> None:
        super().__init__(parent)
        self._entry_at = entry_at

    def sizeHint(
        self, option: QStyleOptionViewItem, _: QModelIndex | QPersistentModelIndex
    ) -> QSize:
        return QSize(1, 2 * option.fontMetrics.height() + 14)

    def paint(
        self,
        painter: QPainter,
        option: QStyleOptionViewItem,
        index: QModelIndex | QPersistentModelIndex,
    ) -> None:
        theme, area = colours(), QRectF(option.rect)
        entry = self._entry_at(index.row())
        title, when = entry.title, _when(entry.updated_s)
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(faded(theme.accent, 0.18))
            painter.drawRoundedRect(area, 7, 7)
        area.adjust(9, 6, -9, -6)
        title = option.fontMetrics.elidedText(title, Qt.TextElideMode.ElideRight, int(area.width()))
        painter.setPen(theme.text)
        painter.drawText(area, Qt.AlignmentFlag.AlignTop, title)
        painter.setFont(font("small"))
        painter.setPen(theme.muted)
        painter.drawText(area, Qt.AlignmentFlag.AlignBottom, when)
        painter.restore()


def _when(time_s: float) -> str:
    moment = datetime.fromtimestamp(time_s)
    day = "Today" if moment.date() == date.today() else f"{moment.day} {moment:%b %Y}"
    return f"{day}, {moment:%H:%M}"
