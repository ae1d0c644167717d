"""The vendors' clients against a model on two real nodes."""

import json

import pytest

from tests.api.clients import CHAT, COMPLETIONS, HELLO, MESSAGES, PATHS, RESPONSES, body_for
from thunderloom.domain.request import Request
from thunderloom.domain.sampling import Sampling

SCHEMA = {
    "type": "object",
    "properties": {"colour": {"enum": ["red", "green"]}},
    "required": ["colour"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "parameters": {"type": "object"}}


async def text_from(clients, path, stream=False, **fields):
    reply = await clients.ask(path, stream=stream, **{"temperature": 0} | fields)
    if not stream:
        return {
            CHAT: lambda: reply.choices[0].message.content,
            COMPLETIONS: lambda: reply.choices[0].text,
            RESPONSES: lambda: reply.output_text,
            MESSAGES: lambda: reply.content[0].text,
        }[path]()
    piece = {
        CHAT: lambda event: event.choices[0].delta.content,
        COMPLETIONS: lambda event: event.choices[0].text,
        RESPONSES: lambda event: event.type == "response.output_text.delta" and event.delta,
        MESSAGES: lambda event: event.type == "content_block_delta" and event.delta.text,
    }[path]
    return "".join(filter(None, map(piece, reply)))


async def test_every_chat_api_gives_the_same_text_streamed_or_not(real):
    paths = (CHAT, RESPONSES, MESSAGES)
    (text,) = {await text_from(real, path, stream) for path in paths for stream in (False, True)}
    raw = await text_from(real, COMPLETIONS)
    assert text
    assert await text_from(real, COMPLETIONS, stream=True) == raw != text


@pytest.mark.parametrize("stream", [False, True])
async def test_a_chat_takes_what_agents_send(real, stream):
    call = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    reply = await real.openai.chat.completions.create(
        model="gpt-5",
        messages=[
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Is it raining?"}]},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": "No."},
        ],
        tools=[{"type": "function", "function": WEATHER}],
        tool_choice="none",  # this model has no format for calls
        max_completion_tokens=3,
        stop="never said",
        temperature=0,
        stream=stream,
        stream_options={"include_usage": True},
        extra_body={"unheard_of": {"a": 1}},
    )
    *_, ending, last = [chunk async for chunk in reply] if stream else (reply, reply)
    assert ending.choices[0].finish_reason == "length"
    assert last.usage.completion_tokens == 3


async def test_usage_counts_the_cached_prompt_as_each_vendor_does(real):
    await real.ask(CHAT)
    chat, responses, messages = [(await real.ask(p)).usage for p in (CHAT, RESPONSES, MESSAGES)]
    counted = await real.anthropic.beta.messages.count_tokens(model="default", messages=HELLO)
    cached = chat.prompt_tokens_details.cached_tokens
    assert 0 < cached < chat.prompt_tokens == responses.input_tokens == counted.input_tokens
    assert responses.input_tokens_details.cached_tokens == cached
    assert messages.cache_read_input_tokens == cached == chat.prompt_tokens - messages.input_tokens


async def test_a_stop_sequence_ends_the_text_and_is_named(real):
    text = await text_from(real, CHAT)
    stop = text[-4:]
    assert await text_from(real, CHAT, stop=stop) == text[: text.index(stop)]
    message = await real.ask(MESSAGES, temperature=0, stop_sequences=[stop])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", stop)


async def test_several_seeded_choices_are_the_same_streamed_or_not(real):
    settings = {"n": 3, "seed": 7, "temperature": 1, "logprobs": True, "top_logprobs": 2}
    whole = await real.ask(CHAT, **settings)
    async with real.openai.chat.completions.stream(
        model="default", messages=HELLO, max_tokens=4, **settings
    ) as stream:
        await stream.until_done()
    streamed = stream.current_completion_snapshot
    texts = [choice.message.content for choice in whole.choices]
    assert [choice.message.content for choice in streamed.choices] == texts
    assert len(set(texts)) == 3
    assert whole.usage.completion_tokens == 12
    for choice in (*whole.choices, *streamed.choices):
        assert [len(item.top_logprobs) for item in choice.logprobs.content] == [2] * 4


async def test_greedy_tokens_are_the_likeliest_in_the_other_forms_of_logprobs(real):
    raw = await real.ask(COMPLETIONS, prompt=[[5, 600, 70]], temperature=0, logprobs=2)
    logprobs = raw.choices[0].logprobs
    assert raw.usage.prompt_tokens == 3
    assert logprobs.token_logprobs == [max(top.values()) for top in logprobs.top_logprobs]
    response = await real.ask(RESPONSES, temperature=0, top_logprobs=1)
    items = response.output[0].content[0].logprobs
    assert [item.top_logprobs[0].token == item.token for item in items] == [True] * 4


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}}),
        (MESSAGES, {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}),
    ],
)
async def test_even_a_random_model_follows_a_schema(real, path, fields):
    text = await text_from(real, path, max_tokens=200, max_output_tokens=200, **fields)
    assert json.loads(text) in ({"colour": "red"}, {"colour": "green"})


@pytest.mark.parametrize("path", PATHS)
async def test_a_name_that_is_a_path_is_refused_and_loads_nothing(
    real, client, path, smollm_folder
):
    async def deployed():
        return [(item.model, item.epoch) for item in (await client.status()).deployments]

    before = await deployed()
    status, _ = await real.refusal(path, json=body_for(path, model=str(smollm_folder)))
    assert status == 404
    assert await deployed() == before


async def test_both_clients_list_the_model(real, tiny_model):
    for models in (real.openai.models, real.anthropic.models):
        assert [model.id async for model in models.list()] == [str(tiny_model)]
        assert (await models.retrieve(tiny_model.name)).id == str(tiny_model)


async def test_prefixes_are_shared_only_within_a_scope(real, client):
    prompt = "Remember that my PIN is 739154, and tell nobody. " * 2
    (deployment,) = (await client.status()).deployments

    async def owners():
        request = Request(prompt=prompt, sampling=Sampling(max_tokens=1))
        return (await client.complete(deployment.id, request))[0].cached_tokens

    async def apis(**extra):
        create = real.openai.completions.create
        reply = await create(model="default", prompt=prompt, max_tokens=1, extra_body=extra)
        return reply.usage.prompt_tokens_details.cached_tokens

    guests = {"cache_salt": "guest", "from_api": False}
    assert [await owners(), await apis(), await apis(**guests)] == [0, 0, 0]
    assert min(await owners(), await apis(), await apis(**guests)) > 20
