"""The searchable list of saved chats. It uses the chat store from the disk thread."""

import time
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, OnProblems, Problems
from thunderloom_app.state.chat.chat import Chat
from thunderloom_app.state.chat.store import ChatEntry, ChatStore
from thunderloom_app.state.files import export


class ChatHistory(QObject):
    changed = Signal()
    deleted = Signal(str)

    def __init__(self, background: BackgroundRunner, store: ChatStore) -> None:
        super().__init__()
        self.query = ""
        self.entries: list[ChatEntry] | None = None  # None until first read
        self.problems: Problems = ()
        self._background = background
        self._store = store
        self._search_job = BackgroundJob()

    def search(self, query: str) -> None:
        self.query = query
        self._search_job.cancel()
        self._search_job = self._background.on_disk(
            lambda: self._store.search(query), self._show, self._fail
        )

    def save(self, chat: Chat) -> None:
        self._change(lambda: self._store.save(chat, time.time()))

    def delete(self, chat_id: str) -> None:
        self.deleted.emit(chat_id)  # first, so that a reply in progress cannot save it again
        self._change(lambda: self._store.delete(chat_id))

    def load(self, chat_id: str, done: Callable[[Chat], object]) -> None:
        self._background.on_disk(
            lambda: self._store.load(chat_id),
            lambda chat: done(chat) if chat else self.search(self.query),
            self._fail,
        )

    def export(self, chat: Chat, path: Path, failed: OnProblems) -> None:
        def text() -> str:
            return chat.model_dump_json(indent=2) if path.suffix == ".json" else chat.as_markdown()

        export(self._background, path, text, failed)

    def _change(self, write: Callable[[], None]) -> None:
        self._background.on_disk(write, lambda _: self.search(self.query), self._fail)

    def _show(self, entries: list[ChatEntry]) -> None:
        self.entries, self.problems = entries, ()
        self.changed.emit()

    def _fail(self, problems: Problems) -> None:
        self.problems = problems
        self.changed.emit()
