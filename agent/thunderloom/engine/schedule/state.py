"""The scheduler's data: request states, micro-batches, and its output for one step."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from thunderloom.engine.disk_cache.index import DiskPrefix
from thunderloom.engine.loop.step import Step
from thunderloom.engine.vision.spans import PictureSpan, prefix_key

Fraction: TypeAlias = float | NDArray[np.float64]  # on the fullest node, or on each


@dataclass(eq=False)
class RequestState:
    request_id: str
    arrival: int  # position in the order of arrival
    tokens: list[int]  # the prompt, and the output so far
    max_length: int  # the length at which it ends, if nothing ends it before
    is_incremental: bool  # grows token by token (unlike beam search), so can be batched or drafted
    pictures: Sequence[PictureSpan] = ()
    scope: str = ""  # within which prefixes are shared
    system_tokens: int = 0  # with which the next chat is likely to begin too
    starts_turn: bool = False  # it ends with the user's message, and not with a tool's result
    disk_group: str = ""  # where on disk its prefixes go
    disk: DiskPrefix | None = None
    restore_ends: Sequence[int] = ()  # if set, it waits to be restored to one of these segments
    num_scheduled: int = 0  # tokens sent to its cache, counting drafts and steps in flight
    draft_tokens: list[int] = field(default_factory=list)  # scheduled beyond `tokens`
    mark: int | None = None  # where a rejected draft rewinds to, if the cache cannot be trimmed
    version: int = 0  # increases whenever its steps in flight go stale
    chunk_ends: list[int] = field(default_factory=list)  # positions where a prefill chunk must end
    states: dict[int, int] = field(default_factory=dict)  # saved states' ids, by position
    # Positions whose states later prompts are likely to need, long after any other.
    anchors: set[int] = field(default_factory=set)
    state_ends: set[int] = field(default_factory=set)  # chunk ends whose states stay in memory
    disk_ends: set[int] = field(default_factory=set)  # and those whose states go to disk
    shared_tokens: int = 0  # in common with the prefix cache, when it last started
    # Cached states that it takes back if they are evicted while it runs: positions, by id.
    claims: dict[int, int] = field(default_factory=dict)
    num_cached_tokens: int = 0  # prefix-cache hit when it last started
    is_prompt_cached: bool = False  # its prompt has been offered to the prefix cache
    waits_for: "RequestState | None" = None  # is prefilling a prompt with the same prefix

    @property
    def prefix_key(self) -> list[int]:
        """What the prefix cache knows it by, token for token.

        The first item is hashed with the scope, so the keys of two scopes have no common prefix.
        """
        key = prefix_key(self.tokens, self.pictures)
        digest = hashlib.sha256(f"{key[0]}:{self.scope}".encode()).digest()
        return [~(int.from_bytes(digest[:8]) >> 1), *islice(key, 1, None)]

    @property
    def pictures_end(self) -> int:
        return self.pictures[-1].stop if self.pictures else 0

    @property
    def is_prefilling(self) -> bool:
        return bool(self.chunk_ends)

    @property
    def num_unscheduled(self) -> int:
        return len(self.tokens) - self.num_scheduled


@dataclass(eq=False)
class MicroBatch:
    """One KV cache on every stage, with a row for each request."""

    cache: int
    requests: list[RequestState]
    kv_fraction: Fraction = 0.0  # of the KV budget
    is_verifying: bool = False  # a recorded step is in flight, and nothing may change its rows

    @property
    def is_ready(self) -> bool:
        """Every row has its next token."""
        return all(
            request.num_unscheduled > 0 and not request.chunk_ends for request in self.requests
        )

    @property
    def longest(self) -> int:
        return max(max(len(request.tokens), request.num_scheduled) for request in self.requests)


class ScheduledRequest(NamedTuple):
    request: RequestState
    version: int
    length_after: int  # its length once the step is done

    @property
    def is_current(self) -> bool:
        return self.request.version == self.version


@dataclass(frozen=True)
class SchedulerOutput:
    """A step, and the request in each of its rows."""

    step: Step
    scheduled_requests: tuple[ScheduledRequest, ...] = ()
    logit_columns: range = range(0)  # the columns to sample from
    num_draft_tokens: int = 0  # in each row
    is_recorded: bool = False  # its rejected drafts are retracted, once it has returned


def common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
