"""Whole rounds of tool calls: the official clients, the server, and the engine's two ends."""

import json

import pytest

from tests.api.clients import API_ERRORS, CHAT, MESSAGES, RESPONSES
from tests.api.scripted import PLAN, ScriptedAgent
from tests.api.vendor_schemas import check_published_schema
from tests.engine.decode_loop import decode, saying
from tests.support.chat_templates import WITH_TOOLS, info_for, said_by
from tests.support.sweeps import sampled
from tests.support.tool_cases import CALLS, TOOLS
from thunderloom.serving.results import ResultBuilder

GO = [{"role": "user", "content": "Go."}]
FUNCTIONS = [tool.declaration["function"] for tool in TOOLS]
DIALECTS = CHAT, RESPONSES, MESSAGES


class ScriptedModel(ScriptedAgent):
    """Says `said`, token by token, through the real input and output processing."""

    info = said = prompt = None

    async def _generate(self, message):
        logits = saying(self.info, self.said)
        self.prompt, [(events, ended)] = decode(message.request, self.info, logits)
        builder = ResultBuilder(0, streams=True)
        for event in events:
            builder.add(event, 1)
            yield event
        yield builder.finish(ended, PLAN, 1)


@pytest.fixture
def agent():
    return ScriptedModel()


async def chat_round(clients, stream, history, **fields):
    chat = clients.openai.chat.completions
    tools = [{"type": "function", "function": function} for function in FUNCTIONS]
    options = {"model": "default", "messages": history, "tools": tools} | fields
    reply = await chat.create(**options, stream=stream)
    if stream:
        reply, calls = [chunk async for chunk in reply], {}
        for call in (call for chunk in reply for call in chunk.choices[0].delta.tool_calls or ()):
            if call.id:
                calls[call.index] = call.to_dict()
            else:
                calls[call.index]["function"]["arguments"] += call.function.arguments
        calls = list(calls.values())
    else:
        calls = [call.to_dict() for call in reply.choices[0].message.tool_calls or ()]
    check_published_schema(CHAT, reply)
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Fine."} for call in calls]
    found = [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls]
    return found, [*history, {"role": "assistant", "tool_calls": calls}, *results]


async def responses_round(clients, stream, history):
    tools = [{"type": "function"} | function for function in FUNCTIONS]
    response = reply = await clients.ask(
        RESPONSES, stream=stream, input=history, tools=tools, max_output_tokens=None
    )
    check_published_schema(RESPONSES, reply)
    if stream:
        response = reply[-1].response
        pieces = [e.delta for e in reply if e.type == "response.function_call_arguments.delta"]
        assert "".join(pieces) == "".join(getattr(i, "arguments", "") for i in response.output)
    calls = [item for item in response.output if item.type == "function_call"]
    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": "Fine."} for c in calls
    ]
    found = [(call.name, json.loads(call.arguments)) for call in calls]
    return found, [*history, *(item.to_dict() for item in response.output), *results]


async def messages_round(clients, stream, history):
    tools = [{"name": f["name"], "input_schema": f["parameters"]} for f in FUNCTIONS]
    options = {"model": "default", "max_tokens": 4000, "messages": history, "tools": tools}
    options["thinking"] = {"type": "adaptive"}
    if stream:
        async with clients.anthropic.messages.stream(**options) as events:
            message = await events.get_final_message()
    else:
        message = await clients.anthropic.messages.create(**options)
    calls = [block for block in message.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": c.id, "content": "Fine."} for c in calls]
    turns = [
        {"role": "assistant", "content": message.content},
        {"role": "user", "content": results},
    ]
    return [(call.name, call.input) for call in calls], [*history, *turns]


ROUNDS = {CHAT: chat_round, RESPONSES: responses_round, MESSAGES: messages_round}
CASES = [(name, path, stream) for name in WITH_TOOLS for path in DIALECTS for stream in (0, 1)]
USUAL = [case for case in CASES if case[0] == "qwen3_coder"]


@pytest.mark.parametrize(("name", "path", "stream"), sampled(CASES, USUAL))
async def test_awkward_calls_come_back_exactly_and_the_next_turn_is_accepted(
    scripted, agent, name, path, stream
):
    agent.info, (agent.said, calls) = info_for(name), said_by(name, TOOLS, CALLS)
    found, history = await ROUNDS[path](scripted, bool(stream), GO)
    assert found == calls
    agent.said = ""
    await ROUNDS[path](scripted, False, history)
    assert agent.prompt.count("Fine.") == len(calls)
    assert "1234567890123456789" in agent.prompt


@pytest.mark.parametrize("path", DIALECTS)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_malformed_call_is_an_error(scripted, agent, path, stream):
    agent.info, agent.said = info_for("hermes"), '<tool_call>{"name": "edit", "arguments": {"a'
    with pytest.raises(API_ERRORS, match="tool call that cannot be read"):
        await ROUNDS[path](scripted, stream, GO)


async def test_a_call_that_is_cut_off_is_not_offered_to_be_run(scripted, agent):
    agent.info, (agent.said, _) = info_for("hermes"), said_by("hermes", TOOLS, CALLS)
    named = {"name": "edit"}
    chat = await scripted.ask(CHAT, max_tokens=60, tools=[{"function": named}])
    assert (chat.choices[0].finish_reason, chat.choices[0].message.tool_calls) == ("length", None)
    message = await scripted.ask(MESSAGES, max_tokens=60, tools=[named])
    assert (message.stop_reason, message.content) == ("max_tokens", [])
    events = await scripted.ask(RESPONSES, stream=True, max_output_tokens=60, tools=[named])
    assert [event.type for event in events if event.type.endswith(".done")] == []
    assert (events[-1].type, events[-1].response.output[0].status) == (
        "response.incomplete",
        "incomplete",
    )


@pytest.mark.parametrize("stream", [False, True])
async def test_a_custom_tool_gets_free_text(scripted, agent, stream):
    patch = '*** Begin Patch\n+    "é😀"\n*** End Patch\n'
    agent.info, (agent.said, _) = info_for("glm"), said_by("glm", TOOLS, [("p", {"input": patch})])
    tools, limits = [{"type": "custom", "name": "p"}], {"max_output_tokens": None}
    reply = await scripted.ask(RESPONSES, stream=stream, tools=tools, **limits)
    check_published_schema(RESPONSES, reply)
    (item,) = (reply[-1].response if stream else reply).output
    assert (item.type, item.input) == ("custom_tool_call", patch)
    tools = [{"type": "custom", "custom": {"name": "p"}}]
    reply = await scripted.ask(CHAT, stream=stream, tools=tools, max_tokens=None)
    check_published_schema(CHAT, reply)
    parts = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    calls = [call.to_dict() for part in parts for call in part.tool_calls or ()]
    assert "".join(call["custom"]["input"] for call in calls) == patch


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("shell", {"commands": ["ls"]}),
        ("local_shell", {"command": ["ls", "-l"]}),
        ("apply_patch", {"type": "create_file", "path": "a", "diff": "+b"}),
    ],
)
async def test_openais_own_client_tools_round_trip(scripted, agent, tool, arguments):
    agent.info, (agent.said, _) = info_for("hermes"), said_by("hermes", TOOLS, [(tool, arguments)])
    options = {"tools": [{"type": tool}], "max_output_tokens": None}
    reply = await scripted.ask(RESPONSES, **options)
    check_published_schema(RESPONSES, reply)
    (item,) = reply.output
    result = {"type": f"{tool}_call_output", "call_id": item.call_id, "output": "Fine."}
    await scripted.ask(RESPONSES, input=[*GO, item.to_dict(), result], **options)
    assert all(json.dumps({k: v})[1:-1] in agent.prompt for k, v in arguments.items())
    assert "Fine." in agent.prompt


async def test_hidden_reasoning_returns_in_its_signature(scripted, agent):
    template = "{% for m in messages %}{{ m.reasoning_content }}{% endfor %}<think>"
    agent.info, agent.said = info_for(template), "A secret.</think>Yes."
    options = {"thinking": {"type": "adaptive", "display": "omitted"}, "max_tokens": 100}
    content = [block.to_dict() for block in (await scripted.ask(MESSAGES, **options)).content]
    assert "secret" not in str(content)
    turns = [*GO, {"role": "assistant", "content": content}, *GO]
    await scripted.ask(MESSAGES, messages=turns, **options)
    assert agent.prompt == "A secret.<think>"


async def test_no_tokens_only_fills_the_cache(scripted, agent):
    agent.info, agent.said = info_for("hermes"), "Hello"
    message = await scripted.ask(MESSAGES, max_tokens=0)
    assert (message.content, message.stop_reason, message.usage.output_tokens) == (
        [],
        "max_tokens",
        0,
    )
