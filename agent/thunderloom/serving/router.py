"""The router: one queue of requests in front of a deployment's replicas.

A request survives the loss of its replica. It returns to its old place in the queue, and the next
replica resumes it from the tokens generated so far.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import count
from typing import TypeVar

from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.request import Interrupted, Prefill, Request, Token
from thunderloom.protocol.worker import (
    Abort,
    Compare,
    Compared,
    Ended,
    Rejected,
    ReplyPart,
    RequestOutput,
    ResumeState,
    Submit,
    WorkerCommand,
)
from thunderloom.serving.load_balancing import ReplicaLoad, choose_replica, prefix_text
from thunderloom.serving.results import OutputTokens

MAX_REQUESTS = 256
MAX_CRASHES = 3  # in a row, with no new token between them
_DRAIN_POLL_S = 0.05

_Answer = TypeVar("_Answer", Prefill, Compared)


@dataclass(eq=False)
class ReplicaHandle:
    """A ready replica, as the router sees it."""

    send: Callable[[WorkerCommand], None]
    max_batch_size: int
    has_stage_links: bool = False
    recent_prompts: deque[str] = field(default_factory=deque)
    last_used: int = 0


@dataclass(eq=False)
class _QueuedRequest:
    request: Request
    output: OutputTokens
    query: Submit | Compare | None = None  # needs no batch slot, so skips the queue
    # The reply's length bounds this queue.
    inbox: asyncio.Queue[ReplyPart | Interrupted] = field(default_factory=asyncio.Queue)
    replica: ReplicaHandle | None = None
    crashes: int = 0
    is_cancelled: bool = False
    is_finished: bool = False

    @property
    def is_suspect(self) -> bool:
        """Whether one more crash would fail this request."""
        return self.crashes == MAX_CRASHES - 1

    def add_output(self, part: ReplyPart) -> None:
        self.inbox.put_nowait(part)
        self.output.add(part, time.monotonic())
        if isinstance(part, Token):
            self.crashes = 0
        elif isinstance(part, Ended):
            is_last = self.output.sequence == self.request.sampling.num_sequences
            self.is_finished = is_last or part.reason == "cancelled"
        else:
            self.is_finished = isinstance(part, Rejected) or self.query is not None
        if self.is_finished:
            self.replica = None


class Router:
    """Queues requests, dispatches them to replicas, and streams their output back."""

    def __init__(self) -> None:
        self.finished = 0
        self._replicas: list[ReplicaHandle] = []
        self._requests: dict[str, _QueuedRequest] = {}  # oldest first
        self._dispatch_numbers = count(1)
        self._closed_by: Problem | None = None
        self._is_draining = False

    def attach(self, replica: ReplicaHandle) -> None:
        self._replicas.append(replica)
        self._dispatch()

    def detach(self, replica: ReplicaHandle, fault: Problem | None = None) -> None:
        """Requeue a replica's requests.

        One that was running in `MAX_CRASHES` crashes in a row fails, so that the others can finish.
        """
        self._replicas.remove(replica)
        for queued in (queued for queued in self._unfinished() if queued.replica is replica):
            queued.replica = None
            queued.crashes += fault is not None and fault.code != "unreachable"
            if queued.is_cancelled:
                queued.add_output(Ended(reason="cancelled"))
            elif fault and queued.crashes == MAX_CRASHES:
                queued.add_output(Rejected(problem=_repeated_crashes(fault)))
            elif fault:
                queued.inbox.put_nowait(Interrupted(problem=fault))
        self._dispatch()

    def explain_wait(self, problem: Problem) -> None:
        """Tell each queued request why it is waiting."""
        for queued in (queued for queued in self._unfinished() if queued.replica is None):
            queued.inbox.put_nowait(Interrupted(problem=problem))

    async def drain(self, timeout_s: float, problem: Problem) -> None:
        """Hold new requests while the running ones finish, and then fail any partial reply."""
        self._is_draining = True
        try:
            for _ in range(round(timeout_s / _DRAIN_POLL_S)):
                if not any(queued.replica for queued in self._unfinished()):
                    break
                await asyncio.sleep(_DRAIN_POLL_S)
            for queued in self._unfinished():
                if any(queued.output.resume_state(time.monotonic()).sequences):
                    queued.add_output(Rejected(problem=problem))
        finally:
            self._is_draining = False
            self._dispatch()

    def close(self, problem: Problem) -> None:
        self._closed_by = problem
        for queued in self._unfinished():
            queued.add_output(Rejected(problem=problem))

    def deliver(self, replica: ReplicaHandle, replied: RequestOutput) -> None:
        queued = self._requests.get(replied.request_id)
        if queued and queued.replica is replica:
            was_suspect = queued.is_suspect
            queued.add_output(replied.part)
            self.finished += queued.is_finished
            if queued.is_finished or was_suspect:
                self._dispatch()

    def cancel(self, request_id: str) -> None:
        queued = self._requests.get(request_id)
        if queued and queued.replica:
            queued.is_cancelled = True
            queued.replica.send(Abort(request_id=request_id))
        elif queued and not queued.is_finished:
            queued.add_output(Ended(reason="cancelled"))

    def generate(
        self, request: Request, resume: ResumeState
    ) -> AsyncGenerator[ReplyPart | Interrupted, None]:
        return self._stream(_QueuedRequest(request, OutputTokens(resume, time.monotonic())))

    async def query(self, query: Submit | Compare, answer: type[_Answer]) -> _Answer:
        """Send a replica a query that has a single answer, such as a token count."""
        if isinstance(query, Submit):
            request = query.request
        else:
            request = Request(id=query.request_id, prompt="")
        queued = _QueuedRequest(request, OutputTokens(ResumeState(), time.monotonic()), query)
        async with aclosing(self._stream(queued)) as parts:
            async for part in parts:
                if isinstance(part, answer):
                    return part
        raise ThunderloomError.of("stopped", "The request was cancelled.", "Send it again.")

    async def _stream(
        self, queued: _QueuedRequest
    ) -> AsyncGenerator[ReplyPart | Interrupted, None]:
        self._enqueue(queued)
        try:
            while not (queued.is_finished and queued.inbox.empty()):
                part = await queued.inbox.get()
                if isinstance(part, Rejected):
                    raise ThunderloomError(part.problem)
                yield part
        finally:
            del self._requests[queued.request.id]
            if queued.replica:
                queued.replica.send(Abort(request_id=queued.request.id))
                self._dispatch()

    def _unfinished(self) -> list[_QueuedRequest]:
        return [queued for queued in self._requests.values() if not queued.is_finished]

    def _enqueue(self, queued: _QueuedRequest) -> None:
        if self._closed_by:
            raise ThunderloomError(self._closed_by)
        if queued.request.id in self._requests:
            cause = f"A request with the id {queued.request.id} is already running."
            raise ThunderloomError.of("input", cause, "Give each request its own id.")
        if len(self._requests) >= MAX_REQUESTS:
            cause = f"{MAX_REQUESTS} requests are already waiting for this model."
            raise ThunderloomError.of("busy", cause, "Try again when some have finished.")
        self._requests[queued.request.id] = queued
        self._dispatch()

    def _dispatch(self) -> None:
        requests = self._unfinished() if self._replicas and not self._is_draining else []
        has_room = True
        for queued in (queued for queued in requests if queued.replica is None):
            # A replica runs one suspect at a time, so that its next crash identifies the culprit.
            taken = {other.replica for other in requests if other.is_suspect and queued.is_suspect}
            replicas = [replica for replica in self._replicas if replica not in taken]
            if replicas and queued.query:
                queued.replica = max(replicas, key=lambda replica: replica.has_stage_links)
                queued.replica.send(queued.query)
            elif replicas and has_room:
                has_room = self._route(queued, replicas, requests)

    def _route(
        self, queued: _QueuedRequest, replicas: list[ReplicaHandle], requests: list[_QueuedRequest]
    ) -> bool:
        """Submit the request to the best replica. False if all of them are full."""
        text = prefix_text(queued.request)
        running = [other.replica for other in requests if not other.query]
        candidates = [
            ReplicaLoad(running.count(replica), replica.recent_prompts, replica.last_used)
            for replica in replicas
        ]
        index = choose_replica(candidates, replicas[0].max_batch_size, text)
        if index is None:
            return False
        queued.replica = replica = replicas[index]
        replica.recent_prompts = deque([*replica.recent_prompts, text], replica.max_batch_size)
        replica.last_used = next(self._dispatch_numbers)
        replica.send(
            Submit(request=queued.request, resume=queued.output.resume_state(time.monotonic()))
        )
        return True


def _repeated_crashes(fault: Problem) -> Problem:
    cause = f"The workers failed {MAX_CRASHES} times in a row on this request. {fault.cause}"
    fix = "Shorten or change it. If it is an ordinary one, report it with the diagnostics."
    return fault.model_copy(update={"cause": cause, "fix": fix})
