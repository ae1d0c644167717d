"""The chat panel, which shows either the open chat or the list of saved chats."""

from functools import partial
from pathlib import Path

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QMenu, QStackedWidget

from thunderloom.models.catalogue import model_title
from thunderloom_app.state.chat.chat import Chat, ChatSettings
from thunderloom_app.state.chat.conversation import Conversation
from thunderloom_app.state.chat.history import ChatHistory
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.state.files import StoredFile
from thunderloom_app.state.formatting import deployment_state
from thunderloom_app.state.settings.preferences import Preferences
from thunderloom_app.views.chat.composer import Composer
from thunderloom_app.views.chat.history_list import HistoryList
from thunderloom_app.views.chat.settings_sheet import ChatSettingsSheet
from thunderloom_app.views.chat.transcript import TranscriptView
from thunderloom_app.views.commands import Command, Commands, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask, ask_save_path, show_problems
from thunderloom_app.views.controls.empty_state import EmptyState
from thunderloom_app.views.controls.label import ElidedLabel
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.controls.progress_bar import ProgressBar
from thunderloom_app.views.controls.surfaces import Surface

_NEARLY_FULL = 0.85


class ChatPanel(Surface):
    def __init__(
        self,
        conversation: Conversation,
        history: ChatHistory,
        deployments: DeploymentList,
        preferences: StoredFile[Preferences],
        commands: Commands,
    ) -> None:
        super().__init__("card")
        self._conversation = conversation
        self._history = history
        self._deployments = deployments
        self._preferences = preferences
        self._commands = commands
        self.composer = Composer(conversation, commands)
        self.transcript = TranscriptView(
            conversation, commands[Command.REGENERATE], self.composer.edit
        )
        self.history_list = HistoryList(history)
        self.notices = NoticeList()
        self.context = ElidedLabel(style="small", tone="muted")
        self._empty = EmptyState("chat")
        self._model = Button(kind="quiet", name="Chat with", style="strong")
        self._meter = ProgressBar("Context used")
        self._pages = QStackedWidget()
        self._build_layout()
        self._bind_commands()

        self._model.with_menu(self._populate_models)
        self.history_list.chosen.connect(lambda chat_id: history.load(chat_id, self._open))
        conversation.changed.connect(self._refresh)
        history.changed.connect(
            lambda: self.notices.set_items(map(Notice.from_problem, history.problems))
        )
        self._refresh()

    def _build_layout(self) -> None:
        for page in (self._empty, self.transcript, self.history_list):
            self._pages.addWidget(page)
        self._meter.setFixedWidth(48)
        tools = Command.CHAT_SETTINGS, Command.HISTORY, Command.NEW_CHAT
        buttons = (Button.from_action(self._commands[command]) for command in tools)
        header = row(self._model, STRETCH, *buttons, gap=2, margins=(10, 12, 10, 8))
        file_commands = Command.EXPORT_CHAT, Command.DELETE_CHAT
        small = (
            Button.from_action(self._commands[command], style="small") for command in file_commands
        )
        usage = row(self._meter, 6, self.context, STRETCH, *small, gap=0, margins=(3, 0, 0, 0))
        self._footer = as_widget(column(self.composer, usage, gap=4, margins=(12, 4, 12, 6)))
        notices = column(self.notices, margins=(12, 0, 12, 0))
        self.setLayout(column(header, notices, self._pages, self._footer, gap=0, grow=self._pages))
        self.setMinimumWidth(300)

    def _bind_commands(self) -> None:
        conversation = self._conversation
        self._commands.bind(
            {
                Command.NEW_CHAT: lambda: self._open(Chat(settings=self._preferences.value.chat)),
                Command.REGENERATE: conversation.regenerate,
                Command.EDIT_MESSAGE: lambda: self.composer.edit(len(conversation.chat.turns) - 2),
                Command.PREVIOUS_ALTERNATIVE: lambda: conversation.step_alternative(-1, -1),
                Command.NEXT_ALTERNATIVE: lambda: conversation.step_alternative(-1, 1),
                Command.COPY_REPLY: self._copy_reply,
                Command.CHAT_SETTINGS: self._ask_for_settings,
                Command.EXPORT_CHAT: self._ask_export_path,
                Command.DELETE_CHAT: self._ask_to_delete,
            }
        )
        self._commands[Command.HISTORY].toggled.connect(self._show_history)
        self._commands.bind_menus({Submenu.CHAT_MODEL: self._populate_models})

    def _open(self, chat: Chat) -> None:
        self._conversation.open(chat)
        self._commands[Command.HISTORY].setChecked(False)
        self.composer.setFocus()

    def _show_history(self, shown: bool) -> None:
        self._refresh()
        self.history_list.mark_open(self._conversation.chat.id)
        (self.history_list if shown else self.composer).setFocus()

    def _copy_reply(self) -> None:
        QGuiApplication.clipboard().setText(self._conversation.chat.turns[-1].text)

    def _ask_for_settings(self) -> None:
        def use(settings: ChatSettings) -> None:
            self._conversation.configure(settings)
            self._preferences.update(chat=settings)

        ChatSettingsSheet(self, self._conversation.chat.settings, use).open()

    def _ask_export_path(self) -> None:
        chat = self._conversation.chat

        def export(path: Path) -> None:
            self._history.export(chat, path, partial(show_problems, self))

        name = "".join(c for c in chat.title if c.isalnum() or c in " -").strip() or "Chat"
        ask_save_path(self, name, {"md": "Markdown", "json": "JSON"}, export)

    def _ask_to_delete(self) -> None:
        chat = self._conversation.chat
        delete = "Delete", lambda: self._history.delete(chat.id)
        ask(self, "Delete this chat?", f"“{chat.title}” will be gone for good.", delete)

    def _populate_models(self, menu: QMenu) -> None:
        active = self._deployments.active
        if active is None:
            add_heading(menu, "No Model Is Running")
        for deployment in self._deployments.all:
            text = f"{model_title(deployment.model)}  ({deployment_state(deployment).lower()})"
            choose = partial(self._deployments.activate, deployment.model)
            add_item(menu, text, choose, checked=deployment is active)

    def _refresh(self) -> None:
        conversation, active = self._conversation, self._deployments.active
        turns, browsing = conversation.chat.turns, self._commands[Command.HISTORY].isChecked()
        shown = self.history_list if browsing else self.transcript if turns else self._empty
        self._pages.setCurrentWidget(shown)
        self._footer.setVisible(not browsing)
        self._model.set_caption(model_title(active.model) if active else "Chat")
        self._commands.enable(
            {
                Command.REGENERATE: len(turns) > 1 and conversation.can_send,
                Command.EDIT_MESSAGE: len(turns) > 1,
                Command.PREVIOUS_ALTERNATIVE: turns and turns[-1].position > 0,
                Command.NEXT_ALTERNATIVE: turns and turns[-1].position < len(turns[-1].others),
                Command.COPY_REPLY: turns,
                Command.EXPORT_CHAT: turns,
                Command.DELETE_CHAT: turns,
            }
        )
        self._refresh_status()

    def _refresh_status(self) -> None:
        active = self._deployments.active
        self._meter.setVisible(active is not None and active.takes_requests)
        if (phase := self._deployments.phase) == "lost":
            self._empty.set_message("Not connected", "Your models appear here once the agent runs.")
            self.context.setText("Not connected")
        elif active is None and (self._deployments.submitting or phase == "starting"):
            self._empty.set_message("One moment…")
            self.context.setText("")
        elif active is None:
            self._empty.set_message(
                "No model is running", "Choose one in Placement, then click Apply."
            )
            self.context.setText("No model is running")
        elif active.takes_requests:
            self._empty.set_message("Ask anything", "The chat never leaves your Macs.")
            used, size = self._conversation.chat.context_tokens, active.workload.context_tokens
            fraction = (used or 0) / size
            self._meter.show_fraction(fraction, "warning" if fraction > _NEARLY_FULL else "accent")
            self.context.setText(
                f"{used:,} of {size:,} tokens" if used else f"{size:,}-token context"
            )
        elif active.is_starting:
            self._empty.set_message(
                f"Loading {model_title(active.model)}…", "You can start typing."
            )
            self.context.setText("The model is loading…")
        elif active.state == "waiting":
            why = active.problems[0].cause if active.problems else "The model is waiting."
            self._empty.set_message(f"{model_title(active.model)} is waiting", why)
            self.context.setText(why)
        else:
            self._empty.set_message(
                f"{model_title(active.model)} has failed", "Placement shows why."
            )
            self.context.setText("The model has failed. Apply it again.")
