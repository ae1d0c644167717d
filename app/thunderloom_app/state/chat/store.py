"""Saved chats, in SQLite. Every call blocks, and opens the file afresh."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.migrations import CHAT_STEPS, migrate_chats
from thunderloom_app.state.chat.chat import Chat
from thunderloom_app.state.chat.turn import Attachment, ChatTurn

_MAX_TERMS = 32
_SNIPPET_BEFORE, _SNIPPET_AFTER = 16, 120  # characters around the start of a match


@dataclass(frozen=True)
class SearchMatch:
    turn_id: str
    term: str
    snippet: str


@dataclass(frozen=True)
class ChatEntry:
    id: str
    title: str
    updated_s: float
    is_pinned: bool
    match: SearchMatch | None = None


class ChatStore:
    """Turns and drafts' attachments have their own rows, so a save writes only what changed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._checked = False

    def save(self, chat: Chat, before: Chat | None = None) -> None:
        """`before` is the chat as it was last saved or loaded."""
        with self._open() as database:
            _save(database, chat, before or Chat())

    def save_all(self, chats: Iterable[Chat]) -> None:
        with self._open() as database:
            for chat in chats:
                _save(database, chat, Chat())

    def load(self, chat_id: str) -> Chat | None:
        with self._open() as database:
            return _load(database, chat_id)

    def load_all(self) -> list[Chat]:
        return self._load_each("SELECT id FROM chats ORDER BY updated_s")

    def load_pending(self) -> list[Chat]:
        return self._load_each("SELECT id FROM chats WHERE is_pending")

    def search(self, text: str = "") -> list[ChatEntry]:
        """The chats that hold every word of `text`: pinned ones first, and then the newest."""
        terms = text.casefold().split()[:_MAX_TERMS]
        with self._open() as database:
            rows = database.execute(
                "SELECT id, title, updated_s, is_pinned FROM chats"
                " ORDER BY is_pinned DESC, updated_s DESC"
            ).fetchall()
            if not terms:
                return [ChatEntry(*row) for row in rows]
            found = ((row, *_find(database, row[0], row[1], terms)) for row in rows)
            return [
                ChatEntry(key, title, updated_s, is_pinned, match)
                for (key, title, updated_s, is_pinned), has_all, match in found
                if has_all
            ]

    def delete(self, chat_id: str) -> None:
        with self._open() as database:
            database.execute("DELETE FROM chats WHERE id = ?", (chat_id,))
            database.execute("DELETE FROM turns WHERE chat = ?", (chat_id,))
            database.execute("DELETE FROM draft_attachments WHERE chat = ?", (chat_id,))

    def _load_each(self, query: str) -> list[Chat]:
        with self._open() as database:
            chats = [_load(database, key) for (key,) in database.execute(query).fetchall()]
        return [chat for chat in chats if chat]

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            if not self._path.exists():
                self._path.touch(0o600)
            with closing(sqlite3.connect(self._path)) as database, database:
                database.execute("PRAGMA secure_delete = ON")
                self._prepare(database)
                yield database
        except (OSError, sqlite3.OperationalError) as error:
            cause = f"Chats cannot be saved in {self._path}: {error}."
            fix = "Check that the disk has room and that the file is yours to change."
            raise ThunderloomError.of("input", cause, fix) from error
        except (sqlite3.DatabaseError, ValueError, LookupError) as error:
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


def _save(database: sqlite3.Connection, chat: Chat, before: Chat) -> None:
    body = chat.model_dump_json(exclude={"all_turns": True, "drafts": {"__all__": {"attachments"}}})
    database.execute(
        "INSERT OR REPLACE INTO chats VALUES (?, ?, ?, ?, ?, ?)",
        (chat.id, chat.title, chat.updated_s, chat.is_pinned, bool(chat.pending), body),
    )
    old_turns = {turn.id: turn for turn in before.all_turns}
    for turn in chat.all_turns:
        if old_turns.pop(turn.id, None) is not turn:
            database.execute(  # an update keeps the rowid, which orders the turns
                "INSERT INTO turns VALUES (?, ?, ?, ?) ON CONFLICT (chat, id)"
                " DO UPDATE SET words = excluded.words, body = excluded.body",
                (chat.id, turn.id, _searched_text(turn).casefold(), turn.model_dump_json()),
            )
    database.executemany(
        "DELETE FROM turns WHERE chat = ? AND id = ?", [(chat.id, key) for key in old_turns]
    )
    old_files, files = _draft_attachments(before), _draft_attachments(chat)
    database.executemany(
        "DELETE FROM draft_attachments WHERE chat = ? AND draft = ? AND id = ?",
        [(chat.id, *key) for key in old_files.keys() - files.keys()],
    )
    database.executemany(
        "INSERT OR REPLACE INTO draft_attachments VALUES (?, ?, ?, ?)",
        [(chat.id, *key, f.model_dump_json()) for key, f in files.items() if key not in old_files],
    )


def _draft_attachments(chat: Chat) -> dict[tuple[str, str], Attachment]:
    return {(key, a.id): a for key, draft in chat.drafts.items() for a in draft.attachments}


def _load(database: sqlite3.Connection, chat_id: str) -> Chat | None:
    row = database.execute("SELECT body FROM chats WHERE id = ?", (chat_id,)).fetchone()
    if row is None:
        return None
    chat = Chat.model_validate_json(row[0])
    files = database.execute(
        "SELECT draft, body FROM draft_attachments WHERE chat = ? ORDER BY rowid", (chat_id,)
    ).fetchall()
    for key, draft in chat.drafts.items():
        own = tuple(Attachment.model_validate_json(body) for owner, body in files if owner == key)
        chat.drafts[key] = draft.model_copy(update={"attachments": own})
    turns = database.execute("SELECT body FROM turns WHERE chat = ? ORDER BY rowid", (chat_id,))
    return chat.changed(all_turns=tuple(ChatTurn.model_validate_json(body) for (body,) in turns))


def _searched_text(turn: ChatTurn) -> str:
    return "\n".join([turn.text, *(each.name for each in turn.attachments)])


def _find(
    database: sqlite3.Connection, chat_id: str, title: str, terms: Sequence[str]
) -> tuple[bool, SearchMatch | None]:
    """Whether the chat has every term, and the first of the turns that have the most."""
    tests = ", ".join(["instr(words, ?) > 0"] * len(terms))
    query = f"SELECT rowid, {tests} FROM turns WHERE chat = ? ORDER BY rowid"
    hits = [row for row in database.execute(query, (*terms, chat_id)) if any(row[1:])]
    missing = (term for at, term in enumerate(terms, 1) if not any(row[at] for row in hits))
    if any(term not in title.casefold() for term in missing):
        return False, None
    if not hits:
        return True, None
    rowid, *has = max(hits, key=lambda row: sum(row[1:]))
    (body,) = database.execute("SELECT body FROM turns WHERE rowid = ?", (rowid,)).fetchone()
    turn = ChatTurn.model_validate_json(body)
    return True, _match(turn, terms[has.index(1)])


def _match(turn: ChatTurn, term: str) -> SearchMatch:
    text = _searched_text(turn)
    folded = text.casefold()
    start = folded.find(term)
    end = start + len(term)
    if len(folded) != len(text):  # folding has lengthened a letter, such as ß
        origins = [at for at, letter in enumerate(text[:end]) for _ in letter.casefold()]
        start, end = origins[start], origins[end - 1] + 1
    first = max(0, start - _SNIPPET_BEFORE)
    snippet = "…" * bool(first) + " ".join(text[first : start + _SNIPPET_AFTER].split())
    return SearchMatch(turn.id, text[start:end], snippet)
