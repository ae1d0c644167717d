"""The open chat's draft: its attachments, its text, and the buttons that send it."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QWidget

from thunderloom_app.state.chat.attaching import Attacher
from thunderloom_app.state.chat.conversation import Conversation
from thunderloom_app.state.chat.meter import ContextMeter
from thunderloom_app.views.chat.attachment_views import DraftAttachments
from thunderloom_app.views.chat.message_field import MessageField
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask_open_paths
from thunderloom_app.views.controls.layouts import column, row
from thunderloom_app.views.controls.surfaces import Surface


class Composer(QWidget):
    def __init__(
        self,
        conversation: Conversation,
        attacher: Attacher,
        meter: ContextMeter,
        commands: Commands,
    ) -> None:
        super().__init__()
        self._conversation = conversation
        self._attacher = attacher
        self._meter = meter
        self._commands = commands
        self._shown = "", "", ""  # the chat, the message being edited, and the field's text
        self.attachments = DraftAttachments(attacher, meter)
        self.field = MessageField(attacher)
        self.attach = Button.from_action(commands[Command.ATTACH])
        self.send = Button.from_action(commands[Command.SEND], kind="primary")
        self.stop = Button.from_action(commands[Command.STOP_REPLY], kind="primary")
        line = row(self.attach, self.field, self.stop, self.send, gap=4, grow=self.field)
        for button in (self.attach, self.stop, self.send):
            line.setAlignment(button, Qt.AlignmentFlag.AlignBottom)
        layout = column(self.attachments, line, gap=6, margins=6)
        self.setLayout(column(Surface("card", layout, radius=10, bordered=True)))
        self.setFocusProxy(self.field)

        commands.bind(
            {
                Command.SEND: lambda: conversation.send(meter.counted_draft),
                Command.STOP_REPLY: conversation.stop,
                Command.ATTACH: lambda: ask_open_paths(self, "Attach", attacher.attach_files),
            }
        )
        self.field.submitted.connect(commands[Command.SEND].trigger)
        self.field.escaped.connect(
            lambda: conversation.end_edit() if conversation.chat.editing else conversation.stop()
        )
        self.field.textChanged.connect(self._on_typed)
        for signal in (conversation.changed, conversation.typed, attacher.changed, meter.changed):
            signal.connect(self._refresh)
        self._refresh()

    def _on_typed(self) -> None:
        self._shown = *self._shown[:2], self.field.toPlainText()
        self._conversation.type(self._shown[2])

    def _refresh(self) -> None:
        conversation, chat = self._conversation, self._conversation.chat
        draft, usage = chat.draft, self._meter.usage
        if (shown := (chat.id, chat.editing, draft.text)) != self._shown:
            self._shown = shown
            self.field.textChanged.disconnect(self._on_typed)
            self.field.setPlainText(draft.text)
            self.field.moveCursor(QTextCursor.MoveOperation.End)
            self.field.textChanged.connect(self._on_typed)
        self.attachments.present(draft.attachments)
        is_busy = bool(chat.pending)
        self.send.setVisible(draft.can_be_sent or not is_busy)
        self.stop.setVisible(is_busy)
        is_blind = draft.has_pictures and not conversation.sees_pictures
        is_full = usage and usage.is_full and not usage.is_estimate
        is_ready = conversation.can_send and draft.can_be_sent and not self._attacher.readings
        self._commands.enable(
            {Command.SEND: is_ready and not (is_blind or is_full), Command.STOP_REPLY: is_busy}
        )
