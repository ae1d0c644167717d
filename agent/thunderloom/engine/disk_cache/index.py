"""Names a prompt's entries on disk, and finds which the leader has. It handles no tensors.

A prompt is saved in segments. A segment's key is a hash of all that decides its keys and values:
the model's revision, the precision, the request's scope, and every token and picture up to its end.
Sliding windows and recurrent state are saved apart, at the ends of a few segments.
"""

import hashlib
import json
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import takewhile

from thunderloom import __version__
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Request
from thunderloom.protocol.prefix_folder import PrefixFolder, group_of
from thunderloom.protocol.worker import Assignment

SEGMENT_TOKENS = 256
STATE = "-state"  # ends the name of a state's entry

_MIN_SEGMENTS = 2  # a shorter prompt is read again sooner than it wears a disk
_STATE_GAP_SEGMENTS = 4  # a state can be as large as thousands of tokens' keys and values


@dataclass
class DiskPrefix:
    """A request's entries. All counts are of segments."""

    group: str
    keys: list[str]
    saved: int  # how many are on this disk, or on their way to it
    states: set[int]  # after how many there is a state too
    is_marked_used: bool = False

    def state_is_due(self, count: int, planned: set[int]) -> bool:
        earlier = max((state for state in self.states | planned if state <= count), default=0)
        gap = _STATE_GAP_SEGMENTS if earlier else _MIN_SEGMENTS
        return earlier + gap <= count <= len(self.keys)


class DiskIndex:
    def __init__(self, folder: PrefixFolder, assignment: Assignment, dtype: str) -> None:
        spec, workload = assignment.spec, assignment.workload
        self._folder, self._source = folder, spec.source
        self._variant = [
            *(__version__, version("mlx"), version("mlx-lm")),
            [(source.ref, source.revision) for source in spec.own_sources],
            *(spec.fingerprint, dtype, workload.tuning.kv_bits),
            workload.context_tokens > (spec.short_context or workload.context_tokens),
        ]

    def group_of(self, request: Request) -> str:
        return group_of(self._source, request.asked_at, request.chat_id)

    def find(self, group: str, scope: str, prefix_key: Sequence[int]) -> DiskPrefix | None:
        """None if the prompt is short, or the cache is off."""
        count = len(prefix_key) // SEGMENT_TOKENS
        if count < _MIN_SEGMENTS or not self._is_on():
            return None
        chain, keys = hashlib.sha256(json.dumps([self._variant, scope]).encode()), []
        for start in range(0, count * SEGMENT_TOKENS, SEGMENT_TOKENS):
            chain.update(array("q", prefix_key[start : start + SEGMENT_TOKENS]))
            keys.append(chain.hexdigest()[:32])
        folder = self._folder.path / group
        here = list(takewhile(lambda key: (folder / key).is_dir(), keys))
        states = {count for count, key in enumerate(here, 1) if (folder / f"{key}{STATE}").is_dir()}
        return DiskPrefix(group, keys, len(here), states)

    def _is_on(self) -> bool:
        try:
            return self._folder.limit_bytes() > 0
        except ThunderloomError:  # the settings cannot be read, and may have turned it off
            return False
