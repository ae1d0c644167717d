"""Replies that are slow, or that never finish."""

import asyncio
import json

import pytest

from tests.api.clients import API_ERRORS, CHAT, MESSAGES, PATHS, RESPONSES, body_for
from tests.api.scripted import STARTED, reply_of, token
from thunderloom.api.delivery import KeepAliveTiming
from thunderloom.domain.problem import ThunderloomError

LOST = ThunderloomError.of("worker", "node2 was lost.", "Run the model again.")
ENDINGS = {
    "node2 was lost": [STARTED, token("Hi"), LOST],
    "cancelled": reply_of(token("Hi"), reason="cancelled"),
    "cut off": [STARTED, token("Hi")],
}
SUCCESSES = (b"[DONE]", b"response.completed", b"message_stop", b'"finish_reason":"')

fast_keep_alives = pytest.mark.parametrize(
    "timing", [KeepAliveTiming(keep_alive_s=0.02, json_status_delay_s=0.02)]
)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("cause", ENDINGS)
async def test_a_reply_that_fails_never_looks_finished(scripted, agent, path, cause):
    agent.script = ENDINGS[cause]
    for stream in (False, True):
        with pytest.raises(API_ERRORS, match=cause):
            await scripted.ask(path, stream=stream)
    async with scripted.http.post(path, json=body_for(path, stream=True)) as response:
        sent = await response.read()
    assert b"Hi" in sent
    assert not any(success in sent for success in SUCCESSES)


@fast_keep_alives
@pytest.mark.parametrize("events_before", [0, 1], ids=["queued", "prefilling"])
@pytest.mark.parametrize(
    ("path", "keep_alive"),
    [(CHAT, b": keep-alive"), (RESPONSES, b"response.in_progress"), (MESSAGES, b"event: ping")],
)
async def test_a_waiting_stream_is_kept_alive(scripted, agent, path, keep_alive, events_before):
    agent.script.insert(events_before, gate := asyncio.Event())
    async with scripted.http.post(path, json=body_for(path, stream=True)) as response:
        for _ in range(5):
            await response.content.readuntil(keep_alive)
        gate.set()
        rest = await response.read()
    assert any(success in rest for success in SUCCESSES)


@fast_keep_alives
async def test_the_vendors_clients_read_past_keep_alives(scripted, agent):
    agent.script.insert(0, gate := asyncio.Event())
    async with (
        scripted.anthropic.messages.stream(**body_for(MESSAGES)) as message,
        scripted.openai.responses.stream(**body_for(RESPONSES)) as response,
        scripted.openai.chat.completions.stream(**body_for(CHAT)) as chat,
    ):
        gate.set()
        assert await message.get_final_text() == "Hi"
        assert (await response.get_final_response()).output_text == "Hi"
        assert (await chat.get_final_completion()).choices[0].message.content == "Hi"


@fast_keep_alives
async def test_a_slow_body_is_kept_alive_by_white_space(scripted, agent):
    agent.script.insert(0, gate := asyncio.Event())
    async with scripted.http.post(CHAT, json=body_for(CHAT)) as response:
        padding = await response.content.readexactly(3)
        gate.set()
        body = json.loads(padding + await response.content.read())
    assert body["choices"][0]["message"]["content"] == "Hi"


@fast_keep_alives
async def test_a_body_that_fails_after_its_status_is_left_incomplete(scripted, agent):
    agent.script = [gate := asyncio.Event(), LOST]
    async with scripted.http.post(CHAT, json=body_for(CHAT)) as response:
        gate.set()
        with pytest.raises(Exception, match="payload is not completed"):
            await response.read()


@fast_keep_alives
@pytest.mark.parametrize("stream", [False, True])
async def test_an_overflow_keeps_its_status_behind_a_long_queue(scripted, agent, stream):
    agent.script, agent.prompt_tokens = [asyncio.Event()], 150
    status, error = await scripted.refusal(MESSAGES, json=body_for(MESSAGES, stream=stream))
    assert (status, error["message"]) == (400, "prompt is too long: 150 tokens > 100 maximum")
    assert agent.closed.is_set()


@pytest.mark.parametrize("timing", [KeepAliveTiming(unread_timeout_s=0.2)])
async def test_a_client_that_stops_reading_is_dropped_with_little_of_its_reply_buffered(
    scripted, agent
):
    made = []
    agent.script = (made.append(n) or token("word " * 2000) for n in range(100_000))
    async with scripted.http.post(CHAT, json=body_for(CHAT, stream=True)):
        await asyncio.wait_for(agent.closed.wait(), 60)
    assert len(made) < 2000
