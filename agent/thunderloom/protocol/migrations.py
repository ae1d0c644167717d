"""Every change to a stored format, as steps from one version to the next.

A step works on raw JSON or SQL and imports no stored type, so it keeps working when those change.
To change a format, raise its `version`, append a step here, and add a sample to tests/stored.
"""

import json
import sqlite3
from collections.abc import Callable
from typing import Any

Document = dict[str, Any]

_LIST_FIELDS = ("others", "position")


def _specs_to_records(document: Document) -> Document:
    """The blank author and coordinator stand for this Mac."""
    records = [
        {"revision": 1, "author": "", "coordinator": "", "applied": spec}
        | {key: spec[key] for key in ("model", "id", "improvements") if key in spec}
        for spec in document.get("deployments", [])
    ]
    return {"records": records}


# By file name. The first step turns version 1 into version 2, and so on.
JSON_STEPS: dict[str, tuple[Callable[[Document], Document], ...]] = {
    "deployments.json": (_specs_to_records,),
}


def migrate_json(file_name: str, document: Document) -> Document:
    """The document in its latest version. An unknown version is left for validation to refuse."""
    for version, step in enumerate(JSON_STEPS.get(file_name, ()), start=1):
        if document.get("version", 1) == version:
            document = step(document) | {"version": version + 1}
    return document


def _create_chats(database: sqlite3.Connection) -> None:
    database.execute(
        """CREATE TABLE chats (
            id TEXT PRIMARY KEY,
            title TEXT NOT NULL,
            updated_s REAL NOT NULL,
            words TEXT NOT NULL,
            body TEXT NOT NULL
        )"""
    )
    database.execute("CREATE INDEX chats_by_age ON chats (updated_s, id, title)")


def chat_as_tree(chat: Document) -> Document:
    """A chat was a list of turns, and a reply held the alternatives that were not shown."""
    turns, shown, parent, model = [], {}, "", None
    for depth, turn in enumerate(chat["turns"]):
        others, position = turn.get("others", []), turn.get("position", 0)
        for index, version in enumerate([*others[:position], turn, *others[position:]]):
            fields = {key: value for key, value in version.items() if key not in _LIST_FIELDS}
            turns.append(fields | {"id": f"{depth}.{index}", "parent": parent})
        shown[parent] = f"{depth}.{min(position, len(others))}"
        parent, model = shown[parent], turn.get("model") or model
    rest = {key: value for key, value in chat.items() if key != "turns"}
    return rest | {"all_turns": turns, "shown": shown, "model": model}


def _split_chats(database: sqlite3.Connection) -> None:
    """Chats become trees, with a row for each turn."""
    database.execute("ALTER TABLE chats RENAME TO lists")
    database.execute(
        """CREATE TABLE chats (
            id TEXT PRIMARY KEY,
            title TEXT NOT NULL,
            updated_s REAL NOT NULL,
            is_pinned INTEGER NOT NULL,
            is_pending INTEGER NOT NULL,
            body TEXT NOT NULL
        )"""
    )
    database.execute(
        """CREATE TABLE turns (
            chat TEXT NOT NULL,
            id TEXT NOT NULL,
            words TEXT NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (chat, id)
        )"""
    )
    database.execute(
        """CREATE TABLE draft_attachments (
            chat TEXT NOT NULL,
            draft TEXT NOT NULL,
            id TEXT NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (chat, draft, id)
        )"""
    )
    for key, title, updated_s, _, body in database.execute("SELECT * FROM lists"):
        try:
            chat = chat_as_tree(json.loads(body)) | {"updated_s": updated_s}
            turns = [(key, t["id"], t["text"].casefold(), json.dumps(t)) for t in chat["all_turns"]]
            body = json.dumps(chat | {"all_turns": []})
        except (ValueError, LookupError, TypeError):
            turns = []  # a damaged chat is kept as it is, and does not hold up the others
        database.execute(
            "INSERT INTO chats VALUES (?, ?, ?, 0, 0, ?)", (key, title, updated_s, body)
        )
        database.executemany("INSERT INTO turns VALUES (?, ?, ?, ?)", turns)
    database.execute("DROP TABLE lists")


# The first step turns an empty database into version 1, and so on.
CHAT_STEPS: list[Callable[[sqlite3.Connection], None]] = [_create_chats, _split_chats]


def migrate_chats(database: sqlite3.Connection) -> None:
    """Bring the chat database to its latest version. If a step fails, nothing is changed."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        for step in CHAT_STEPS[version:]:
            step(database)
        database.execute(f"PRAGMA user_version = {max(version, len(CHAT_STEPS))}")
