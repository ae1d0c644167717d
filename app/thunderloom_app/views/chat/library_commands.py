"""The commands that manage whole chats: rename, pin, delete, export and import."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QMenu, QWidget

from thunderloom_app.state.chat.chat import Chat
from thunderloom_app.state.chat.conversation import Conversation
from thunderloom_app.state.chat.history import ChatHistory
from thunderloom_app.state.chat.store import ChatEntry
from thunderloom_app.state.chat.transfer import ChatTransfer
from thunderloom_app.state.formatting import counted
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.dialogs import (
    Sheet,
    ask_open_path,
    ask_save_path,
    ask_text,
    show_problems,
)
from thunderloom_app.views.controls.menu_items import add_item


class LibraryCommands(QObject):
    """The menu bar's act on the open chat, and a context menu's on the chat that was clicked."""

    def __init__(
        self,
        parent: QWidget,
        conversation: Conversation,
        history: ChatHistory,
        transfer: ChatTransfer,
        commands: Commands,
    ) -> None:
        super().__init__(parent)
        self._parent = parent
        self._conversation = conversation
        self._history = history
        self._transfer = transfer
        self._commands = commands
        self._failed = partial(show_problems, parent)
        commands.bind(
            {
                Command.RENAME_CHAT: lambda: self._rename(conversation.chat.id),
                Command.PIN_CHAT: lambda: self._pin(conversation.chat.id),
                Command.DELETE_CHAT: lambda: conversation.delete(conversation.chat.id),
                Command.EXPORT_CHAT: lambda: self._export(conversation.chat.id),
                Command.EXPORT_CHATS: self._export_all,
                Command.IMPORT_CHATS: self._ask_import_path,
            }
        )
        for source in (conversation, history):
            source.changed.connect(self._refresh)
        self._refresh()

    def populate(self, menu: QMenu, entry: ChatEntry) -> None:
        add_item(menu, "Rename…", partial(self._rename, entry.id))
        add_item(menu, "Unpin" if entry.is_pinned else "Pin", partial(self._pin, entry.id))
        add_item(menu, "Export…", partial(self._export, entry.id))
        menu.addSeparator()
        add_item(menu, "Delete", partial(self._conversation.delete, entry.id))

    def import_file(self, path: Path) -> None:
        def report(new: int, known: int) -> None:
            detail = f"{counted(known, 'chat')} that you had already gained any missing messages."
            title = f"Imported {counted(new, 'new chat')}"
            Sheet(self._parent, title, detail if known else "", close_caption="OK").open()

        self._transfer.import_file(path, report, self._failed)

    def _refresh(self) -> None:
        chat = self._conversation.chat
        is_saved = self._history.get(chat.id)
        self._commands[Command.PIN_CHAT].setChecked(chat.is_pinned)
        self._commands.enable(
            {
                Command.RENAME_CHAT: is_saved,
                Command.PIN_CHAT: is_saved,
                Command.DELETE_CHAT: is_saved,
                Command.EXPORT_CHAT: chat.all_turns,
            }
        )

    def _rename(self, chat_id: str) -> None:
        def ask(chat: Chat) -> None:
            detail = "With no name, it is called after its first message."
            ask_text(self._parent, "Rename Chat", detail, "Rename", rename, chat.name or chat.title)

        def rename(name: str) -> None:
            self._conversation.update(chat_id, name=name)

        self._history.use(chat_id, ask)

    def _pin(self, chat_id: str) -> None:
        update = partial(self._conversation.update, chat_id)
        self._history.use(chat_id, lambda chat: update(is_pinned=not chat.is_pinned))

    def _export(self, chat_id: str) -> None:
        def ask(chat: Chat) -> None:
            name = "".join(c for c in chat.title if c.isalnum() or c in " -").strip() or "Chat"
            export = partial(self._transfer.export, chat, failed=self._failed)
            ask_save_path(self._parent, name, {"md": "Markdown", "json": "JSON"}, export)

        self._history.use(chat_id, ask)

    def _export_all(self) -> None:
        export = partial(self._transfer.export_all, failed=self._failed)
        ask_save_path(self._parent, "Thunderloom Chats", {"json": "JSON", "md": "Markdown"}, export)

    def _ask_import_path(self) -> None:
        ask_open_path(self._parent, "Import Chats", {"json": "JSON"}, self.import_file)
