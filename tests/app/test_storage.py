"""The chat store, stored preferences and exports."""

import errno
import os
import sqlite3
from contextlib import closing

import pytest

from tests.app.driving import until
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.migrations import CHAT_STEPS
from thunderloom_app.state.background import BackgroundRunner
from thunderloom_app.state.chat.chat import Chat, ChatSettings, ChatTurn
from thunderloom_app.state.chat.store import ChatStore
from thunderloom_app.state.files import StoredFile, export
from thunderloom_app.state.settings.preferences import Preferences


def chat_about(text):
    reply = ChatTurn(role="assistant", text="Yes.", reasoning="Hm.\n\nSo.", model="org/name")
    return Chat(
        settings=ChatSettings(system_prompt="Agree."),
        turns=(ChatTurn(role="user", text=text), reply),
    )


def test_chats_come_back_whole_and_are_found_by_every_word(tmp_path):
    store = ChatStore(tmp_path / "chats.sqlite")
    old, new = chat_about("100% of the Straße"), chat_about("100 of them")
    store.save(old, now_s=1)
    store.save(new, now_s=2)
    assert store.load(old.id) == old
    assert [entry.id for entry in store.search()] == [new.id, old.id]
    assert [entry.id for entry in store.search("STRASSE yes")] == [old.id]
    assert [entry.id for entry in store.search("%")] == [old.id]
    assert (tmp_path / "chats.sqlite").stat().st_mode & 0o077 == 0


def test_a_deleted_chat_leaves_no_trace_in_the_file(tmp_path):
    store, chat = ChatStore(tmp_path / "chats.sqlite"), chat_about("my secret")
    store.save(chat, now_s=1)
    store.delete(chat.id)
    assert b"my secret" not in (tmp_path / "chats.sqlite").read_bytes()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (f"PRAGMA user_version = {len(CHAT_STEPS) + 1}", "newer"),
        ("CREATE TABLE recipes (name)", "damaged"),
        (None, "damaged"),
    ],
)
def test_a_newer_or_damaged_history_is_refused_and_left_alone(tmp_path, script, message):
    path = tmp_path / "chats.sqlite"
    if script:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(script)
    else:
        path.write_bytes(b"not a database" * 100)
    before = path.read_bytes()
    with pytest.raises(ThunderloomError, match=f"(is|by a) {message}"):
        ChatStore(path).save(chat_about("anything"), now_s=1)
    assert path.read_bytes() == before


def test_newer_preferences_are_reported_and_left_alone(qapp, tmp_path):
    path = tmp_path / "window.json"
    path.write_text('{"version": 2}')
    with closing(BackgroundRunner()) as background:
        file = StoredFile(background, path, Preferences())
        file.update(welcomed=True)
    assert file.value.welcomed
    assert file.problems
    assert path.read_text() == '{"version": 2}'


def test_an_export_has_ordinary_permissions_and_keeps_those_of_an_old_file(qapp, tmp_path):
    new, old, ordinary = (tmp_path / name for name in ("new.md", "old.md", "ordinary.md"))
    ordinary.touch()
    old.touch()
    old.chmod(0o640)
    with closing(BackgroundRunner()) as background:
        for path in (new, old):
            export(background, path, lambda: "Äpfel\r\n", print)
    assert new.read_bytes() == old.read_bytes() == "Äpfel\r\n".encode()
    assert new.stat().st_mode == ordinary.stat().st_mode
    assert old.stat().st_mode & 0o777 == 0o640


def test_an_export_to_a_full_disk_leaves_the_old_file(qapp, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    (path := tmp_path / "chat.md").write_text("Old")
    problems = []
    with closing(BackgroundRunner()) as background:
        export(background, path, lambda: "New", problems.extend)
        until(lambda: problems)
    assert "No space left" in problems[0].cause
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"chat.md": "Old"}


def test_a_chat_exports_as_markdown():
    assert chat_about("Is it?").as_markdown() == (
        "# Is it?\n\n## System\n\nAgree.\n\n## You\n\nIs it?\n\n"
        "## name\n\n> Hm.\n> \n> So.\n\nYes.\n"
    )
