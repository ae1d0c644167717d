"""Sessions keep their requests when a replica is lost. The tests stand in for the leaders."""

import asyncio
from contextlib import aclosing

import pytest

from tests.api.scripted import PLAN
from tests.support.cluster import request_for
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.request import Finished, Interrupted, Token
from thunderloom.protocol.worker import Ended, RequestOutput, Submit
from thunderloom.serving.router import MAX_CRASHES, MAX_UNREAD_EVENTS, ReplicaHandle, Router
from thunderloom.serving.session import Session

CRASH = Problem(code="worker", cause="The worker on mini crashed.", fix="", node="mini")
LOST = Problem(code="unreachable", cause="mini cannot be reached.", fix="", node="mini")
END = Ended(reason="max_tokens")


async def settle():
    for _ in range(4):
        await asyncio.sleep(0)


class Leader:
    def __init__(self, router, weights="first"):
        self.submitted, self.keys = {}, {}
        self._router = router
        self._handle = ReplicaHandle(self._receive, max_batch_size=8, weights=weights)
        router.attach(self._handle)

    async def emit(self, name, *parts, key=None):
        for part in parts:
            part = Token(id=part, latency_ms=1) if isinstance(part, int) else part
            output = RequestOutput(request_id=key or self.keys[name], part=part)
            self._router.deliver(self._handle, output)
        await settle()

    async def fail(self, problem):
        self._router.detach(self._handle, problem)
        await settle()

    def _receive(self, command):
        if isinstance(command, Submit):
            self.submitted[command.request.id] = command.resume.sequences
            self.keys[command.request.id] = command.key


async def start(router, name, **sampling):
    async def read():
        session, events = (
            Session(request_for(name, **sampling).model_copy(update={"id": name}), 0),
            [],
        )
        while not session.is_finished:
            async with aclosing(router.generate(session.next_attempt("d", 0))) as parts:
                events += [session.receive(part, lambda: PLAN, 0) async for part in parts]
        return events

    task = asyncio.create_task(read())
    await settle()
    return task


def ids_in(events):
    return [event.id for event in events if isinstance(event, Token)]


async def test_the_next_replica_resumes_a_reply_and_the_old_ones_output_is_dropped():
    router = Router()
    reply, first = await start(router, "a", num_sequences=2), Leader(router)
    await first.emit("a", 1, 2, END, 3)
    await first.fail(CRASH)
    second = Leader(router)
    assert second.submitted == {"a": ((1, 2), (3,))}
    await first.emit("a", 99)
    await second.emit("a", 4, END)
    assert ids_in(await reply) == [1, 2, 3, 4]
    assert (await reply).count(Interrupted(problem=CRASH)) == 1


async def test_an_unread_reply_pauses_and_resumes_without_its_earlier_attempts_output():
    router = Router()
    reply, leader = await start(router, "a"), Leader(router)
    first_key = leader.keys["a"]
    await leader.emit("a", *range(2 * MAX_UNREAD_EVENTS))
    assert leader.submitted["a"] == (tuple(range(MAX_UNREAD_EVENTS)),)
    await leader.emit("a", 9999, key=first_key)
    await leader.emit("a", MAX_UNREAD_EVENTS, END)
    assert ids_in(await reply) == list(range(MAX_UNREAD_EVENTS + 1))


async def test_a_beam_search_that_starts_again_repeats_no_token():
    router = Router()
    reply, first = await start(router, "a", num_beams=2), Leader(router)
    await first.emit("a", 1, 2)
    await first.fail(LOST)
    await Leader(router).emit("a", 1, 2, 3, END)
    assert ids_in(await reply) == [1, 2, 3]


async def test_a_reply_is_never_continued_with_other_weights():
    router = Router()
    reply, first = await start(router, "a"), Leader(router)
    await first.emit("a", 1)
    await first.fail(None)
    assert not Leader(router, weights="second").submitted
    with pytest.raises(ThunderloomError, match="new revision"):
        await reply


@pytest.mark.parametrize(
    "order", [("poison", "a", "b"), ("a", "poison", "b"), ("a", "b", "poison")]
)
async def test_a_request_that_keeps_crashing_workers_fails_alone(order):
    router = Router()
    replies = {name: await start(router, name) for name in order}
    for _ in range(MAX_CRASHES):
        leader = Leader(router)
        while "poison" not in leader.submitted:
            await leader.emit(list(leader.submitted)[-1], 1)
        await leader.fail(CRASH)
    with pytest.raises(ThunderloomError, match=r"3 times in a row on this request.*on mini"):
        await replies.pop("poison")
    leader = Leader(router)
    while replies:
        name = next(name for name in leader.submitted if name in replies)
        await leader.emit(name, END)
        assert isinstance((await replies.pop(name))[-1], Finished)


@pytest.mark.parametrize(("fault", "tokens"), [(LOST, []), (CRASH, [1])])
async def test_a_lost_mac_or_a_crash_after_progress_does_not_count_against_a_request(fault, tokens):
    router = Router()
    reply = await start(router, "a")
    for _ in range(2 * MAX_CRASHES):
        leader = Leader(router)
        await leader.emit("a", *tokens)
        await leader.fail(fault)
    await Leader(router).emit("a", END)
    assert (await reply)[-1].result.finish_reason == "max_tokens"
