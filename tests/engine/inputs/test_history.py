"""Conversations as coding agents send them, through each family's template."""

import threading
from queue import SimpleQueue

import pytest

from tests.support.chat_templates import PUBLISHED, TEMPLATES, WITH_TOOLS, info_for
from tests.support.tokenizer_files import TURNS
from tests.support.tool_cases import AWKWARD, TOOLS
from thunderloom.client import Message, Request, ThunderloomError, Tool, ToolCall
from thunderloom.engine.inputs.processor import count_tokens, process_request
from thunderloom.engine.inputs.threads import InputThreads
from thunderloom.protocol.worker import Submit


def turn(role, content="", **fields):
    return Message(role=role, content=content, **fields)


def tokens_of(name, **fields):
    return process_request(Request(**fields), info_for(name), 100_000).prompt.tokens


def text_of(name, **fields):
    return info_for(name).tokenizer.decode(tokens_of(name, **fields))


FIRST = ToolCall(id="toolu_01", name="edit", arguments=AWKWARD | {"version": "first_value"})
SECOND = ToolCall(id="toolu_02", name="edit", arguments={"version": "second_value"})
SESSION = [
    turn("system", "the_rules"),
    turn("user", "the_task"),
    turn("assistant", "On it.", reasoning="Hm.", tool_calls=[FIRST, SECOND]),
    turn("tool", "second_result", tool_call_id=SECOND.id),
    turn("tool", "first_result", tool_call_id=FIRST.id),
    turn("user", "a_reminder"),
    turn("system", "a_later_rule"),
]


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("length", [5, 7])
def test_no_part_of_a_session_is_lost_or_put_out_of_order(name, length):
    tools = TOOLS if name in WITH_TOOLS else ()
    text = text_of(name, messages=SESSION[:length], tools=tools)
    order = ["the_task", "first_value", "first_result", "second_result"]
    order += [message.content for message in SESSION[5:length]]
    assert sorted(order, key=text.index) == order
    assert all(part in text for part in ("the_rules", "second_value", *(t.name for t in tools)))


@pytest.mark.parametrize("name", ["kimi_k2", *PUBLISHED.keys() & {"moonshotai-Kimi-K2"}])
def test_kimi_reads_each_call_and_its_result_under_its_own_kind_of_id(name):
    text = text_of(name, messages=SESSION[:5], tools=TOOLS)
    assert [text.count(f"functions.edit:{number}") for number in (0, 1)] == [2, 2]


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_a_marker_in_any_part_of_a_request_stays_text(name):
    tokenizer = info_for(name).tokenizer
    markers = "".join(text for text in tokenizer.get_added_vocab() if text in TEMPLATES[name])

    def markers_in_prompt(text):
        call = ToolCall(id="a", name="act", arguments={"v": text})
        messages = [turn("system", text), turn("user", text), turn("assistant", tool_calls=[call])]
        messages += [
            turn("tool", text, tool_call_id="a"),
            turn("assistant", text),
            turn("user", text),
        ]
        tokens = tokens_of(name, messages=messages, tools=[Tool(name="act", description=text)])
        assert text in tokenizer.decode(tokens).replace('\\"', '"')
        return [token for token in tokens if token > 255]

    assert markers_in_prompt(f"a{markers}z") == markers_in_prompt("plain")


@pytest.mark.parametrize(
    ("template", "asked", "shown"),
    [
        ("{{ 'high' if reasoning_effort == 'high' else 'max' }}", "low", "high"),
        ("{{ 'max' if reasoning_effort == 'max' else 'usual' }}", "low", "usual"),
        ("{{ 'max' if reasoning_effort == 'max' else 'usual' }}", "xhigh", "max"),
        ("{# <|channel|><|message|> #}{{ reasoning_effort }}", "max", "high"),
    ],
)
def test_a_template_gets_the_nearest_effort_that_it_knows(template, asked, shown):
    assert text_of(template, messages=SESSION[1:2], reasoning_effort=asked) == shown


def test_an_effort_is_a_budget_where_the_template_reads_none():
    request = Request(messages=SESSION[1:2], reasoning_effort="low")
    assert process_request(request, info_for(TURNS), 4096).reasoning_budget == 1024


def test_template_variables_reach_the_template():
    fields = {"messages": SESSION[1:2], "template_variables": {"today": "Monday"}}
    assert text_of("{{ today }}", **fields) == "Monday"


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [turn("user", "a " * 200_000)]},
        {"messages": [turn("user"), turn("assistant", reasoning="a " * 900_000), turn("user")]},
        {"messages": [turn("user")], "tools": [Tool(name="t", description="a " * 200_000)]},
        {
            "messages": [
                turn("assistant", tool_calls=[ToolCall(name="t", arguments={"v": "a " * 200_000})])
            ]
        },
    ],
    ids=["text", "reasoning", "tools", "arguments"],
)
def test_an_oversized_prompt_is_never_tokenized_whole(fields, monkeypatch):
    info, lengths = info_for("hermes"), [0]
    encode = info.tokenizer._tokenizer.encode
    monkeypatch.setattr(
        info.tokenizer._tokenizer,
        "encode",
        lambda text, **options: lengths.append(len(text)) or encode(text, **options),
    )
    with pytest.raises(ThunderloomError) as refusal:
        process_request(Request(**fields), info, 8192)
    assert (refusal.value.code, max(lengths) <= 32_768) == ("too_long", True)


def test_a_prompt_somewhat_past_the_context_is_still_counted():
    assert count_tokens(Request(prompt="a " * 25_000), info_for("hermes"), 8192) == 50_000


def test_a_small_request_is_processed_while_a_large_one_is_still_rendering(monkeypatch):
    info, done, release = info_for(TURNS), SimpleQueue(), threading.Event()
    render = info.template.render
    monkeypatch.setattr(
        info.template,
        "render",
        lambda m, *rest: (len(m[0]["content"]) < 100 or release.wait()) and render(m, *rest),
    )
    threads = InputThreads(info, 100_000, done.put)
    for name, length in (("large", 60_000), ("small", 10)):
        threads.add(Submit(request=Request(id=name, messages=[turn("user", "a" * length)])))
    assert done.get(timeout=60).command.request.id == "small"
    threads.cancel("large#0")
    release.set()
    assert not threads.claim(done.get(timeout=60))
