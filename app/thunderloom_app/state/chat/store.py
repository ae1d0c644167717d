"""Saved chats, in SQLite. Every call blocks, and opens the file afresh."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.migrations import CHAT_STEPS, migrate_chats
from thunderloom_app.state.chat.chat import Chat


@dataclass(frozen=True)
class ChatEntry:
    id: str
    title: str
    updated_s: float


class ChatStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._checked = False

    def save(self, chat: Chat, now_s: float) -> None:
        words = "\n".join(turn.text for turn in chat.turns).casefold()
        with self._open() as database:
            database.execute(
                "INSERT OR REPLACE INTO chats VALUES (?, ?, ?, ?, ?)",
                (chat.id, chat.title, now_s, words, chat.model_dump_json()),
            )

    def load(self, chat_id: str) -> Chat | None:
        with self._open() as database:
            row = database.execute("SELECT body FROM chats WHERE id = ?", (chat_id,)).fetchone()
            return Chat.model_validate_json(row[0]) if row else None

    def search(self, text: str = "") -> list[ChatEntry]:
        """The chats that hold every word of `text`, newest first."""
        terms = text.casefold().split()[:32]
        condition = " AND ".join(["instr(words, ?)"] * len(terms)) or "true"
        query = f"SELECT id, title, updated_s FROM chats WHERE {condition} ORDER BY updated_s DESC"
        with self._open() as database:
            return [ChatEntry(*row) for row in database.execute(query, terms)]

    def delete(self, chat_id: str) -> None:
        with self._open() as database:
            database.execute("PRAGMA secure_delete = ON")
            database.execute("DELETE FROM chats WHERE id = ?", (chat_id,))

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            if not self._path.exists():
                self._path.touch(0o600)
            with closing(sqlite3.connect(self._path)) as database, database:
                self._prepare(database)
                yield database
        except (OSError, sqlite3.OperationalError) as error:
            cause = f"Chats cannot be saved in {self._path}: {error}."
            fix = "Check that the disk has room and that the file is yours to change."
            raise ThunderloomError.of("input", cause, fix) from error
        except (sqlite3.DatabaseError, ValueError) as error:
            raise self._damaged() from error

    def _prepare(self, database: sqlite3.Connection) -> None:
        """Create or migrate the database. A damaged, foreign or newer one is left as it is."""
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > len(CHAT_STEPS):
            cause = f"{self._path} was written by a newer Thunderloom, so chats are not saved."
            raise ThunderloomError.of("input", cause, "Update Thunderloom.")
        if version < 1 and database.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise self._damaged()
        if not self._checked and database.execute("PRAGMA quick_check").fetchone() != ("ok",):
            raise self._damaged()
        self._checked = True
        if version < len(CHAT_STEPS):
            migrate_chats(database)

    def _damaged(self) -> ThunderloomError:
        cause = f"{self._path} is damaged, so chats are not saved."
        return ThunderloomError.of("input", cause, "Restore it, or move it away to start afresh.")
