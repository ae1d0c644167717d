"""Every change to a stored format, as steps from one version to the next.

A step works on raw JSON or SQL and imports no stored type, so it keeps working when those change.
To change a format, raise its `version`, append a step here, and add a sample to tests/stored.
"""

import sqlite3
from collections.abc import Callable
from typing import Any

Document = dict[str, Any]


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


# The first step turns an empty database into version 1, and so on.
CHAT_STEPS: list[Callable[[sqlite3.Connection], None]] = [_create_chats]


def migrate_chats(database: sqlite3.Connection) -> None:
    """Bring the chat database to its latest version. If a step fails, nothing is changed."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        for step in CHAT_STEPS[version:]:
            step(database)
        database.execute(f"PRAGMA user_version = {max(version, len(CHAT_STEPS))}")
