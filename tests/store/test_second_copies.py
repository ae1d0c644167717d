"""Where second copies go, and what pruning leaves."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support.wiring import status_of
from thunderloom.domain.deployment import Deployment, Workload
from thunderloom.domain.inventory import NodeInventory
from thunderloom.domain.manifest import Manifest, ModelFile
from thunderloom.domain.model import ModelSource
from thunderloom.domain.plan import Plan
from thunderloom.models.local.store_entry import StoreEntry
from thunderloom.protocol.model_files import FileListing
from thunderloom.store.second_copies import plan_copies, room_for_copies, single_copies
from thunderloom.store.unused import unused_files

OLD, NEW = (ModelSource(ref="example/tiny", revision=word) for word in ("old", "new"))
FILES = [
    ModelFile(name=f"{letter}.safetensors", size_bytes=size, header="{}")
    for letter, size in zip("abc", (30, 20, 10), strict=True)
]
MODEL = Manifest(source=OLD, config="{}", files=FILES)

parts = st.text("abc", max_size=3)


def names(letters):
    return frozenset(f"{letter}.safetensors" for letter in letters)


def holdings(**letters):
    return {node: names(own) for node, own in letters.items()}


def copy_on(node, letters, source=OLD, place="store"):
    stored_s = 1 if source == OLD else 2
    fields = {"source": source, "place": place, "total_files": 3, "stored_s": stored_s}
    return node, FileListing(held=names(letters), **fields)


def adapter_on(node, state="ready"):
    """A deployment whose base is OLD."""
    plan = Plan.parse(f"{node}:0-5")
    terms = {"id": "d", "epoch": 1, "model": "example/lora", "coordinator": node, "plan": plan}
    return Deployment(**terms, workload=Workload(), state=state, workers=(), sources=[OLD])


def pruned(*copies, deployments=()):
    return {each.node: each.names for each in unused_files(MODEL, copies, deployments)}


def test_the_best_mac_for_copies_allows_them_and_holds_no_layers():
    shelves = [
        NodeInventory(node="busy", free_bytes=900),
        NodeInventory(node="idle", free_bytes=100),
        NodeInventory(node="unwilling", free_bytes=900, keeps_whole=False),
        NodeInventory(node="away", online=False),
    ]
    room = room_for_copies(status_of([each.node for each in shelves]), shelves, {}, ["busy"])
    assert list(room.items()) == [("idle", 100), ("busy", 900)]


def test_one_mac_keeps_the_whole_model_and_another_backs_up_its_share():
    plan = plan_copies(MODEL, holdings(x="a", y="bc"), {"x": 99, "y": 99}, wants_whole=True)
    assert (plan.whole_on, plan.additions, plan.unplaced) == ("x", holdings(x="bc", y="a"), ())


def test_copies_are_spread_if_no_mac_has_room_for_all_and_the_rest_is_reported():
    plan = plan_copies(MODEL, holdings(x="abc"), {"y": 15, "z": 35}, wants_whole=True)
    assert (plan.additions, plan.unplaced) == (holdings(y="c", z="a"), (FILES[1],))


@given(parts, parts, parts, st.lists(st.integers(0, 70), min_size=3, max_size=3), st.booleans())
def test_a_file_gets_a_second_copy_unless_it_fits_nowhere(x, y, z, free, wants_whole):
    held, room = holdings(x=x, y=y, z=z), dict(zip("xyz", free, strict=True))
    plan = plan_copies(MODEL, held, room, wants_whole)
    for node, added in plan.additions.items():
        room[node] -= sum(MODEL.file(name).size_bytes for name in added)
        held[node] |= added
    assert min(room.values()) >= 0
    assert plan.unplaced == tuple(f for f in single_copies(MODEL, held) if f.name[0] in x + y + z)
    for file in plan.unplaced:
        assert all(file.name in held[node] or file.size_bytes > room[node] for node in room)


@given(parts, parts, parts, st.booleans())
def test_pruning_leaves_two_copies_of_a_running_model_and_one_of_any_other(x, y, z, is_running):
    held, deployments = holdings(x=x, y=y, z=z), [adapter_on("z")] * is_running
    gone = pruned(*map(copy_on, "xyz", (x, y, z)), deployments=deployments)
    assert not (is_running and "z" in gone)
    for name in MODEL.names:
        before = [node for node in held if name in held[node]]
        after = [node for node in before if name not in gone.get(node, ())]
        assert len(after) == min(len(before), 1 + is_running)


def test_the_whole_copy_is_the_one_that_stays_and_other_folders_are_never_pruned():
    assert pruned(copy_on("x", "ab"), copy_on("y", "abc")) == holdings(x="ab")
    cached = copy_on("y", "abc", place="hugging-face")
    assert pruned(copy_on("x", "abc"), cached) == holdings(x="abc")
    assert pruned(cached, copy_on("x", "abc", NEW)) == {}


def test_an_old_revision_goes_only_once_a_newer_is_complete_and_nothing_runs_it():
    old, new = copy_on("x", "abc"), copy_on("y", "abc", NEW)
    assert pruned(old, new) == holdings(x="abc")
    assert pruned(old, copy_on("y", "ab", NEW)) == {}
    assert pruned(old, new, deployments=[adapter_on("y")]) == {}
    assert pruned(old, new, deployments=[adapter_on("y", "waiting")]) == {}
    converted = ModelSource(ref=OLD.ref, revision="local-1")
    assert pruned(old, copy_on("y", "abc", converted, "lm-studio")) == {}


def test_a_linked_file_frees_nothing_and_an_unverified_one_keeps_its_entry(tmp_path):
    entry = StoreEntry.create(tmp_path / "model" / "old", MODEL)
    for file in FILES:
        (entry.folder / file.name).write_bytes(bytes(file.size_bytes))
    (tmp_path / "link").hardlink_to(entry.folder / FILES[0].name)
    assert entry.unshared_bytes(FILES) == 30
    entry.delete_files(FILES[:2])
    assert entry.present_bytes(FILES) == 10
    entry.delete_files(FILES[2:])
    assert list(tmp_path.iterdir()) == [tmp_path / "link"]
