"""The scrolling list of the open chat's turns."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QAction, QShowEvent
from PySide6.QtWidgets import QWidget

from thunderloom_app.state.chat.conversation import Conversation
from thunderloom_app.state.throttle import Throttle
from thunderloom_app.views.chat.turn_views import MessageView, ReplyView
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, scroll_area

_Key = tuple[int, str]  # position, role
_Turns = KeyedList[_Key, MessageView | ReplyView]

_NEAR_END_PX = 6
_STEP_MS = 8
_INITIAL_TURNS = 2
_PRELOAD_PX = 1500  # how far above the viewport turns are built


class TranscriptView(QWidget):
    """Auto-scrolls with a streaming reply only while it is scrolled to the end.

    A long chat is built lazily: from its end, one turn at a time, as far back as it is scrolled.
    """

    def __init__(
        self, conversation: Conversation, regenerate: QAction, edit: Callable[[int], object]
    ) -> None:
        super().__init__(accessibleName="Transcript")
        self._conversation = conversation
        self._regenerate = regenerate
        self._edit = edit
        self._chat_id, self._first_built = "", 0  # the earliest turn that has been built
        # The top visible turn and its offset in pixels, or None to stay scrolled to the end.
        self._anchor: tuple[QWidget, int] | None = None
        self._is_restoring_scroll = False
        self._to_delete: list[_Turns] = []
        self._step = Throttle(self, _STEP_MS, self._run_step)
        self.turns = _Turns(self._create, gap=14)
        self._column = column(self.turns, STRETCH, margins=(14, 6, 14, 8))
        scroller = scroll_area(as_widget(self._column))
        self.scroll_bar = scroller.verticalScrollBar()
        self.scroll_bar.valueChanged.connect(self._save_anchor)
        self.scroll_bar.rangeChanged.connect(self._restore_scroll)
        self.setLayout(column(scroller))
        conversation.changed.connect(self._refresh)

    @property
    def is_behind(self) -> bool:
        """Whether some of the chat that is in or near view has yet to be shown."""
        return self._needs_earlier or any(view.is_behind for view in self.turns.rows.values())

    @property
    def _needs_earlier(self) -> bool:
        return self._first_built > 0 and self.scroll_bar.value() < _PRELOAD_PX and self.isVisible()

    def showEvent(self, _: QShowEvent) -> None:
        self._step.request()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Move and self._anchor and watched is self._anchor[0]:
            self._restore_scroll()
        return False

    def _create(self, key: _Key) -> MessageView | ReplyView:
        position, role = key
        if position == len(self._conversation.chat.turns) - 1:
            self._anchor = None  # the user has just sent or regenerated it, so scroll to the end
        view = (
            MessageView(partial(self._edit, position))
            if role == "user"
            else ReplyView(self._regenerate, partial(self._conversation.step_alternative, position))
        )
        view.installEventFilter(self)
        return view

    def _refresh(self) -> None:
        chat, reply = self._conversation.chat, self._conversation.reply
        if chat.id != self._chat_id:
            self._discard_turns()
            self._chat_id, self._first_built = chat.id, len(chat.turns)
        self._first_built = max(0, min(self._first_built, len(chat.turns) - _INITIAL_TURNS))
        turns = chat.turns[self._first_built :]
        self.turns.set_items(
            (index, turn.role) for index, turn in enumerate(turns, self._first_built)
        )
        if self._anchor and self._anchor[0] not in self.turns.rows.values():
            self._anchor = None
        for turn, view in zip(turns, self.turns.rows.values(), strict=True):
            if isinstance(view, MessageView):
                view.present(turn)
            else:
                is_last = turn is turns[-1]
                view.present(turn, reply if is_last else None, is_last=is_last)
        if self._needs_earlier or self._to_delete:
            self._step.request()

    def _discard_turns(self) -> None:
        self.turns.hide()
        self._column.removeWidget(self.turns)
        self._to_delete.append(self.turns)
        self.turns = _Turns(self._create, gap=14)
        self._column.insertWidget(0, self.turns)

    def _run_step(self) -> None:
        if self._needs_earlier and not any(view.is_behind for view in self.turns.rows.values()):
            self._first_built -= 1
        if self._to_delete:
            rows = self._to_delete[-1].rows
            (rows.popitem()[1] if rows else self._to_delete.pop()).deleteLater()
        self._refresh()

    def _save_anchor(self, value: int) -> None:
        if not self._is_restoring_scroll:
            in_view = (
                view for view in self.turns.rows.values() if view.geometry().bottom() > value
            )
            is_at_end = value >= self.scroll_bar.maximum() - _NEAR_END_PX
            view = None if is_at_end else next(in_view, None)
            self._anchor = (view, view.y() - value) if view else None
        if self._needs_earlier:
            self._step.request()

    def _restore_scroll(self) -> None:
        bar, self._is_restoring_scroll = self.scroll_bar, True
        bar.setValue(self._anchor[0].y() - self._anchor[1] if self._anchor else bar.maximum())
        self._is_restoring_scroll = False
