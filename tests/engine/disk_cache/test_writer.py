from thunderloom.engine.disk_cache.writer import EntryWriter
from thunderloom.protocol.prefix_folder import PrefixFolder


def test_a_worker_writes_at_most_four_times_the_limit_in_a_day(tmp_path):
    folder, now_s = PrefixFolder(tmp_path / "cache"), [0.0]
    folder.set_limit(100_000)
    writer = EntryWriter(folder, lambda: now_s[0])

    def is_written(number):
        writer.write(f"a/b/c/{number}", {"part": [bytes(9936)]}, place=0)
        writer.flush(30)
        assert folder.used_bytes() <= 100_000
        return (folder.path / f"a/b/c/{number}").exists()

    assert [is_written(number) for number in range(42)] == [True] * 40 + [False] * 2
    now_s[0] += 3600
    assert [is_written(number) for number in (50, 51)] == [True, False]


def test_a_folder_that_cannot_be_written_stops_nothing(tmp_path):
    folder = PrefixFolder(tmp_path / "cache")
    folder.path.touch()
    writer = EntryWriter(folder)
    writer.write("a/b/c/d", {"part": [b"1"]}, place=0)
    writer.flush(30)
    folder.path.unlink()
    writer.write("a/b/c/d", {"part": [b"1"]}, place=0)
    writer.flush(30)
    assert folder.used_bytes()
