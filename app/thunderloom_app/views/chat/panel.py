"""The chat panel. The history stands beside the open chat, or in its place if there is no room."""

from collections import Counter
from functools import partial

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QGuiApplication, QResizeEvent
from PySide6.QtWidgets import QMenu, QStackedWidget

from thunderloom.domain.units import format_bytes
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.app_state import AppState
from thunderloom_app.state.chat.chat import ChatSettings
from thunderloom_app.state.chat.store import ChatEntry
from thunderloom_app.state.formatting import deployment_state
from thunderloom_app.views.chat.composer import Composer
from thunderloom_app.views.chat.history_list import HistoryList
from thunderloom_app.views.chat.library_commands import LibraryCommands
from thunderloom_app.views.chat.message_field import is_attachable
from thunderloom_app.views.chat.notices import ComposerNotices, undo_notices
from thunderloom_app.views.chat.settings_sheet import ChatSettingsSheet
from thunderloom_app.views.chat.status import ChatStatus
from thunderloom_app.views.chat.transcript import TranscriptView, side_margin_px
from thunderloom_app.views.commands import Command, Commands, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask
from thunderloom_app.views.controls.label import ElidedLabel
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.controls.surfaces import Surface

_MIN_WIDTH_PX = 300
_HISTORY_PX = 240
_PROMPT_CHARACTERS = 300  # of the system prompt, in the line that shows it


class ChatPanel(Surface):
    def __init__(self, state: AppState, commands: Commands) -> None:
        super().__init__("card")
        self._state = state
        self._conversation = conversation = state.conversation
        self._commands = commands
        history, meter = state.history, state.context_meter
        self.library = LibraryCommands(self, conversation, history, state.chat_transfer, commands)
        self.composer = Composer(conversation, state.attacher, meter, commands)
        self.offers = ComposerNotices(state, commands)
        self.transcript = TranscriptView(conversation, commands, self._edit)
        self.history_list = HistoryList(history, self.library.populate)
        self.status = ChatStatus(conversation, state.deployments, meter)
        self.notices = NoticeList()
        self._undo = NoticeList()  # for when the history hides the composer's notices
        self._undo.setContentsMargins(12, 0, 12, 10)
        self.system_prompt = ElidedLabel(style="small", tone="muted")
        self._model = Button(kind="quiet", name="Chat with", style="strong")
        self._pages = QStackedWidget()
        self._build_layout()
        self._bind_commands()

        self.setAcceptDrops(True)
        self._model.with_menu(self._populate_models)
        self.history_list.chosen.connect(self._open_saved)
        conversation.changed.connect(self._refresh)
        history.changed.connect(
            lambda: self.notices.set_items(map(Notice.from_problem, history.problems))
        )
        self._arrange()

    @property
    def _is_wide(self) -> bool:
        return self.width() >= _HISTORY_PX + _MIN_WIDTH_PX + 60

    def resizeEvent(self, _: QResizeEvent) -> None:
        self._arrange()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if is_attachable(event.mimeData()):
            _accept_copy(event)

    def dropEvent(self, event: QDropEvent) -> None:
        _accept_copy(event)
        self.composer.field.insertFromMimeData(event.mimeData())
        self._show_composer()

    def _build_layout(self) -> None:
        def buttons(*commands: Command) -> list[Button]:
            return [Button.from_action(self._commands[command]) for command in commands]

        for page in (self.status.empty, self.transcript):
            self._pages.addWidget(page)
        tools = buttons(Command.CHAT_SETTINGS, Command.NEW_CHAT, Command.FILL_WINDOW)
        leading = *buttons(Command.HISTORY), self._model
        header = row(*leading, STRETCH, *tools, gap=2, margins=(10, 12, 10, 6))
        file_commands = Command.EXPORT_CHAT, Command.DELETE_CHAT
        small = (Button.from_action(self._commands[each], style="small") for each in file_commands)
        usage = row(self.status, *small, gap=0, margins=(3, 0, 0, 0), grow=self.status)
        self._heading = column(self.system_prompt)
        self._footer = column(self.offers, self.composer, usage, gap=4)
        parts = self._heading, self._pages, self._footer
        self._chat = as_widget(column(*parts, gap=0, grow=self._pages))
        body = row(self.history_list, self._chat, gap=0)
        notices = column(self.notices, margins=(12, 0, 12, 0))
        self.setLayout(column(header, notices, body, self._undo, gap=0, grow=body))
        self.setMinimumWidth(_MIN_WIDTH_PX)

    def _bind_commands(self) -> None:
        conversation = self._conversation
        self._commands.bind(
            {
                Command.NEW_CHAT: self._new_chat,
                Command.REGENERATE: conversation.regenerate,
                Command.CONTINUE_REPLY: conversation.continue_reply,
                Command.EDIT_MESSAGE: lambda: self._edit(self._last_message()),
                Command.DELETE_MESSAGE: lambda: conversation.delete_turn(self._last_message()),
                Command.PREVIOUS_VERSION: partial(self._step_version, -1),
                Command.NEXT_VERSION: partial(self._step_version, 1),
                Command.COPY_REPLY: self._copy_reply,
                Command.CHAT_SETTINGS: self._ask_for_settings,
            }
        )
        self._commands[Command.HISTORY].toggled.connect(self._show_history)
        self._commands[Command.FILL_WINDOW].toggled.connect(self._on_fill)
        self._commands.bind_menus(
            {Submenu.CHAT_MODEL: self._populate_models, Submenu.CHAT_PRESET: self._populate_presets}
        )

    def _arrange(self) -> None:
        has_history = self._commands[Command.HISTORY].isChecked()
        is_beside = has_history and self._is_wide
        # One is hidden before the other is shown, or a long chat would be laid out at half width.
        if has_history and not is_beside:
            self._chat.hide()
        self.history_list.setMinimumWidth(_HISTORY_PX if is_beside else 0)
        self.history_list.setMaximumWidth(_HISTORY_PX if is_beside else self.maximumWidth())
        self.history_list.setVisible(has_history)
        self._chat.setVisible(is_beside or not has_history)
        self._refresh()
        side_px = side_margin_px(self.width() - is_beside * _HISTORY_PX, 12)
        self._heading.setContentsMargins(side_px + 4, 0, side_px, 4)
        self._footer.setContentsMargins(side_px, 4, side_px, 6)

    def _show_history(self, shown: bool) -> None:
        self._arrange()
        (self.history_list if shown else self.composer).setFocus()

    def _on_fill(self, fills: bool) -> None:
        self._commands[Command.HISTORY].setChecked(fills)
        QTimer.singleShot(0, self.composer, self.composer.setFocus)  # once it has its new size

    def _show_composer(self) -> None:
        if not self._is_wide:
            self._commands[Command.HISTORY].setChecked(False)
        self.composer.setFocus()

    def _new_chat(self) -> None:
        self._conversation.new()
        self._show_composer()

    def _open_saved(self, entry: ChatEntry) -> None:
        def show() -> None:
            self._show_composer()
            if entry.match:
                self.transcript.reveal(entry.match.turn_id, entry.match.term)

        self._conversation.open_saved(entry.id, entry.match.turn_id if entry.match else "", show)

    def _edit(self, position: int) -> None:
        self._conversation.edit(position)
        self._show_composer()

    def _last_message(self) -> int:
        return -1 if self._conversation.chat.turns[-1].role == "user" else -2

    def _last_fork(self) -> tuple[int, int, int]:
        """The last turn that has several versions: its position, its version and their number."""
        chat = self._conversation.chat
        counts = Counter(turn.parent for turn in chat.all_turns)
        for position, turn in reversed(list(enumerate(chat.turns))):
            if counts[turn.parent] > 1:
                versions = [each.id for each in chat.versions(turn.parent)]
                return position, versions.index(turn.id), len(versions)
        return 0, 0, 1

    def _step_version(self, step: int) -> None:
        self._conversation.step_version(self._last_fork()[0], step)

    def _copy_reply(self) -> None:
        turns = reversed(self._conversation.chat.turns)
        replies = (turn.text for turn in turns if turn.role == "assistant" and turn.text)
        QGuiApplication.clipboard().setText(next(replies, ""))

    def _ask_for_settings(self) -> None:
        settings, configure = self._conversation.chat.settings, self._conversation.configure
        ChatSettingsSheet(self, settings, self._state.preferences, configure).open()

    def _populate_models(self, menu: QMenu) -> None:
        deployments, own = self._state.deployments.all, self._conversation.model
        stored = dict(self._state.on_demand.chat_models)
        deployments = tuple(
            each for each in deployments if each.is_live or each.model not in stored
        )
        if not deployments:
            add_heading(menu, "No Model Is Running")
        for deployment in deployments:
            text = f"{model_title(deployment.model)}  ({deployment_state(deployment).lower()})"
            choose = partial(self._conversation.choose_model, deployment.model)
            add_item(menu, text, choose, checked=deployment.model == own)
            stored.pop(deployment.model, None)
        if stored:
            add_heading(menu, "Downloaded: Loads When Chosen")
        for model in sorted(stored, key=lambda model: model_title(model).casefold()):
            text = f"{model_title(model)}  ({format_bytes(stored[model].weight_bytes)})"
            choose = partial(self._conversation.choose_model, model)
            add_item(menu, text, choose, checked=model == own)

    def _populate_presets(self, menu: QMenu) -> None:
        presets, own = self._state.preferences.value.presets, self._conversation.chat.settings
        for name in sorted(presets, key=str.casefold):
            use = partial(self._use_preset, presets[name])
            add_item(menu, name, use, checked=presets[name] == own)
        if not presets:
            add_heading(menu, "Save One in System Prompt and Sampling")

    def _use_preset(self, preset: ChatSettings) -> None:
        """Ask first if that would replace a system prompt that is kept nowhere else."""
        preferences, own = self._state.preferences.value, self._conversation.chat.settings
        kept = (each.system_prompt for each in (preferences.chat, *preferences.presets.values()))
        use = partial(self._conversation.configure, preset)
        if own.system_prompt in ("", *kept):
            use()
        else:
            ask(self, "Replace this chat's system prompt?", "No preset has it.", ("Replace", use))

    def _without_model(self) -> str:
        return "Choose a Model" if self._state.on_demand.chat_models else "Chat"

    def _refresh(self) -> None:
        conversation, chat = self._conversation, self._conversation.chat
        turns, model = chat.turns, conversation.model
        self._pages.setCurrentWidget(self.transcript if turns else self.status.empty)
        self._model.set_caption(model_title(model) if model else self._without_model())
        prompt = " ".join(chat.settings.system_prompt[:_PROMPT_CHARACTERS].split())
        self.system_prompt.setText(f"System prompt: {prompt}")
        self.system_prompt.setVisible(bool(prompt))
        self.history_list.mark_open(chat.id)
        self._undo.set_items(undo_notices(conversation) if self._chat.isHidden() else ())
        _, version, versions = self._last_fork()
        self._commands.enable(
            {
                Command.REGENERATE: turns and conversation.can_send and not turns[-1].is_pending,
                Command.CONTINUE_REPLY: turns and turns[-1].can_continue,
                Command.EDIT_MESSAGE: turns,
                Command.DELETE_MESSAGE: turns,
                Command.PREVIOUS_VERSION: version > 0,
                Command.NEXT_VERSION: version < versions - 1,
                Command.COPY_REPLY: len(turns) > 1,
            }
        )


def _accept_copy(event: QDropEvent) -> None:
    """Accepting a move would let the source delete the file."""
    event.setDropAction(Qt.DropAction.CopyAction)
    event.accept()
