"""Saved chats: the store, its search, and exports and imports."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.app.driving import until
from tests.support.chats import chat_of
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.home import Home
from thunderloom.protocol.migrations import CHAT_STEPS
from thunderloom_app.state.app_state import AppState
from thunderloom_app.state.chat.archive import ChatArchive, as_json, as_markdown, read_archive
from thunderloom_app.state.chat.chat import ChatSettings
from thunderloom_app.state.chat.store import ChatStore
from thunderloom_app.state.chat.turn import Attachment, ChatTurn, Draft

FILES = Attachment(name="a.txt", text="A"), Attachment(name="b.png", picture=b"\x89PNG\0\xff")


@pytest.fixture
def store(tmp_path):
    return ChatStore(tmp_path / "chats.sqlite")


def test_chats_come_back_whole_and_are_found_by_every_word(store, tmp_path):
    old = chat_of("Große Frage: 100% of the Straße", "Yes.", updated_s=1)
    old = old.with_draft(Draft(attachments=FILES), "")
    new = chat_of("100 of them", "Yes.", updated_s=2, name="Counting")
    store.save_all([old, new])
    assert store.load(old.id) == old
    assert [entry.id for entry in store.search()] == [new.id, old.id]
    (found,) = store.search("STRASSE yes")
    assert (found.match.turn_id, found.match.term) == (old.turns[0].id, "Straße")
    assert found.match.snippet == "…ge: 100% of the Straße"
    assert [entry.id for entry in store.search("%")] == [old.id]
    assert [entry.id for entry in store.search("counting them")] == [new.id]
    store.save(old.changed(is_pinned=True), old)
    assert [entry.id for entry in store.search()] == [old.id, new.id]
    assert (tmp_path / "chats.sqlite").stat().st_mode & 0o077 == 0


def test_what_is_deleted_leaves_no_trace_in_the_file(store, tmp_path):
    draft = Draft(attachments=[Attachment(name="a", text="my file")])
    chat = chat_of("my secret", "Yes.", "my other").with_draft(draft, "")
    store.save(chat)
    store.save(chat.without(chat.turns[-1].id), chat)
    assert b"my other" not in (tmp_path / "chats.sqlite").read_bytes()
    store.delete(chat.id)
    assert b"my " not in (tmp_path / "chats.sqlite").read_bytes()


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
        ChatStore(path).save(chat_of("anything"))
    assert path.read_bytes() == before


def test_markdown_marks_a_reply_that_was_cut_off():
    chat = chat_of("Is it?", "Yes, and", settings=ChatSettings(system_prompt="Agree."))
    cut = {"reasoning": "Hm.\n\nSo.", "model": "org/name", "finish_reason": "max_tokens"}
    assert as_markdown([chat.with_turn(chat.turns[-1].changed(**cut))]) == (
        "# Is it?\n\n## System\n\nAgree.\n\n## You\n\nIs it?\n\n"
        "## name\n\n> Hm.\n> \n> So.\n\nYes, and\n\n*Cut off: reached the length limit*\n"
    )


def test_an_import_adds_what_is_missing_and_replaces_nothing(qapp, tmp_path):
    shared, other, outcomes = chat_of("Both", "have this"), chat_of("Only there", "Yes"), []
    there, here = (
        shared.with_added(
            [ChatTurn(role="user", parent=shared.turns[-1].id, text=text, attachments=FILES)]
        )
        for text in ("There", "Here")
    )
    with closing(AppState(Home(tmp_path / "there"))) as state:
        state.history.put(there)
        state.history.put(other.with_turn(other.turns[-1].changed(is_pending=True)))
        state.preferences.update(presets={"Mine": ChatSettings(system_prompt="There")})
        state.chat_transfer.export_all(tmp_path / "all.json", print)
    with closing(AppState(Home(tmp_path / "here"))) as state:
        state.history.put(here)
        state.preferences.update(presets={"Mine": ChatSettings(system_prompt="Here")})
        for count in (1, 2):
            state.chat_transfer.import_file(
                tmp_path / "all.json", lambda *n: outcomes.append(n), print
            )
            until(lambda count=count: len(outcomes) == count)
    assert outcomes == [(1, 1), (0, 2)]
    merged = state.history.store.load(shared.id)
    assert (merged.turns, merged.all_turns[-1]) == (here.turns, there.turns[-1])
    assert state.history.store.load(other.id) == other
    prompts = {name: each.system_prompt for name, each in state.preferences.value.presets.items()}
    assert prompts == {"Mine": "Here", "Mine (imported)": "There"}


def test_one_chat_exports_with_the_path_shown_and_imports_whole(tmp_path):
    chat = chat_of("Hi", "One")
    chat = chat.with_added([chat.turns[1].changed(id="two", text="Two")]).showing("two")
    (path := tmp_path / "chat.json").write_text(as_json(chat))
    reply = json.loads(path.read_text())["turns"][1]
    assert (reply["text"], reply["position"], reply["others"][0]["text"]) == ("Two", 1, "One")
    assert read_archive(path).chats == (chat,)


def exported(**fields):
    return ChatArchive(chats=[chat_of("Hi").changed(**fields)]).model_dump_json()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{}", "not an export"),
        ('[{"title": "From another app"}]', "not an export"),
        (exported()[:-9], "not whole JSON"),
        (json.dumps({"version": 2, "chats": []}), "newer Thunderloom"),
        (exported().replace('"user"', '"robot"'), "chats.0.all_turns.0.role"),
        (exported(all_turns=(ChatTurn(id="a", parent="a", role="user"),)), "lacks the one before"),
        (json.dumps({"id": "a", "turns": 3}), "turns cannot be read"),
    ],
    ids=range(7),
)
def test_an_import_that_cannot_be_read_names_the_cause(tmp_path, text, cause):
    (path := tmp_path / "chats.json").write_text(text)
    with pytest.raises(ThunderloomError, match=cause):
        read_archive(path)
