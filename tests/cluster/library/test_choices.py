from tests.support.wiring import status_of
from thunderloom.cluster.library.choices import choose_revision, keepers
from thunderloom.cluster.library.meter import Meter
from thunderloom.domain.library import Inventory, Shelf
from thunderloom.domain.model import ModelSource
from thunderloom.protocol.model_files import Offer

OLD, NEW = (ModelSource(ref="example/tiny", revision=word) for word in ("old", "new"))


def listing(source, held, stored_s=0):
    return Offer(source=source, place="store", held=set(held), total_files=3, stored_s=stored_s)


def test_the_revision_that_needs_no_download_wins_and_then_the_latest():
    spread = [listing(OLD, "ab"), listing(OLD, "c")]
    assert choose_revision([*spread, listing(NEW, "ab", stored_s=1)]) == (OLD, True)
    assert choose_revision([*spread, listing(NEW, "abc", stored_s=1)]) == (NEW, True)
    assert choose_revision([listing(NEW, "a")]) == (NEW, False)


def test_the_best_mac_for_a_full_copy_allows_it_and_holds_no_layers():
    nodes = [
        Shelf(node="busy", free_bytes=900),
        Shelf(node="idle", free_bytes=100),
        Shelf(node="unwilling", free_bytes=900, keeps_whole=False),
        Shelf(node="away", online=False),
    ]
    status = status_of([node.node for node in nodes])
    assert keepers(status, Inventory(shelves=nodes), NEW, ["busy"]) == ["idle", "busy"]


def test_throttled_files_share_a_tenth_of_the_link():
    meter = Meter()
    meter.bytes_by_file = {"a": 0, "b": 0}
    assert meter.receive("a", 50, 1000, now_s=0) == 0
    meter.is_throttled = True
    assert [meter.receive(name, 50, 1000, now_s=0) for name in "ab"] == [0.5, 1.0]


def test_the_rate_is_that_of_the_last_seconds():
    meter = Meter()
    meter.bytes_by_file = {"a": 0}
    for now_s in range(20):
        meter.receive("a", 100 if now_s < 10 else 300, None, now_s)
        meter.tick(now_s)
    assert meter.bytes_per_s == 300
