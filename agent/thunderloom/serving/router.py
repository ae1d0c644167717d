"""The router: one queue of attempts in front of a deployment's replicas.

It keeps nothing of a reply. When an attempt cannot go on, its session is told to submit another.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import TypeVar

from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.request import Interrupted, Prefill, Token
from thunderloom.protocol.peer import Attempt, AttemptEvent, Dispatched, Retry
from thunderloom.protocol.worker import (
    Abort,
    Compare,
    Compared,
    Ended,
    Rejected,
    RequestOutput,
    Submit,
    WorkerCommand,
)
from thunderloom.serving.load_balancing import ReplicaLoad, choose_replica, prefix_text

MAX_REQUESTS = 256
MAX_CRASHES = 3  # in a row, with no new token between them
MAX_UNREAD_EVENTS = 512  # then the attempt ends, and its reply resumes once it has been read

_DRAIN_POLL_S = 0.05
_Answer = TypeVar("_Answer", Prefill, Compared)


@dataclass(eq=False)
class ReplicaHandle:
    """A ready replica, as the router sees it."""

    send: Callable[[WorkerCommand], None]
    max_batch_size: int
    has_stage_links: bool = False
    weights: str = ""  # their revisions
    recent_prompts: deque[str] = field(default_factory=deque)
    last_used: int = 0


@dataclass(eq=False)
class _Entry:
    key: str
    command: Submit | Compare
    attempt: Attempt | None = None  # None for a query, which needs no batch slot
    inbox: asyncio.Queue[AttemptEvent | Compared | Rejected] = field(default_factory=asyncio.Queue)
    replica: ReplicaHandle | None = None
    sequences_left: int = 1
    is_suspect: bool = False  # one more crash would fail its request


class Router:
    def __init__(self) -> None:
        self.finished = 0
        self._replicas: list[ReplicaHandle] = []
        self._entries: dict[str, _Entry] = {}  # unfinished, oldest first
        self._numbers = count(1)
        self._closed_by: Problem | None = None
        self._is_draining = False

    def attach(self, replica: ReplicaHandle) -> None:
        self._replicas.append(replica)
        self._dispatch()

    def detach(self, replica: ReplicaHandle, fault: Problem | None = None) -> None:
        self._replicas.remove(replica)
        for entry in [entry for entry in self._entries.values() if entry.replica is replica]:
            self._end(entry, Retry(fault=fault))
        self._dispatch()

    def explain_wait(self, problem: Problem) -> None:
        for entry in self._entries.values():
            if entry.replica is None:
                entry.inbox.put_nowait(Interrupted(problem=problem))

    @asynccontextmanager
    async def drained(self, timeout_s: float) -> AsyncIterator[None]:
        """Hold new attempts, and enter once the running ones have finished or the time is up."""
        self._is_draining = True
        try:
            for _ in range(round(timeout_s / _DRAIN_POLL_S)):
                if not any(entry.replica for entry in self._entries.values()):
                    break
                await asyncio.sleep(_DRAIN_POLL_S)
            yield
        finally:
            self._is_draining = False
            self._dispatch()

    def close(self, problem: Problem) -> None:
        self._closed_by = problem
        for entry in list(self._entries.values()):
            self._end(entry, Rejected(problem=problem))

    def deliver(self, replica: ReplicaHandle, output: RequestOutput) -> None:
        entry, part = self._entries.get(output.request_id), output.part
        if entry is None or entry.replica is not replica:
            return
        entry.sequences_left -= isinstance(part, Ended) or entry.attempt is None
        if entry.sequences_left == 0 or isinstance(part, Rejected):
            self.finished += 1
            self._end(entry, part)
            self._dispatch()
            return
        entry.inbox.put_nowait(part)
        if entry.inbox.qsize() > MAX_UNREAD_EVENTS and _can_resume(entry):
            self._abort(entry)
        elif entry.is_suspect and isinstance(part, Token):
            entry.is_suspect = False
            self._dispatch()

    async def generate(
        self, attempt: Attempt, waits_for: Problem | None = None
    ) -> AsyncGenerator[AttemptEvent, None]:
        """A retry is never refused for a full queue, and goes before the requests that are new."""
        if not attempt.is_retry:
            self._require_room(is_query=False)
        command = Submit(
            request=attempt.request, resume=attempt.resume, attempt=next(self._numbers)
        )
        entry = _Entry(command.key, command, attempt, is_suspect=attempt.crashes == MAX_CRASHES - 1)
        done = len(attempt.resume.sequences) - 1
        entry.sequences_left = attempt.request.sampling.num_sequences - done
        if waits_for:
            entry.inbox.put_nowait(Interrupted(problem=waits_for))
        self._add(entry)
        try:
            while entry.key in self._entries or not entry.inbox.empty():
                event = await entry.inbox.get()
                if isinstance(event, Rejected):
                    raise ThunderloomError(event.problem)
                assert not isinstance(event, Compared)
                yield event
        finally:
            self._abort(entry)

    async def query(self, query: Submit | Compare, answer: type[_Answer]) -> _Answer:
        """Send a replica a query that has a single answer, such as a token count."""
        self._require_room(is_query=True)
        number = next(self._numbers)
        query = query.model_copy(update={"attempt": number, "request_id": f"compare#{number}"})
        self._add(
            entry := _Entry(query.key if isinstance(query, Submit) else query.request_id, query)
        )
        try:
            while isinstance(event := await entry.inbox.get(), Interrupted):
                pass
        finally:
            self._abort(entry)
        if isinstance(event, answer):
            return event
        again = Problem(code="moved", cause="The workers were replaced.", fix="Try again.")
        raise ThunderloomError(event.problem if isinstance(event, Rejected) else again)

    def _require_room(self, is_query: bool) -> None:
        alike = sum((entry.attempt is None) == is_query for entry in self._entries.values())
        if alike >= MAX_REQUESTS:
            cause = f"{MAX_REQUESTS} requests are already waiting for this model."
            raise ThunderloomError.of("busy", cause, "Try again when some have finished.")

    def _add(self, entry: _Entry) -> None:
        if self._closed_by:
            raise ThunderloomError(self._closed_by)
        self._entries[entry.key] = entry
        self._dispatch()

    def _end(self, entry: _Entry, last: AttemptEvent | Compared | Rejected) -> None:
        del self._entries[entry.key]
        entry.inbox.put_nowait(last)

    def _abort(self, entry: _Entry) -> None:
        if entry.key in self._entries:
            self._end(entry, Retry())
            if entry.replica:
                entry.replica.send(Abort(request_id=entry.key))
                self._dispatch()

    def _dispatch(self) -> None:
        if self._is_draining or not self._replicas:
            return
        entries, has_room = list(self._entries.values()), True
        waiting = (entry for entry in entries if entry.replica is None)
        for entry in sorted(waiting, key=lambda e: not (e.attempt and e.attempt.is_retry)):
            # A replica runs one suspect at a time, so that its next crash identifies the culprit.
            taken = {e.replica for e in entries if e.is_suspect} if entry.is_suspect else set()
            replicas = [replica for replica in self._replicas if replica not in taken]
            if replicas and entry.attempt is None:
                entry.replica = max(replicas, key=lambda replica: replica.has_stage_links)
                entry.replica.send(entry.command)
            elif replicas and entry.attempt and has_room:
                has_room = self._route(entry, entry.attempt, replicas)

    def _route(self, entry: _Entry, attempt: Attempt, replicas: list[ReplicaHandle]) -> bool:
        """Submit the attempt to the best replica. False if all of them are full."""
        running = [other.replica for other in self._entries.values() if other.attempt]
        candidates = [
            ReplicaLoad(running.count(replica), replica.recent_prompts, replica.last_used)
            for replica in replicas
        ]
        if all(each.running >= replicas[0].max_batch_size for each in candidates):
            return False
        text = prefix_text(attempt.request)
        replica = replicas[choose_replica(candidates, replicas[0].max_batch_size, text) or 0]
        if attempt.weights not in (None, replica.weights):
            cause = "The model changed to a new revision before this reply was finished."
            problem = Problem(code="stopped", cause=cause, fix="Send the request again.")
            self._end(entry, Rejected(problem=problem))
            return True
        entry.replica, replica.last_used = replica, next(self._numbers)
        replica.recent_prompts = deque([*replica.recent_prompts, text], replica.max_batch_size)
        entry.inbox.put_nowait(Dispatched(weights=replica.weights))
        replica.send(entry.command)
        return True


def _can_resume(entry: _Entry) -> bool:
    """A beam search gives all of its tokens at once."""
    return entry.attempt is not None and entry.attempt.request.sampling.num_beams == 1
