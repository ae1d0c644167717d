"""The scrolling list of the open chat's turns."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import QEvent, QObject, QPoint
from PySide6.QtGui import QResizeEvent, QShowEvent, QTextCursor
from PySide6.QtWidgets import QWidget

from thunderloom.models.catalogue import model_title
from thunderloom_app.state.chat.conversation import Conversation
from thunderloom_app.state.chat.turn import ChatTurn
from thunderloom_app.state.throttle import Throttle
from thunderloom_app.views.chat.text_view import TextView
from thunderloom_app.views.chat.turn_views import MessageView, ReplyView, TurnPlace
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, scroll_area
from thunderloom_app.views.controls.notice import Notice, NoticeBox

_Key = tuple[int, str]  # a position, and the role there or _LEFT_OUT
_Turns = KeyedList[_Key, QWidget]

_LEFT_OUT = "left out"
_NEAR_END_PX = 6
_STEP_MS = 8
_INITIAL_TURNS = 2
_PRELOAD_PX = 1500  # how far beyond the viewport turns are built
_MAX_LINE_PX = 760


def side_margin_px(width_px: int, least_px: int) -> int:
    """Keeps lines short enough to read in a wide window."""
    return max(least_px, (width_px - _MAX_LINE_PX) // 2)


class TranscriptView(QWidget):
    """Auto-scrolls with a streaming reply only while it is scrolled to the end.

    A long chat is built lazily: from where it opens, one turn at a time, as far as it is scrolled.
    """

    def __init__(
        self, conversation: Conversation, commands: Commands, edit: Callable[[int], object]
    ) -> None:
        super().__init__(accessibleName="Transcript")
        self._conversation = conversation
        self._commands = commands
        self._edit = edit
        self._chat_id, self._asked_s = "", 0.0
        self._first_built = 0
        self._end_built: int | None = None  # None: turns are built to the end of the chat
        self._sought: tuple[QWidget, str] | None = None  # text to select once its turn is built
        # The top visible turn and its offset in pixels, or None to stay scrolled to the end.
        self._anchor: tuple[QWidget, int] | None = None
        self._is_restoring_scroll = False
        self._to_delete: list[_Turns] = []
        self._step = Throttle(self, _STEP_MS, self._run_step)
        self.turns = _Turns(self._create, gap=8)
        self._column = column(self.turns, STRETCH)
        scroller = scroll_area(as_widget(self._column))
        self.scroll_bar = scroller.verticalScrollBar()
        self.scroll_bar.valueChanged.connect(self._save_anchor)
        self.scroll_bar.rangeChanged.connect(self._restore_scroll)
        self.setLayout(column(scroller))
        conversation.changed.connect(self._refresh)

    @property
    def is_behind(self) -> bool:
        """Whether some of the chat that is in or near view has yet to be shown."""
        return self._needs_earlier or self._needs_later or self._is_filling or bool(self._sought)

    @property
    def _is_filling(self) -> bool:
        views = self.turns.rows.values()
        return any(isinstance(v, MessageView | ReplyView) and v.is_behind for v in views)

    @property
    def _needs_earlier(self) -> bool:
        return self._first_built > 0 and self.scroll_bar.value() < _PRELOAD_PX and self.isVisible()

    @property
    def _needs_later(self) -> bool:
        below_px = self.scroll_bar.maximum() - self.scroll_bar.value()
        return self._end_built is not None and below_px < _PRELOAD_PX and self.isVisible()

    def reveal(self, turn_id: str, text: str) -> None:
        """Scroll to a turn that is on the path shown, and select `text` in it."""
        for position, turn in enumerate(self._conversation.chat.turns):
            if turn.id == turn_id:
                self._rebuild(position, position + 1)
                self._refresh()
                view = self.turns.rows[position, turn.role]
                self._anchor, self._sought = (view, 0), (view, text)
                self._step.request()

    def showEvent(self, _: QShowEvent) -> None:
        self._step.request()

    def resizeEvent(self, _: QResizeEvent) -> None:
        side_px = side_margin_px(self.width(), 14)
        self._column.setContentsMargins(side_px, 6, side_px, 8)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Move and self._anchor and watched is self._anchor[0]:
            self._restore_scroll()
        return False

    def _create(self, key: _Key) -> QWidget:
        position, kind = key
        conversation, commands = self._conversation, self._commands
        flip, delete = partial(self._flip, key), partial(conversation.delete_turn, position)
        regenerate = partial(conversation.regenerate, position)
        view: QWidget
        if kind == _LEFT_OUT:
            cause, include = (
                "The model no longer sees the messages above.",
                commands[Command.INCLUDE_ALL],
            )
            view = NoticeBox(Notice("accent", cause, "", "Include", include.trigger))
        elif kind == "user":
            view = MessageView(flip, partial(self._edit, position), delete, regenerate)
        else:
            view = ReplyView(flip, regenerate, delete, commands[Command.CONTINUE_REPLY])
        view.installEventFilter(self)
        return view

    def _flip(self, key: _Key, step: int) -> None:
        """The arrows stay under the pointer, as far as the other version's length allows."""
        view = self.turns.rows[key]
        self._anchor = view, view.y() - self.scroll_bar.value()
        self._end_built = key[0] + 1
        self._conversation.step_version(key[0], step)

    def _refresh(self) -> None:
        chat = self._conversation.chat
        turns = chat.turns
        has_asked = chat.updated_s != self._asked_s
        if chat.id != self._chat_id or (has_asked and self._end_built is not None):
            self._rebuild(len(turns), None)
        if has_asked:
            self._anchor = None
        self._chat_id, self._asked_s = chat.id, chat.updated_s
        if self._end_built is not None and self._end_built >= len(turns):
            self._end_built = None
        end = self._end_built or len(turns)
        self._first_built = max(0, min(self._first_built, end - _INITIAL_TURNS))
        built = range(self._first_built, end)
        keys: list[_Key] = [(position, turns[position].role) for position in built]
        if chat.left_out and built.start <= (left_out := min(chat.left_out, len(turns))) <= end:
            keys.insert(left_out - built.start, (0, _LEFT_OUT))
        self.turns.set_items(keys)
        if self._anchor and self._anchor[0] not in self.turns.rows.values():
            self._anchor = None
        if self._sought and self._sought[0] not in self.turns.rows.values():
            self._sought = None
        self._present(turns, built)
        if self._needs_earlier or self._needs_later or self._to_delete or self._sought:
            self._step.request()

    def _present(self, turns: Sequence[ChatTurn], built: range) -> None:
        conversation, chat = self._conversation, self._conversation.chat
        replies = {reply.turn.id: reply for reply in conversation.replies.of(chat.id)}
        versions, can_ask = defaultdict(list), conversation.can_send
        for turn in chat.all_turns:
            versions[turn.parent].append(turn.id)
        for position in built:
            turn = turns[position]
            siblings, is_last = versions[turn.parent], position == len(turns) - 1
            waits_for = self._waits_for(turn, turn.id in replies) if turn.is_pending else ""
            place = TurnPlace(siblings.index(turn.id), len(siblings), is_last, can_ask, waits_for)
            view = self.turns.rows[position, turn.role]
            if isinstance(view, MessageView):
                view.present(turn, place)
            elif isinstance(view, ReplyView):
                view.present(turn, place, replies.get(turn.id))

    def _waits_for(self, turn: ChatTurn, is_running: bool) -> str:
        deployment = self._conversation.replies.deployment_of(turn.model)
        if is_running:
            is_changing = deployment and deployment.state == "changing"
            return "The model is changing its plan, so the reply may pause." if is_changing else ""
        if deployment and deployment.takes_requests:
            return "Waiting for the reply above…"
        if progress := self._conversation.on_demand.progress.get(turn.model or ""):
            return progress
        return f"Waiting for {model_title(turn.model or 'a model')} to run…"

    def _rebuild(self, first: int, end: int | None) -> None:
        self._first_built, self._end_built, self._anchor, self._sought = first, end, None, None
        self.turns.hide()
        self._column.removeWidget(self.turns)
        self._to_delete.append(self.turns)
        self.turns = _Turns(self._create, gap=8)
        self._column.insertWidget(0, self.turns)

    def _run_step(self) -> None:
        if self._is_filling:
            pass
        elif self._sought and self.isVisible():
            self._select(*self._sought)
        elif self._needs_later and self._end_built is not None:
            self._end_built += 1
        elif self._needs_earlier:
            self._first_built -= 1
        if self._to_delete:
            rows = self._to_delete[-1].rows
            (rows.popitem()[1] if rows else self._to_delete.pop()).deleteLater()
        self._refresh()

    def _select(self, turn_view: QWidget, text: str) -> None:
        self._sought = None
        views = [view for view in turn_view.findChildren(TextView) if view.isVisible()]
        for view in sorted(views, key=lambda view: view.mapTo(turn_view, QPoint()).y()):
            view.moveCursor(QTextCursor.MoveOperation.Start)
            if view.find(text):
                match_px = view.mapTo(turn_view, view.cursorRect().topLeft()).y()
                self._anchor = turn_view, self.height() // 3 - match_px
                self._restore_scroll()
                return

    def _save_anchor(self, value: int) -> None:
        if not self._is_restoring_scroll:
            in_view = (
                view for view in self.turns.rows.values() if view.geometry().bottom() > value
            )
            is_at_end = value >= self.scroll_bar.maximum() - _NEAR_END_PX
            view = None if is_at_end and self._end_built is None else next(in_view, None)
            self._anchor = (view, view.y() - value) if view else None
        if self._needs_earlier or self._needs_later:
            self._step.request()

    def _restore_scroll(self) -> None:
        bar, self._is_restoring_scroll = self.scroll_bar, True
        bar.setValue(self._anchor[0].y() - self._anchor[1] if self._anchor else bar.maximum())
        self._is_restoring_scroll = False
