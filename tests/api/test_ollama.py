"""Ollama's dialect, through its official client, in front of a scripted agent."""

import asyncio
import base64
import io
import json

import ollama
import pytest
from PIL import Image

from tests.api.clients import HELLO
from tests.api.scripted import STARTED, deployment, reply_of, token
from thunderloom.api.delivery import KeepAliveTiming
from thunderloom.domain.on_demand import Loaded, Loading, parse_duration_s
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import ToolCall
from thunderloom.protocol import on_demand

MODEL = "maker/Model"
CALLS = [ToolCall(name="weather", arguments={"city": city}) for city in ("Oslo", "Rome")]


def weather(city: str) -> str:
    """Tell the weather."""


def picture():
    Image.new("RGB", (32, 32), "red").save(data := io.BytesIO(), "PNG")
    return data.getvalue()


@pytest.fixture
def timing():
    return KeepAliveTiming(keep_alive_s=0.05, json_status_delay_s=0.05)


@pytest.fixture
async def llama(scripted):
    async with ollama.AsyncClient(str(scripted.anthropic.base_url)) as client:
        yield client


@pytest.mark.parametrize("stream", [False, True])
async def test_a_reply_has_its_thinking_text_calls_and_counts(llama, agent, stream):
    calls = (token(tool_calls=[call]) for call in CALLS)
    agent.script = reply_of(token(reasoning="Hm"), token("Wait"), *calls)
    reply = await llama.chat("model:latest", HELLO, tools=[weather], think="high", stream=stream)
    parts = [part async for part in reply] if stream else [reply]
    messages, last = [part.message for part in parts], parts[-1]
    assert "".join(each.thinking or "" for each in messages) == "Hm"
    assert "".join(each.content for each in messages) == "Wait"
    made = [call.function.arguments for each in messages for call in each.tool_calls or ()]
    assert made == [call.arguments for call in CALLS]
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    assert (last.model, last.done_reason) == ("model:latest", "stop")
    assert (last.prompt_eval_count, last.eval_count, last.eval_duration) == (10, 4, 4 * 10**9)
    assert (agent.request.thinking, agent.request.reasoning_effort) == (True, "high")
    assert agent.request.tools[0].parameters["required"] == ["city"]


async def test_results_are_matched_to_calls_by_name_and_order(llama, agent):
    calls = [{"function": {"name": name, "arguments": {}}} for name in "aab"]
    results = [{"role": "tool", "tool_name": name, "content": "x"} for name in ("b", "a", None)]
    history = [*HELLO, {"role": "assistant", "thinking": "Hm", "tool_calls": calls}, *results]
    await llama.chat(MODEL, history)
    _, asking, *answers = first = agent.request.messages
    assert [each.tool_call_id for each in answers] == [asking.tool_calls[i].id for i in (2, 0, 1)]
    await llama.chat(MODEL, [*history, {"role": "assistant", "content": "It is"}])
    assert agent.request.messages[:-1] == first
    assert agent.request.continue_final_message


async def test_options_and_format_reach_the_request(llama, agent):
    options = {"num_predict": -1, "seed": -1, "top_k": 7, "repeat_penalty": 1.2, "stop": ["\n"]}
    options |= {"num_ctx": 64, "num_gpu": 99, "mirostat": 0, "temperature": 0.5}
    await llama.generate(MODEL, "Hi", system="Be brief.", format="json", options=options)
    given = agent.request.sampling.model_dump(exclude_defaults=True)
    assert given == {"top_k": 7, "repetition_penalty": 1.2, "stop": ("\n",), "temperature": 0.5}
    assert [each.content for each in agent.request.messages] == ["Be brief.", "Hi"]
    assert agent.request.json_schema == {"type": "object"}
    await llama.generate(MODEL, "<s>Hi", raw=True, logprobs=True, top_logprobs=2)
    assert (agent.request.prompt, agent.request.sampling.logprobs) == ("<s>Hi", 2)


async def test_pictures_reach_only_a_model_that_sees(llama, agent):
    asking = [{"role": "user", "content": "What is it?", "images": [picture()]}]
    with pytest.raises(ollama.ResponseError, match=r"messages\.0\.images\.0: .* only text"):
        await llama.chat(MODEL, asking)
    agent.deployments = [deployment().model_copy(update={"sees_pictures": True})]
    await llama.chat(MODEL, asking)
    assert len(agent.request.pictures) == 1
    await llama.generate(MODEL, "What is it?", images=[picture(), picture()])
    assert len(agent.request.pictures) == 2
    with pytest.raises(ollama.ResponseError, match=r"images\.0"):
        await llama.generate(MODEL, "What?", images=[base64.b64encode(b"text").decode()])


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        ("/api/chat", {"options": {"temperature": -1}}, "options.temperature"),
        ("/api/chat", {"options": {"num_predict": "many"}}, "options.num_predict"),
        ("/api/chat", {"options": {"mirostat": 2}}, "options.mirostat"),
        (
            "/api/chat",
            {"options": {"repeat_last_n": 64, "repeat_penalty": 1.1}},
            "options.repeat_last_n",
        ),
        ("/api/chat", {"format": "xml"}, "format"),
        ("/api/chat", {"keep_alive": "soon"}, "keep_alive"),
        ("/api/chat", {"think": "hard"}, "think"),
        ("/api/chat", {"truncate": True}, "truncate"),
        ("/api/chat", {"top_logprobs": 3}, "top_logprobs"),
        ("/api/chat", {"tools": [{"type": "function", "function": {}}]}, "tools.0.function.name"),
        ("/api/generate", {"suffix": "x"}, "suffix"),
        ("/api/generate", {"context": [1]}, "context"),
        ("/api/generate", {"raw": True, "system": "x"}, "system"),
        ("/api/embed", {"input": [{"image": "x"}]}, "input.0"),
        ("/api/embed", {"input": "x"}, "model"),
        ("/v1/embeddings", {"input": [[1, 2]]}, "input"),
        ("/v1/embeddings", {"input": ["x", ""]}, "input.1"),
        ("/v1/embeddings", {"input": ["x"] * 2049}, "input"),
        ("/v1/embeddings", {"input": "x", "dimensions": 0}, "dimensions"),
        ("/v1/embeddings", {"input": "x", "encoding_format": "int8"}, "encoding_format"),
    ],
)
async def test_what_cannot_be_honoured_is_refused_by_name(scripted, agent, path, fields, named):
    body = {"model": MODEL, "messages": HELLO, "prompt": "Hi"} | fields
    status, error = await scripted.refusal(path, json=body)
    message = error if path.startswith("/api/") else error["message"]
    assert (status, message.partition(": ")[0], agent.asked) == (400, named, [])


async def test_routes_that_would_change_models_say_how_to_do_it_here(llama):
    for refused in (llama.delete(MODEL), llama.copy(MODEL, "b"), llama.push(MODEL)):
        with pytest.raises(ollama.ResponseError, match=r"Use|Put") as refusal:
            await refused
        assert refusal.value.status_code == 403


async def test_an_error_after_the_first_token_ends_the_stream_in_ollamas_form(llama, agent):
    agent.script = [STARTED, token("Hi"), ThunderloomError.of("worker", "It broke.", "Mend it.")]
    parts = await llama.chat(MODEL, HELLO, stream=True)
    assert (await anext(parts)).message.content == "Hi"
    with pytest.raises(ollama.ResponseError, match="It broke"):
        await anext(parts)


@pytest.mark.parametrize(
    ("path", "fields", "sign"),
    [
        ("/api/chat", {"messages": HELLO}, b'"done":false'),
        ("/api/chat", {"messages": HELLO, "stream": False}, b"\n"),
        ("/api/chat", {}, b" "),
        ("/v1/chat/completions", {"messages": HELLO, "stream": True}, b": Loading Model, 40%."),
    ],
)
async def test_a_client_is_kept_alive_while_its_model_loads(scripted, agent, path, fields, sign):
    loaded, released = asyncio.Event(), asyncio.Event()

    async def load(request):
        try:
            yield Loading.because("Loading Model, 40%.")
            await loaded.wait()
            yield Loaded(deployment=deployment())
        finally:
            released.set()

    agent.deployments = [deployment(state="loading").model_copy(update={"on_demand": True})]
    agent.on_stream(on_demand.LOAD, load)
    async with scripted.http.post(path, json={"model": MODEL} | fields) as response:
        assert sign in await response.content.readany()
        loaded.set()
        last = (await response.read()).splitlines()
    assert b"data: [DONE]" in last or json.loads(last[-1])["done"]
    await released.wait()


def test_durations_are_read_as_go_writes_them():
    given = {"5m": 300, "1h30m": 5400, "1.5s": 1.5, "250ms": 0.25, "-1m": -60, "0": 0, "90": 90}
    assert {text: parse_duration_s(text) for text in given} == given
    for text in ("", "m", "5 days", "1h30", "nan", "٣s"):
        with pytest.raises(ThunderloomError, match="not a duration"):
            parse_duration_s(text)
