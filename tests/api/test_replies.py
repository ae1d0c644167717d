"""Reasoning and tool calls, as the vendors' clients put them back together."""

import json

import pytest

from tests.api.clients import HELLO
from tests.api.scripted import reply_of, token
from thunderloom.domain.request import Message, ToolCall

CALLS = (
    ToolCall(name="weather", arguments={"city": "Zürich"}),
    ToolCall(name="clock", arguments={}),
)
TURN = Message(role="assistant", content="Let me look.", reasoning="Two tools.", tool_calls=CALLS)
RESULTS = tuple(Message(role="tool", content="Done", tool_call_id=call.id) for call in CALLS)

pytestmark = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(autouse=True)
def reasons_and_calls(agent):
    agent.script = reply_of(
        token(reasoning="Two "),
        token(reasoning="tools.", text="Let me"),
        token(" look."),
        token(),
        *(token(tool_calls=[call]) for call in CALLS),
    )


async def test_a_chat_turn_round_trips(scripted, agent, stream):
    chat = scripted.openai.chat.completions
    if stream:
        async with chat.stream(model="default", messages=HELLO) as events:
            (choice,) = (await events.get_final_completion()).choices
    else:
        (choice,) = (await chat.create(model="default", messages=HELLO)).choices
    assert choice.finish_reason == "tool_calls"
    assert choice.message.reasoning_content == TURN.reasoning

    results = [
        {"role": "tool", "tool_call_id": call.id, "content": "Done"}
        for call in choice.message.tool_calls
    ]
    await chat.create(model="default", messages=[*HELLO, choice.message, *results])
    assert agent.request.messages[1:] == (TURN, *RESULTS)


async def test_response_items_round_trip_as_one_turn(scripted, agent, stream):
    responses = scripted.openai.responses
    if stream:
        async with responses.stream(model="default", input="Hello") as events:
            seen = [event async for event in events]
            response = await events.get_final_response()
        assert [event.sequence_number for event in seen] == list(range(len(seen)))
        done = [event.item.id for event in seen if event.type == "response.output_item.done"]
        assert done == [item.id for item in response.output]
    else:
        response = await responses.create(model="default", input="Hello")
    kinds = [item.type for item in response.output]
    assert kinds == ["reasoning", "message", "function_call", "function_call"]
    assert (response.status, response.output_text) == ("completed", TURN.content)
    assert response.usage.output_tokens_details.reasoning_tokens == 2

    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": "Done"}
        for call in response.output[2:]
    ]
    await responses.create(model="default", input=[*HELLO, *response.output, *results], store=False)
    assert agent.request.messages[1:] == (TURN, *RESULTS)


async def test_message_blocks_round_trip(scripted, agent, stream):
    messages, fields = scripted.anthropic.messages, {"model": "default", "max_tokens": 100}
    if stream:
        async with messages.stream(messages=HELLO, **fields) as events:
            message = await events.get_final_message()
    else:
        message = await messages.create(messages=HELLO, **fields)
    assert [block.type for block in message.content] == ["thinking", "text", "tool_use", "tool_use"]
    assert message.stop_reason == "tool_use"
    usage = message.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (6, 4, 6)

    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": "Done"}
        for call in message.content[2:]
    ]
    turns = [
        {"role": "assistant", "content": message.content},
        {"role": "user", "content": results},
    ]
    await messages.create(messages=[*HELLO, *turns], **fields)
    assert agent.request.messages[1:] == (TURN, *RESULTS)


async def test_a_tool_keeps_its_namespace(scripted, agent, stream):
    tool = {"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "read"}]}
    call = ToolCall(name="files__read", arguments={"path": "a"})
    agent.script = reply_of(token(tool_calls=[call]))
    reply = await scripted.ask("/v1/responses", stream=stream, tools=[tool])
    (item,) = (reply[-1].response if stream else reply).output
    assert [offered.name for offered in agent.request.tools] == [call.name]
    assert (item.namespace, item.name) == ("files", "read")
    assert json.loads(item.arguments) == call.arguments

    await scripted.ask("/v1/responses", input=[*HELLO, item.to_dict()])
    assert agent.request.messages[-1].tool_calls == (call,)
