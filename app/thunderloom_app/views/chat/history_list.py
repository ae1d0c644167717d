"""Saved chats, pinned ones first and then the newest, with a search field."""

from collections.abc import Callable
from datetime import date, datetime

from PySide6.QtCore import (
    QModelIndex,
    QPersistentModelIndex,
    QPoint,
    QPointF,
    QRectF,
    QSize,
    QStringListModel,
    Qt,
    Signal,
)
from PySide6.QtGui import QPainter, QShowEvent
from PySide6.QtWidgets import (
    QFrame,
    QListView,
    QMenu,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QWidget,
)

from thunderloom_app.state.chat.history import ChatHistory
from thunderloom_app.state.chat.store import ChatEntry
from thunderloom_app.state.formatting import join_with_dots
from thunderloom_app.views.controls.empty_state import EmptyState
from thunderloom_app.views.controls.layouts import column, slim_scroll_bar
from thunderloom_app.views.controls.text_field import TextField
from thunderloom_app.views.theme.colours import colours, faded
from thunderloom_app.views.theme.fonts import font
from thunderloom_app.views.theme.painting import icon_renderer, square

_Index = QModelIndex | QPersistentModelIndex
_PIN_PX = 12


class HistoryList(QWidget):
    chosen = Signal(ChatEntry)

    def __init__(
        self, history: ChatHistory, populate_menu: Callable[[QMenu, ChatEntry], object]
    ) -> None:
        super().__init__()
        self._history = history
        self._populate_menu = populate_menu
        self._entries: list[ChatEntry] = []
        self._open_id = ""
        self._titles = QStringListModel(self)
        self.search = TextField("Search chats", "Search")
        self.search.setClearButtonEnabled(True)
        self.search.textChanged.connect(history.search)
        self.search.returnPressed.connect(lambda: self._choose(self._titles.index(0)))
        self.list = QListView(uniformItemSizes=True)
        self.list.setAccessibleName("Saved chats")
        self.list.setModel(self._titles)
        self.list.setEditTriggers(QListView.EditTrigger.NoEditTriggers)
        self.list.setFrameShape(QFrame.Shape.NoFrame)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.list.viewport().setAutoFillBackground(False)
        slim_scroll_bar(self.list)
        self.list.setItemDelegate(_ChatDelegate(self.list, self._describe))
        self.list.clicked.connect(self._choose)
        self.list.activated.connect(self._choose)
        self.list.customContextMenuRequested.connect(self._show_menu)
        self._empty = EmptyState("history")
        layout = column(self.search, margins=(12, 2, 12, 10))
        for view in (self.list, self._empty):
            layout.addWidget(view, 1)
        self.setLayout(layout)
        self.setFocusProxy(self.search)
        history.changed.connect(self._refresh)

    def mark_open(self, chat_id: str) -> None:
        if chat_id != self._open_id:
            self._open_id = chat_id
            self._select(chat_id)

    def showEvent(self, _: QShowEvent) -> None:
        self._refresh()

    def _select(self, chat_id: str) -> None:
        rows = (index for index, entry in enumerate(self._entries) if entry.id == chat_id)
        self.list.setCurrentIndex(self._titles.index(next(rows, -1)))

    def _choose(self, index: QModelIndex) -> None:
        if index.isValid():
            self.chosen.emit(self._entries[index.row()])

    def _show_menu(self, point: QPoint) -> None:
        if (index := self.list.indexAt(point)).isValid():
            menu = QMenu(self)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            self._populate_menu(menu, self._entries[index.row()])
            menu.popup(self.list.viewport().mapToGlobal(point))

    def _describe(self, row: int) -> tuple[ChatEntry, str]:
        entry = self._entries[row]
        if entry.match:
            return entry, entry.match.snippet
        chat = self._history.get(entry.id)
        return entry, join_with_dots(
            _when(entry.updated_s), (chat and chat.pending and "replying…") or None
        )

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        entries = self._history.entries
        if (entries or []) != self._entries:
            self._entries, scrolled = entries or [], self.list.verticalScrollBar().value()
            self._titles.setStringList([entry.title for entry in self._entries])
            self._select(self._open_id)
            self.list.doItemsLayout()
            self.list.verticalScrollBar().setValue(scrolled)
        self.list.viewport().update()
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
    def __init__(self, parent: QWidget, describe: Callable[[int], tuple[ChatEntry, str]]) -> None:
        super().__init__(parent)
        self._describe = describe

    def sizeHint(self, option: QStyleOptionViewItem, _: _Index) -> QSize:
        return QSize(1, 2 * option.fontMetrics.height() + 14)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: _Index) -> None:
        theme, area = colours(), QRectF(option.rect)
        entry, detail = self._describe(index.row())

        def draw_line(text: str, align: Qt.AlignmentFlag) -> None:
            line = painter.fontMetrics().elidedText(
                text, Qt.TextElideMode.ElideRight, int(area.width())
            )
            painter.drawText(area, align, line)

        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(faded(theme.accent, 0.18))
            painter.drawRoundedRect(area, 7, 7)
        area.adjust(9, 6, -9, -6)
        if entry.is_pinned:
            centre = QPointF(area.right() - _PIN_PX / 2, area.center().y())
            icon_renderer("pin", theme.muted.name()).render(painter, square(centre, _PIN_PX))
            area.adjust(0, 0, -_PIN_PX - 4, 0)
        painter.setPen(theme.text)
        draw_line(entry.title, Qt.AlignmentFlag.AlignTop)
        painter.setFont(font("small"))
        painter.setPen(theme.muted)
        draw_line(detail, Qt.AlignmentFlag.AlignBottom)
        painter.restore()


def _when(time_s: float) -> str:
    moment = datetime.fromtimestamp(time_s)
    day = "Today" if moment.date() == date.today() else f"{moment.day} {moment:%b %Y}"
    return f"{day}, {moment:%H:%M}"
