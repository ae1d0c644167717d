"""Merges several Macs' journals, so that an event that many recorded appears once. Pure."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from thunderloom.domain.activity import MAX_EVENTS, ActivityEvent

DUPLICATE_WINDOW_S = (
    20.0  # covers clock skew and the ten seconds that a Mac may take to notice a loss
)

_TimesByMac = dict[str, float]  # when each Mac recorded one event


class EventMerger:
    def __init__(self) -> None:
        self._known: list[tuple[ActivityEvent, _TimesByMac]] = []

    def add(self, recorded: Iterable[tuple[str, ActivityEvent]]) -> tuple[ActivityEvent, ...]:
        """Takes (node id, event) pairs, and returns the events not seen before, in time order."""
        similar: dict[Hashable, list[_TimesByMac]] = defaultdict(list)
        for event, times in self._known:
            similar[_event_key(event)].append(times)
        new = []
        for mac, event in sorted(recorded, key=lambda item: item[1].time_s):
            if (
                duplicate := _find_duplicate(similar[_event_key(event)], mac, event.time_s)
            ) is None:
                similar[_event_key(event)].append(duplicate := {})
                self._known.append((event, duplicate))
                new.append(event)
            duplicate[mac] = event.time_s
        self._known = sorted(self._known, key=lambda item: item[0].time_s)[-MAX_EVENTS:]
        kept = {id(event) for event, _ in self._known}
        return tuple(event for event in new if id(event) in kept)


def _event_key(event: ActivityEvent) -> Hashable:
    return event.title, event.node, event.deployment


def _find_duplicate(similar: list[_TimesByMac], mac: str, time_s: float) -> _TimesByMac | None:
    """The known event that this one duplicates: the nearest in time, within the window.

    A Mac's two records are one event only if their times are equal, as when it reconnects and
    sends its journal again.
    """

    def distance_s(times: _TimesByMac) -> float:
        return abs(times.get(mac, min(times.values())) - time_s)

    possible = (each for each in similar if each.get(mac, time_s) == time_s)
    nearest = min(possible, key=distance_s, default=None)
    return nearest if nearest and distance_s(nearest) <= DUPLICATE_WINDOW_S else None
