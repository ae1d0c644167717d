"""Exports chats to a file that the user picks, and imports them from one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from thunderloom_app.state.background import BackgroundRunner, OnProblems
from thunderloom_app.state.chat.archive import (
    ChatArchive,
    as_json,
    as_markdown,
    at_rest,
    merged_presets,
    read_archive,
)
from thunderloom_app.state.chat.chat import Chat
from thunderloom_app.state.chat.history import ChatHistory
from thunderloom_app.state.chat.store import ChatStore
from thunderloom_app.state.files import StoredFile, export
from thunderloom_app.state.settings.preferences import Preferences


class ChatTransfer:
    def __init__(
        self,
        background: BackgroundRunner,
        history: ChatHistory,
        preferences: StoredFile[Preferences],
    ) -> None:
        self._background = background
        self._history = history
        self._preferences = preferences

    def export(self, chat: Chat, path: Path, failed: OnProblems) -> None:
        text = partial(as_json, chat) if _is_json(path) else partial(as_markdown, [chat])
        export(self._background, path, text, failed)

    def export_all(self, path: Path, failed: OnProblems) -> None:
        store, presets = self._history.store, self._preferences.value.presets

        def text() -> str:
            archive = ChatArchive(chats=tuple(store.load_all()), presets=presets)
            return (
                archive.model_dump_json(indent=2) if _is_json(path) else as_markdown(archive.chats)
            )

        self._history.save()
        export(self._background, path, text, failed)

    def import_file(
        self, path: Path, done: Callable[[int, int], object], failed: OnProblems
    ) -> None:
        """`done` is told how many chats were new, and how many were here already.

        Nothing is replaced: a chat that is here gains the turns that it lacks.
        """
        self._history.save()
        self._background.on_disk(
            lambda: _store_new(self._history.store, read_archive(path)),
            lambda outcome: self._merge(*outcome, done),
            failed,
        )

    def _merge(
        self, archive: ChatArchive, known: dict[str, Chat], done: Callable[[int, int], object]
    ) -> None:
        def add_turns(chats: list[Chat]) -> None:
            for chat in chats:
                merged = chat.with_added(known[chat.id].all_turns)
                if len(merged.all_turns) > len(chat.all_turns):
                    self._history.put(merged)
            self._history.search(self._history.query)
            done(len(archive.chats) - len(known), len(known))

        presets = merged_presets(self._preferences.value.presets, archive.presets)
        self._preferences.update(presets=presets)
        self._history.read(lambda store: filter(None, map(store.load, known)), add_turns)


def _store_new(store: ChatStore, archive: ChatArchive) -> tuple[ChatArchive, dict[str, Chat]]:
    """Return the archive, and those of its chats that the store has already."""
    stored = {entry.id for entry in store.search()}
    chats = [at_rest(chat) for chat in archive.chats]
    store.save_all(chat for chat in chats if chat.id not in stored)
    return archive, {chat.id: chat for chat in chats if chat.id in stored}


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"
