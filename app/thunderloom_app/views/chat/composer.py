"""The chat's message field, with its Send and Stop buttons."""

from math import ceil

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent, QTextCursor
from PySide6.QtWidgets import QFrame, QTextEdit, QWidget

from thunderloom_app.state.chat.conversation import Conversation
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.layouts import column, row
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.controls.surfaces import Surface

_MAX_LINES = 8


class _MessageEdit(QTextEdit):
    submitted = Signal()
    escaped = Signal()

    def __init__(self) -> None:
        super().__init__(acceptRichText=False, tabChangesFocus=True, placeholderText="Message")
        self.setAccessibleName("Message")
        self.setAccessibleDescription("Return sends. Shift-Return starts a new line.")
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.viewport().setAutoFillBackground(False)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        is_return = event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if is_return and event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.insertPlainText("\n")
        elif is_return:
            self.submitted.emit()
        elif event.key() == Qt.Key.Key_Escape:
            self.escaped.emit()
        else:
            super().keyPressEvent(event)

    def _fit(self) -> None:
        line, wanted = self.fontMetrics().lineSpacing(), ceil(self.document().size().height())
        most = _MAX_LINES * line + 8
        policy = Qt.ScrollBarPolicy
        self.setFixedHeight(max(line + 8, min(wanted, most)))
        self.setVerticalScrollBarPolicy(
            policy.ScrollBarAlwaysOn if wanted > most else policy.ScrollBarAlwaysOff
        )


class Composer(QWidget):
    def __init__(self, conversation: Conversation, commands: Commands) -> None:
        super().__init__()
        self._conversation = conversation
        self._commands = commands
        self._editing: tuple[str, int] | None = None  # chat id, index of the turn being edited
        self._saved_text = ""
        self._notices = NoticeList()
        self.field = _MessageEdit()
        self.send = Button.from_action(commands[Command.SEND], kind="primary")
        self.stop = Button.from_action(commands[Command.STOP_REPLY], kind="primary")
        layout = row(self.field, gap=4, margins=(7, 6, 6, 6), grow=self.field)
        for button in (self.send, self.stop):
            layout.addWidget(button, alignment=Qt.AlignmentFlag.AlignBottom)
        self.setLayout(column(self._notices, Surface("card", layout, radius=10, bordered=True)))
        self.setFocusProxy(self.field)

        commands.bind({Command.SEND: self._submit, Command.STOP_REPLY: conversation.stop})
        self.field.submitted.connect(commands[Command.SEND].trigger)
        self.field.escaped.connect(
            lambda: self._end_edit() if self._editing else conversation.stop()
        )
        self.field.textChanged.connect(self._refresh)
        conversation.changed.connect(self._refresh)
        self._refresh()

    def edit(self, position: int) -> None:
        chat = self._conversation.chat
        if self._editing is None:
            self._saved_text = self.field.toPlainText()
        self._editing = chat.id, position
        cause, fix = "Editing an earlier message", "Sending replaces it and all that follows."
        self._notices.set_items([Notice("accent", cause, fix, dismiss=self._end_edit)])
        self.field.setPlainText(chat.turns[position].text)
        self.field.moveCursor(QTextCursor.MoveOperation.End)
        self.field.setFocus()

    def _end_edit(self) -> None:
        text, self._saved_text, self._editing = self._saved_text, "", None
        self._notices.set_items([])
        self.field.setPlainText(text)

    def _submit(self) -> None:
        replacing = self._editing[1] if self._editing else None
        self._conversation.send(self.field.toPlainText().strip(), replacing)
        self._end_edit()

    def _refresh(self) -> None:
        conversation = self._conversation
        if self._editing and self._editing[0] != conversation.chat.id:
            self._end_edit()
        self.send.setVisible(conversation.reply is None)
        self.stop.setVisible(conversation.reply is not None)
        can_send = conversation.can_send and self.field.toPlainText().strip()
        self._commands.enable({Command.SEND: can_send, Command.STOP_REPLY: conversation.reply})
