import errno
import sqlite3
from contextlib import closing
from typing import Literal

import pytest

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol import migrations
from thunderloom.protocol.stored import read_stored, write_atomically


class Link(Frozen):
    version: Literal[3] = 3
    rtt_ms: float


@pytest.fixture
def link_file(tmp_path, monkeypatch):
    steps = (lambda old: {"rtt_s": old["delay_s"] * 2}, lambda old: {"rtt_ms": old["rtt_s"] * 1000})
    monkeypatch.setitem(migrations.JSON_STEPS, "link.json", steps)
    return tmp_path / "link.json"


@pytest.mark.parametrize(
    "text",
    [
        '{"version": 1, "delay_s": 0.25}',
        '{"version": 2, "rtt_s": 0.5}',
        '\N{BYTE ORDER MARK}{"version": 3, "rtt_ms": 500}',
    ],
)
def test_a_file_of_any_earlier_version_is_migrated_and_left_as_it_is(link_file, text):
    link_file.write_text(text)
    assert read_stored(link_file, Link) == Link(rtt_ms=500)
    assert link_file.read_text() == text


@pytest.mark.parametrize("text", ['{"version": 4, "rtt_ms": 1}', '{"version": 1}', "[]", "{"])
def test_a_newer_or_damaged_file_is_refused_by_name(link_file, text):
    link_file.write_text(text)
    with pytest.raises(ThunderloomError, match=r"link\.json is damaged, or was written by a newer"):
        read_stored(link_file, Link)


def test_a_chat_migration_that_fails_changes_nothing(tmp_path, monkeypatch):
    def add_pins(database):
        database.execute("ALTER TABLE chats ADD COLUMN pinned")

    with closing(sqlite3.connect(tmp_path / "chats.sqlite")) as database:
        migrations.migrate_chats(database)
        before = list(database.iterdump()), database.execute("PRAGMA user_version").fetchone()
        monkeypatch.setattr(migrations, "CHAT_STEPS", [*migrations.CHAT_STEPS, add_pins, add_pins])
        with pytest.raises(sqlite3.OperationalError, match="duplicate column"):
            migrations.migrate_chats(database)
        after = list(database.iterdump()), database.execute("PRAGMA user_version").fetchone()
    assert after == before


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "node.json"
    write_atomically(path, b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_atomically(path, b"new")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"
    assert path.stat().st_mode & 0o077 == 0
