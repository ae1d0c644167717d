from thunderloom.domain.model import ModelSource
from thunderloom.protocol.model_files import FileListing
from thunderloom.store.policy import choose_revision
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
