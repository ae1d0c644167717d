from thunderloom.daemon.events.merge import DUPLICATE_WINDOW_S, EventMerger
from thunderloom.domain.activity import MAX_EVENTS, ActivityEvent


def recorded(mac, *times, title="c went offline"):
    return [
        (mac, ActivityEvent(time_s=time_s, title=title, cause=f"Seen by {mac}."))
        for time_s in times
    ]


def times(events):
    return [event.time_s for event in events]


def test_an_event_that_several_macs_recorded_appears_once_for_each_occurrence():
    merger = EventMerger()
    assert times(merger.add(recorded("b", 1, 6.5) + recorded("a", 0, 6))) == [0, 6]
    assert times(merger.add(recorded("d", 5, 7 + DUPLICATE_WINDOW_S))) == [7 + DUPLICATE_WINDOW_S]
    assert times(merger.add(recorded("d", 0, title="Something else"))) == [0]


def test_a_mac_that_returns_adds_only_what_is_new():
    merger, old = EventMerger(), range(MAX_EVENTS + 50)
    assert times(merger.add(recorded("a", *old))) == list(old[50:])
    assert times(merger.add(recorded("a", *old, 5000))) == [5000]
