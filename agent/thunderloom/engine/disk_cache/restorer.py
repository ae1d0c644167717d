"""Restores a request's cache from disk. Every rank runs this together, with no step in flight.

The ranks tell each other what they need and what their disks hold, and each then works out the
same plan. After a change of cuts a layer's parts are on the Mac that ran it before, and come from
there. A cache is replaced only once every rank has all of its parts, checked.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from thunderloom.engine.disk_cache.files import Part, parts_in
from thunderloom.engine.disk_cache.index import SEGMENT_TOKENS, STATE
from thunderloom.engine.disk_cache.parts import StageParts
from thunderloom.engine.disk_cache.writer import EntryWriter
from thunderloom.engine.kv.store import KVStore
from thunderloom.engine.loop.frame import Restore
from thunderloom.engine.loop.payloads import RingPayloads

_ATTEMPTS = 3  # each failed one has deleted a damaged file, so the next may reach less far
_FLUSH_S = 2.0

_Names = Sequence[str]


class Restorer:
    def __init__(self, ring: RingPayloads, writer: EntryWriter) -> None:
        self._ring, self._writer = ring, writer

    def restore(self, order: Restore, stages: Sequence[tuple[StageParts, KVStore]]) -> int:
        """Return how many segments the cache now holds, or 0 if it is as it was."""
        self._writer.flush(_FLUSH_S)
        wanted = [
            sorted({name for parts, _ in stages for name in parts.of_segment}),
            sorted({name for parts, _ in stages for name in parts.of_state}),
        ]
        all_wanted = self._share(wanted)
        for _ in range(_ATTEMPTS):
            held = self._held(order)
            all_held = self._share({entry: list(parts) for entry, parts in held.items()})
            count = _longest(order, all_wanted, all_held)
            if not count:
                break
            entries = [(key, 0) for key in order.keys[order.first : count]]
            entries.append((order.keys[count - 1] + STATE, 1))
            decoded: dict[str, list[Any]] = defaultdict(list)
            is_whole = True
            for entry, kind in entries:
                names = [own[kind] for own in all_wanted]
                holders = [own.get(entry, ()) for own in all_held]
                for name, data in self._fetch(names, holders, held.get(entry, {})).items():
                    is_whole &= bool(data)
                    decoded[name].append(_decode(stages, name, data) if is_whole else None)
            if all(self._share(is_whole)):
                for parts, store in stages:
                    own = {
                        name: list(decoded[name]) for name in (*parts.of_segment, *parts.of_state)
                    }
                    for name in own if len(stages) == 1 else ():
                        decoded[name].clear()  # so that each layer's pieces go once they are joined
                    leaves = parts.leaves(store.cache(order.cache), order.first, count, own)
                    store.replace(order.cache, leaves, count * SEGMENT_TOKENS)
                self._writer.mark_used([f"{order.group}/{entries[-1][0]}"])
                return count
        return 0

    def _held(self, order: Restore) -> dict[str, dict[str, Part]]:
        folder = self._writer.folder.path / order.group
        entries = [*order.keys[order.first :], *(order.keys[end - 1] + STATE for end in order.ends)]
        return {entry: parts for entry in entries if (parts := parts_in(folder / entry))}

    def _share(self, value: object) -> list[Any]:
        return list(map(json.loads, self._ring.all_gather(json.dumps(value).encode())))

    def _fetch(
        self, wanted: Sequence[_Names], holders: Sequence[_Names], own: Mapping[str, Part]
    ) -> dict[str, bytes]:
        """This rank's parts of one entry, each from the nearest holder. A damaged one is empty."""
        ring, fetched = self._ring, {}
        for target, names in enumerate(wanted):
            nearest = [(target - hops) % ring.size for hops in range(ring.size)]
            for name in names:
                source = next(rank for rank in nearest if name in holders[rank])
                data = (own[name].read() or b"") if source == ring.rank else b""
                if (arrived := ring.carry(data, source, target)) is not None:
                    fetched[name] = arrived
        return fetched


def _decode(stages: Sequence[tuple[StageParts, KVStore]], name: str, data: bytes) -> Any:
    parts = next(p for p, _ in stages if name in p.of_segment or name in p.of_state)
    return parts.decode(data)


def _longest(
    order: Restore, wanted: Sequence[Sequence[_Names]], held: Sequence[Mapping[str, _Names]]
) -> int:
    """The most segments for which the ranks together hold every part. 0 if none are of use."""
    needed = [{name for own in wanted for name in own[kind]} for kind in (0, 1)]

    def is_held(entry: str, kind: int) -> bool:
        return needed[kind] <= {name for own in held for name in own.get(entry, ())}

    keys = order.keys
    reach = next((n for n in range(order.first, len(keys)) if not is_held(keys[n], 0)), len(keys))
    ends = (end for end in order.ends if end <= reach and is_held(keys[end - 1] + STATE, 1))
    return max(ends, default=0)
