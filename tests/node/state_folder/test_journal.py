import errno
from contextlib import aclosing
from unittest.mock import Mock

import pytest

from thunderloom.domain.activity import MAX_EVENTS, ActivityEvent
from thunderloom.node.state_folder.journal import (
    JOURNAL_FILE,
    MAX_REPEATS,
    MAX_SIMILAR,
    REPEAT_WINDOW_S,
    Journal,
)
from thunderloom.protocol.home import Home


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def event(number, **fields):
    return ActivityEvent(**{"time_s": number, "title": f"Event {number}"} | fields)


def test_events_outlast_a_restart_and_a_line_that_was_cut_off(home):
    journal, path = Journal(home), home.path / JOURNAL_FILE
    events = [event(1, cause="Two\nlines,\u2028é"), event(2), event(3)]
    for item in events:
        journal.record(item)
    path.write_bytes(path.read_bytes()[:-20])
    Journal(home).record(event(4))
    assert Journal(home).events == (*events[:2], event(4))


def test_the_file_and_each_event_are_bounded(home):
    journal = Journal(home)
    for number in range(2 * MAX_EVENTS + 100):
        journal.record(event(number))
    journal.record(event(-1, cause="\udcff" + "long " * 100_000))
    assert len((home.path / JOURNAL_FILE).read_bytes().splitlines()) <= 2 * MAX_EVENTS + 1
    assert Journal(home).events == journal.events
    assert len(journal.events) == MAX_EVENTS
    assert len(journal.events[-1].cause) == 600


def test_repeats_do_not_flood_it(home):
    journal = Journal(home)
    for number in range(500):
        journal.record(event(number, title="Same"))
        journal.record(event(number, title="Alike", cause=f"Try {number}."))
    journal.record(event(REPEAT_WINDOW_S + 1, title="Same"))
    titles = [item.title for item in journal.events]
    assert (titles.count("Same"), titles.count("Alike")) == (MAX_REPEATS + 1, MAX_SIMILAR)


def test_a_newer_journal_is_set_aside_whole(home):
    (home.path / JOURNAL_FILE).write_text('{"version": 2}\nwhatever\n')
    Journal(home).record(event(1))
    assert Journal(home).events == (event(1),)
    assert (home.path / "journal.unread.jsonl").read_text().endswith("whatever\n")


def test_events_that_could_not_be_written_are_written_later(tmp_path):
    home = Home(tmp_path / "absent")
    journal = Journal(home)
    journal.record(event(1))
    home.create()
    journal.record(event(2))
    assert Journal(home).events == (event(1), event(2))


def test_a_failed_rewrite_keeps_the_old_file_and_leaves_no_other(home, monkeypatch):
    Journal(home).record(event(1))
    monkeypatch.setattr("os.fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    Journal(home).record(event(2))
    assert [path.name for path in home.path.iterdir()] == [JOURNAL_FILE]
    assert Journal(home).events == (event(1),)


async def test_a_watcher_gets_the_past_and_then_what_is_new(home):
    journal = Journal(home)
    journal.record(event(1))
    async with aclosing(journal.watch()) as batches:
        assert await anext(batches) == (event(1),)
        journal.record(event(2))
        journal.record(event(3))
        assert await anext(batches) == (event(2), event(3))
