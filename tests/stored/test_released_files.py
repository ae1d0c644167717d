"""What a release stored opens whole today.

Each folder here is a state folder that the release of that name wrote, with every field set to a
value other than its default. Never edit one. Its keys and tokens are not real ones.
"""

import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import thunderloom
import thunderloom_app
from tests.support.cluster import until
from tests.support.in_process import agents_in
from thunderloom.api import service
from thunderloom.deploy import records
from thunderloom.domain.history import History
from thunderloom.domain.manifest import Manifest
from thunderloom.models.hub import token_storage
from thunderloom.models.local.store import StoreSettings
from thunderloom.node import identity, machine, setup_assistant
from thunderloom.node.pairing import roster
from thunderloom.node.profiling import store
from thunderloom.node.state_folder import clone
from thunderloom.node.state_folder.journal import Journal
from thunderloom.protocol.home import Contact, Home
from thunderloom.protocol.migrations import migrate_json
from thunderloom.protocol.prefix_folder import PrefixCacheSettings
from thunderloom.protocol.stored import read_stored
from thunderloom.store import deletions, transfer_manager
from thunderloom.store.prefix_cache import DeletedChats
from thunderloom_app.state.app_state import AppState
from thunderloom_app.state.chat.archive import read_archive
from thunderloom_app.state.chat.store import ChatStore
from thunderloom_app.state.planner.planner import PlannerFile
from thunderloom_app.state.settings.preferences import Preferences, SavedPlans, WindowLayout

SAMPLES = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
PLAN = "Studio*2+mini:0-19,Büro:20-31"

FORMATS = {
    "agent.json": Contact,
    "api.json": service._Stored,
    "deployments.json": records._Stored,
    "hub-token.json": token_storage._StoredToken,
    "identity.json": identity._Keys,
    "layout.json": WindowLayout,
    "library.json": StoreSettings,
    "models/*/*/.thunderloom/manifest.json": Manifest,
    "node.json": machine._Stored,
    "origin.json": clone.FolderOrigin,
    "planner.json": PlannerFile,
    "plans.json": SavedPlans,
    "profiles/*.json": store._Stored,
    "roster.json": roster._Stored,
    "setup.json": setup_assistant._Stored,
    "transfers.json": transfer_manager._SavedTransfers,
    "window.json": Preferences,
}
NEW_FORMATS = {
    "deletions.json": deletions._Stored,
    "history.json": History,
    "prefix-cache.json": PrefixCacheSettings,
    "deleted-chats.json": DeletedChats,
}


@pytest.fixture(params=sorted(path.name for path in SAMPLES.glob("*.*.*") if path.is_dir()))
def home(request, tmp_path):
    folder = shutil.copytree(SAMPLES / request.param, tmp_path / "released")
    for seal in folder.glob("models/*/*/.thunderloom/seals/*.seal"):  # Git keeps no file times
        changed_ns = int(seal.read_text().split()[1])
        os.utime(seal.parents[2] / seal.stem, ns=(changed_ns, changed_ns))
    return Home(folder)


def leaves(value, path=()):
    """Each plain value in a JSON document, with the keys that lead to it."""
    if not isinstance(value, dict | list):
        return {(path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, item in items for leaf in leaves(item, (*path, key))}


def lost(document, opened):
    return leaves(document) - leaves(opened.model_dump(mode="json"))


@pytest.mark.parametrize("pattern", FORMATS)
def test_a_json_file_keeps_every_value(home, pattern):
    (path,) = home.path.glob(pattern)
    document = migrate_json(path.name, json.loads(path.read_bytes()))
    assert not lost(document, read_stored(path, FORMATS[pattern]))


def test_every_versioned_format_has_a_sample():
    sources = (
        path.read_text()
        for package in (thunderloom, thunderloom_app)
        for path in Path(package.__file__).parent.rglob("*.py")
    )
    declared = sum(len(re.findall(r"^ +version: Literal\[", text, re.M)) for text in sources)
    assert declared == len(FORMATS) + len(NEW_FORMATS) + 2  # a cluster file, and chat-export.json


@pytest.mark.parametrize("name", NEW_FORMATS)
def test_a_file_that_is_new_in_this_release_keeps_every_value(name):
    path = SAMPLES / name
    assert not lost(json.loads(path.read_bytes()), read_stored(path, NEW_FORMATS[name]))


def test_the_chats_keep_every_value_and_are_found(home):
    path = home.path / "chats.sqlite"
    with closing(sqlite3.connect(path)) as database:
        bodies = dict(database.execute("SELECT id, body FROM chats ORDER BY updated_s DESC"))
    store = ChatStore(path)
    assert [entry.id for entry in store.search()] == list(bodies)
    assert [entry.title for entry in store.search("rayleigh")] == ["Warum ist der Himmel blau?"]
    for chat_id, body in bodies.items():
        assert_opens_whole(json.loads(body), store.load(chat_id))


def test_a_chat_that_was_exported_as_json_is_imported_whole(home, tmp_path):
    with closing(sqlite3.connect(home.path / "chats.sqlite")) as database:
        bodies = database.execute("SELECT body FROM chats").fetchall()  # as they were exported
    for (body,) in bodies:
        (path := tmp_path / "chat.json").write_text(body)
        assert_opens_whole(json.loads(body), *read_archive(path).chats)


def test_an_export_of_all_chats_keeps_every_value():
    path = SAMPLES / "chat-export.json"
    assert not lost(json.loads(path.read_bytes()), read_archive(path))


def assert_opens_whole(document, chat):
    """A reply's other alternatives are now its versions, in the same order."""
    assert not lost({"id": document["id"], "settings": document["settings"]}, chat)
    for old, shown in zip(document["turns"], chat.turns, strict=True):
        at, versions = old["position"], chat.versions(shown.parent)
        assert versions[at] == shown
        for each, version in zip(
            [*old["others"][:at], old, *old["others"][at:]], versions, strict=True
        ):
            assert not lost(
                {k: v for k, v in each.items() if k not in ("others", "position")}, version
            )


def test_the_journal_keeps_every_event(home):
    _, *lines = (home.path / "journal.jsonl").read_bytes().splitlines()
    events = Journal(home).events
    assert len(events) == 2
    for line, event in zip(lines, events, strict=True):
        assert not lost(json.loads(line), event)


def test_the_app_finds_its_files(qapp, home):
    with closing(AppState(home)) as state:
        assert state.preferences.value.chat.system_prompt == "Antworte kurz."
        assert state.layout.value.screen == "models"
        assert str(state.saved_plans.value.plans[0].plan) == PLAN
        assert state.planner.file.value.pins == {35: "Small"}


async def test_an_agent_finds_its_pairings_settings_deployments_and_downloads(home):
    (home.path / "origin.json").unlink()  # which says that the folder is another computer's
    (home.path / "library.json").unlink()  # which moves the store to a disk that is not here
    async with agents_in(home.path.parent) as start:
        client = (await start(home.path.name, named=False)).client
        status = await until(client, lambda status: status.deployments)
        api = await client.api()
        (shelf, *_) = (await client.library()).shelves

    assert [node.name for node in status.nodes] == ["Studio", "mini", "Büro"]
    assert status.this_mac.settings.memory_limit_bytes == 3 << 30
    (deployment,) = status.deployments
    assert (deployment.model, str(deployment.plan), deployment.state) == (MODEL, PLAN, "waiting")
    assert deployment.workload.tuning.kv_bits == 8
    assert api.settings.key == "a-key-for-tests"
    (model,) = (model for model in shelf.models if model.place == "store")
    assert (model.source.ref, model.held_files, model.total_files) == ("example/tiny", 2, 3)
    assert [(item.id, item.state) for item in shelf.transfers] == [("t1", "paused")]
