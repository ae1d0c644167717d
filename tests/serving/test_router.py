"""The router keeps requests when their replica is lost. The tests stand in for the leaders."""

import asyncio

import pytest

from tests.support.cluster import request_for
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.request import Interrupted, Token
from thunderloom.protocol.worker import Ended, RequestOutput, ResumeState, Submit
from thunderloom.serving.router import MAX_CRASHES, ReplicaHandle, Router

CRASH = Problem(code="worker", cause="The worker on mini crashed.", fix="", node="mini")
LOST = Problem(code="unreachable", cause="mini cannot be reached.", fix="", node="mini")


class Leader:
    def __init__(self, router):
        self.submitted = {}
        self._router, self._handle = router, ReplicaHandle(self._receive, max_batch_size=8)
        router.attach(self._handle)

    def emit(self, name, *parts):
        for part in parts:
            part = Token(id=part, latency_ms=1) if isinstance(part, int) else part
            self._router.deliver(self._handle, RequestOutput(request_id=name, part=part))

    def fail(self, problem):
        self._router.detach(self._handle, problem)

    def _receive(self, command):
        if isinstance(command, Submit):
            self.submitted[command.request.id] = command.resume.sequences


async def start(router, name, **sampling):
    async def read():
        request = request_for(name, **sampling).model_copy(update={"id": name})
        return [part async for part in router.generate(request, ResumeState())]

    task = asyncio.create_task(read())
    await asyncio.sleep(0)
    return task


async def test_the_next_replica_resumes_a_reply_and_the_old_ones_output_is_dropped():
    router = Router()
    reply, first = await start(router, "a", num_sequences=2), Leader(router)
    first.emit("a", 1, 2, Ended(reason="max_tokens"), 3)
    first.fail(CRASH)
    second = Leader(router)
    assert second.submitted == {"a": ((1, 2), (3,))}
    first.emit("a", 99)
    second.emit("a", 4, Ended(reason="max_tokens"))
    parts = await reply
    assert [part.id for part in parts if isinstance(part, Token)] == [1, 2, 3, 4]
    assert parts.count(Interrupted(problem=CRASH)) == 1


@pytest.mark.parametrize(
    "order", [("poison", "a", "b"), ("a", "poison", "b"), ("a", "b", "poison")]
)
async def test_a_request_that_keeps_crashing_workers_fails_alone(order):
    router = Router()
    replies = {name: await start(router, name) for name in order}
    for _ in range(MAX_CRASHES):
        leader = Leader(router)
        while "poison" not in leader.submitted:
            leader.emit(list(leader.submitted)[-1], 1)
        leader.fail(CRASH)
    with pytest.raises(ThunderloomError, match=r"3 times in a row on this request.*on mini"):
        await replies.pop("poison")
    leader = Leader(router)
    for name, reply in replies.items():
        leader.emit(name, Ended(reason="max_tokens"))
        assert (await reply)[-1] == Ended(reason="max_tokens")


@pytest.mark.parametrize(("fault", "tokens"), [(LOST, []), (CRASH, [1])])
async def test_a_lost_mac_or_a_crash_after_progress_does_not_count_against_a_request(fault, tokens):
    router = Router()
    reply = await start(router, "a")
    for _ in range(2 * MAX_CRASHES):
        leader = Leader(router)
        leader.emit("a", *tokens)
        leader.fail(fault)
    Leader(router).emit("a", Ended(reason="end_of_sequence"))
    assert (await reply)[-1].reason == "end_of_sequence"


@pytest.mark.parametrize("before_the_fault", [True, False])
async def test_a_cancelled_request_is_not_replayed(before_the_fault):
    router = Router()
    reply, leader = await start(router, "a"), Leader(router)
    steps = [lambda: leader.fail(CRASH), lambda: router.cancel("a")]
    for step in reversed(steps) if before_the_fault else steps:
        step()
    assert not Leader(router).submitted
    assert (await reply)[-1].reason == "cancelled"
