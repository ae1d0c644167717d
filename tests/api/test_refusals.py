"""Bad requests to a real deployment, which must keep serving after each."""

import asyncio
import io
import json
import re

import pytest

from tests.api.clients import CHAT, COMPLETIONS, MESSAGES, PATHS, RESPONSES, body_for
from thunderloom.api.body import MAX_TEXT_BYTES
from thunderloom.serving.router import MAX_REQUESTS

BAD_SCHEMA = {"type": "json_schema", "schema": {"type": "nonsense"}}
FUNCTION = {"type": "function", "function": {"name": "f"}}
LARK = {"type": "custom", "name": "sql", "format": {"type": "grammar", "syntax": "lark"}}


def saying(content):
    return [{"role": "user", "content": content}]


@pytest.fixture(autouse=True)
async def still_answers(real):
    yield
    assert (await real.ask(CHAT, temperature=0)).usage.completion_tokens == 4


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        (CHAT, {"seed": 0.5}, "seed"),
        (CHAT, {"modalities": ["text", "audio"]}, "modalities.1"),
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"guided_regex": "a"}, "guided_regex"),
        (CHAT, {"chat_template_kwargs": {"tools": []}}, "chat_template_kwargs"),
        (CHAT, {"messages": saying([{"type": "txt"}])}, "messages.0.content.0.type"),
        (COMPLETIONS, {"best_of": 3}, "best_of"),
        (RESPONSES, {"tools": [{"type": "code_interpreter"}]}, "tools.0.type"),
        (RESPONSES, {"tools": [LARK]}, "tools.0.format"),
        (RESPONSES, {"input": [{"type": "compaction"}]}, "input.0.type"),
        (MESSAGES, {"mcp_servers": [{}]}, "mcp_servers"),
        (CHAT, {"stop": 5}, "stop"),
        (CHAT, {"n": 17}, "n"),
        (CHAT, {"n": 3, "num_beams": 2}, "n"),
        (CHAT, {"max_tokens": 0}, "max_tokens"),
        (CHAT, {"max_completion_tokens": 0}, "max_completion_tokens"),
        (CHAT, {"top_logprobs": 21}, "top_logprobs"),
        (CHAT, {"logit_bias": {"9999999": 1}}, "logit_bias"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [{"role": "king"}]}, "messages.0.role"),
        (CHAT, {"messages": saying(5)}, "messages.0.content"),
        (CHAT, {"messages": saying([{"type": "image_url"}])}, "messages.0.content.0.type"),
        (CHAT, {"tools": [FUNCTION]}, "tools"),  # this model has no format for them
        (CHAT, {"tools": [{"type": "function"}]}, "tools.0"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (
            CHAT,
            {"response_format": {"type": "json_schema", "json_schema": BAD_SCHEMA}},
            "response_format",
        ),
        (COMPLETIONS, {"prompt": ["one", "two"]}, "prompt"),
        (COMPLETIONS, {"prompt": [-1]}, "prompt"),
        (COMPLETIONS, {"prompt": [9999999]}, "prompt"),
        (COMPLETIONS, {"echo": True}, "echo"),
        (RESPONSES, {"input": []}, "input"),
        (RESPONSES, {"input": saying([{"type": "input_image"}])}, "input.0.content.0.type"),
        (RESPONSES, {"max_output_tokens": -1}, "max_output_tokens"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES, {"text": {"format": BAD_SCHEMA}}, "text.format"),
        (MESSAGES, {"stop_sequences": 5}, "stop_sequences"),
        (MESSAGES, {"temperature": "hot"}, "temperature"),
        (MESSAGES, {"output_config": {"format": BAD_SCHEMA}}, "output_config"),
        (MESSAGES, {"messages": saying([{"type": "image"}])}, "messages.0.content.0.type"),
        (MESSAGES, {"tool_choice": {"type": "tool", "name": "absent"}}, "tool_choice"),
    ],
)
async def test_a_bad_field_is_named_as_the_client_spelt_it(real, path, fields, named):
    for stream in (False, True):
        status, error = await real.refusal(path, json=body_for(path, stream=stream, **fields))
        assert (status, error["type"]) == (400, "invalid_request_error")
        assert error["message"].startswith(f"{named}: ")
        assert error.get("param") == (None if path == MESSAGES else named)


@pytest.mark.parametrize("path", [MESSAGES, f"{MESSAGES}/count_tokens"])
async def test_the_beta_output_format_is_refused_and_its_replacement_is_named(real, path):
    valid = {"type": "json_schema", "schema": {"type": "object"}}
    for stream in (False, True):
        body = body_for(MESSAGES, stream=stream, output_format=valid)
        status, error = await real.refusal(path, json=body)
        assert (status, error["type"]) == (400, "invalid_request_error")
        assert re.fullmatch(r"output_format: .* Use output_config\.format\.", error["message"])


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        pytest.param(b'{"prompt": "caf\xe9"}', 400, "not UTF-8", id="latin-1"),
        pytest.param(b'{"prompt": "\\ud800"}', 400, "half of a surrogate pair", id="surrogate"),
        pytest.param(b'{"top_p": NaN}', 400, "not valid JSON", id="nan"),
        pytest.param(b"[]", 400, "JSON object", id="list"),
        pytest.param(b'{"a":' * 65 + b"1" + b"}" * 65, 400, "64 levels", id="nested"),
        pytest.param(b"[" * 100_000, 400, "not valid JSON", id="bottomless"),
        pytest.param(b" " * (MAX_TEXT_BYTES + 1), 413, "8,388,608 bytes", id="large"),
    ],
)
async def test_a_bad_body_is_refused_by_every_route(real, body, status, words):
    for path in (*PATHS, f"{MESSAGES}/count_tokens"):
        given, error = await real.refusal(path, data=io.BytesIO(body))
        assert given == status
        assert words in error["message"]


@pytest.mark.parametrize("path", PATHS)
async def test_an_overflow_gives_both_lengths_in_the_vendors_words(real, path):
    wording = (
        r"prompt is too long: 6\d\d tokens > 512 maximum"
        if path == MESSAGES
        else r"maximum context length is 512 tokens.* resulted in 6\d\d tokens"
    )
    for stream in (False, True):
        status, error = await real.refusal(path, json=body_for(path, " cat" * 600, stream=stream))
        assert status == 400
        assert re.search(wording, error["message"])
        assert error.get("code") == (None if path == MESSAGES else "context_length_exceeded")


async def test_a_prompt_too_long_to_count_is_still_an_overflow(real):
    _, error = await real.refusal(MESSAGES, json=body_for(MESSAGES, "a" * 100_000))
    assert error["message"] == "prompt is too long: 100000 characters > 512 maximum"


async def test_codex_gets_an_overflow_inside_the_stream(real):
    body = body_for(RESPONSES, " cat" * 600, stream=True)
    async with real.http.post(RESPONSES, json=body, headers={"originator": "codex_exec"}) as reply:
        last = json.loads((await reply.text()).rpartition("data: ")[2])
    assert last["type"] == "response.failed"
    assert last["response"]["error"]["code"] == "context_length_exceeded"


async def test_limits_far_beyond_the_model_are_accepted(real):
    assert (await real.ask(CHAT, top_k=1_000_000)).usage.completion_tokens > 0
    message = await real.ask(MESSAGES, " cat" * 475, max_tokens=10**30, temperature=0)
    assert message.stop_reason == "max_tokens"


async def test_a_full_queue_is_a_429(real):
    body = body_for(CHAT, max_tokens=400, min_tokens=400, n=16)
    posts = []
    try:
        for _ in range(MAX_REQUESTS + 1):
            posts.append(asyncio.ensure_future(real.refusal(CHAT, json=body)))
        status, error = await next(asyncio.as_completed(posts, timeout=60))
        assert sum(post.done() for post in posts) == 1
    finally:
        for post in posts:
            post.cancel()
        await asyncio.wait(posts)
    assert (status, error["code"]) == (429, "rate_limit_exceeded"), error
