"""The cluster's member list. Agents merge each other's rosters, so a Mac is paired only once."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Literal

from thunderloom.domain.base import Frozen
from thunderloom.domain.node import MAX_NAME_CHARACTERS
from thunderloom.node.identity import node_id
from thunderloom.protocol.home import Home
from thunderloom.protocol.peer import RosterEntry
from thunderloom.protocol.stored import StoredFile, read_stored, stored_as

ROSTER_FILE = "roster.json"


@stored_as(ROSTER_FILE)
class _Stored(Frozen):
    version: Literal[1] = 1
    entries: tuple[RosterEntry, ...] = ()


def stored_entries(home: Home) -> tuple[RosterEntry, ...]:
    return (read_stored(home.path / ROSTER_FILE, _Stored) or _Stored()).entries


class Roster:
    """A removed node keeps a tombstone, so that a Mac that was asleep cannot bring it back."""

    def __init__(self, home: Home, own: RosterEntry, on_change: Callable[[], None]) -> None:
        self.file = StoredFile(home.path / ROSTER_FILE, _Stored())
        self._on_change = on_change
        self.own_id = node_id(own.certificate)
        stored = {node_id(entry.certificate): entry for entry in self.file.value.entries}
        self._entries = {self.own_id: own} | stored
        self.note(self.own_id, own.name, own.addresses or self.own.addresses)

    @property
    def entries(self) -> tuple[RosterEntry, ...]:
        return tuple(self._entries.values())

    @property
    def own(self) -> RosterEntry:
        return self._entries[self.own_id]

    @property
    def peers(self) -> dict[str, RosterEntry]:
        return {
            key: entry
            for key, entry in self._entries.items()
            if key != self.own_id and not entry.removed
        }

    def names(self) -> dict[str, str]:
        """Names by id, in order of joining. Of two Macs with one name, the later gets a number."""
        members = {self.own_id: self.own} | self.peers
        names: dict[str, str] = {}
        for key in sorted(members, key=lambda key: (members[key].joined_ms, key)):
            name = members[key].name
            numbered = (f"{name[: MAX_NAME_CHARACTERS - 3]} {n}" for n in count(2))
            taken = set(names.values())
            names[key] = name if name not in taken else next(n for n in numbered if n not in taken)
        return names

    def next_change_ms(self, now_ms: int) -> int:
        """A timestamp later than every change so far, even if the clocks disagree."""
        return max(now_ms, *(entry.changed_ms + 1 for entry in self._entries.values()))

    def merge(self, entries: Iterable[RosterEntry]) -> None:
        merged = dict(self._entries)
        for entry in entries:
            key = node_id(entry.certificate)
            if key not in merged or _order(entry) > _order(merged[key]):
                merged[key] = entry
        reported = merged[self.own_id]
        own = self.own.model_copy(update=reported.model_dump(include={"joined_ms", "changed_ms"}))
        self._save(({} if reported.removed else merged) | {self.own_id: own})

    def note(self, key: str, name: str, addresses: tuple[str, ...]) -> None:
        """Update a node's name and addresses. This does not count as a change of membership."""
        if key in self._entries:
            entry = self._entries[key].model_copy(update={"name": name, "addresses": addresses})
            self._save(self._entries | {key: entry})

    def _save(self, entries: dict[str, RosterEntry]) -> None:
        if entries != self._entries:
            self.file.set(_Stored(entries=tuple(entries.values())))
            self._entries = entries
            self._on_change()


def _order(entry: RosterEntry) -> tuple[int, bool]:
    return entry.changed_ms, entry.removed
