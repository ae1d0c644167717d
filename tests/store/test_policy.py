from tests.support.wiring import status_of
from thunderloom.domain.inventory import Inventory, NodeInventory
from thunderloom.domain.model import ModelSource
from thunderloom.protocol.model_files import FileListing
from thunderloom.store.policy import choose_revision, full_copy_candidates
from thunderloom.store.transfer_meter import TransferMeter

OLD, NEW = (ModelSource(ref="example/tiny", revision=word) for word in ("old", "new"))


def listing(source, held, stored_s=0):
    return FileListing(
        source=source, place="store", held=set(held), total_files=3, stored_s=stored_s
    )


def test_the_revision_that_needs_no_download_wins_and_then_the_latest():
    spread = [listing(OLD, "ab"), listing(OLD, "c")]
    assert choose_revision([*spread, listing(NEW, "ab", stored_s=1)]) == (OLD, True)
    assert choose_revision([*spread, listing(NEW, "abc", stored_s=1)]) == (NEW, True)
    assert choose_revision([listing(NEW, "a")]) == (NEW, False)


def test_the_best_mac_for_a_full_copy_allows_it_and_holds_no_layers():
    nodes = [
        NodeInventory(node="busy", free_bytes=900),
        NodeInventory(node="idle", free_bytes=100),
        NodeInventory(node="unwilling", free_bytes=900, keeps_whole=False),
        NodeInventory(node="away", online=False),
    ]
    status = status_of([node.node for node in nodes])
    assert full_copy_candidates(status, Inventory(shelves=nodes), NEW, ["busy"]) == ["idle", "busy"]


def test_throttled_files_share_a_tenth_of_the_link():
    meter = TransferMeter()
    meter.bytes_by_file = {"a": 0, "b": 0}
    assert meter.receive("a", 50, 1000, now_s=0) == 0
    meter.is_throttled = True
    assert [meter.receive(name, 50, 1000, now_s=0) for name in "ab"] == [0.5, 1.0]


def test_the_rate_is_that_of_the_last_seconds():
    meter = TransferMeter()
    meter.bytes_by_file = {"a": 0}
    for now_s in range(20):
        meter.receive("a", 100 if now_s < 10 else 300, None, now_s)
        meter.tick(now_s)
    assert meter.bytes_per_s == 300
