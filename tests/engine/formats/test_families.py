"""Each family's calls, as its own template writes them, through the parser and the grammar."""

import json
from itertools import pairwise

import jsonschema
import mlx.core as mx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.decode_loop import decode, saying
from tests.support.chat_templates import OWN, WITH_TOOLS, info_for, said_by
from tests.support.sweeps import sampled
from tests.support.tool_cases import CALLS, CLOCK, EDIT, TOOLS
from thunderloom.client import Message, Request, Sampling, ThunderloomError, Tool
from thunderloom.engine.formats.reply import ReplyRules
from thunderloom.engine.inputs.tokenize import Prompt
from thunderloom.engine.outputs.parser import OutputParser

GO = [Message(role="user", content="Go.")]
KEYS = st.from_regex(r"[a-z_][a-z0-9_.-]{0,6}", fullmatch=True)
TEXT = st.text(st.sampled_from(" \n\t\"'\\<>/{}[],:&é😀a1") | st.characters(codec="utf-8"))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | TEXT
VALUES = st.recursive(
    SCALARS | st.sampled_from(["null", "None", "1", "[]", "true"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


def schema_of(value):
    if isinstance(value, dict):
        properties = {key: schema_of(item) for key, item in value.items()}
        return {"type": "object", "properties": properties, "required": list(value)}
    if isinstance(value, list):
        return {"type": "array", "prefixItems": list(map(schema_of, value))}
    names = {str: "string", bool: "boolean", int: "integer", float: "number"}
    return {"type": names.get(type(value), "null")}


def parse(name, tools, pieces, is_complete=True):
    parser = OutputParser(Prompt([], info_for(name).chat_format, ReplyRules(tools)), "")
    deltas = [*map(parser.add, pieces), parser.finish("", is_complete)]
    calls = [(call.name, call.arguments) for delta in deltas for call in delta.tool_calls]
    return "".join(delta.text for delta in deltas), calls, deltas


def calls_in(events):
    return [(call.name, call.arguments) for event in events for call in event.tool_calls]


@pytest.mark.parametrize("name", WITH_TOOLS)
@settings(max_examples=12)
@given(arguments=st.dictionaries(KEYS, VALUES, max_size=4), cuts=st.sets(st.integers(0, 400)))
def test_any_arguments_come_back_exactly_wherever_the_tokens_break(name, arguments, cuts):
    tool = Tool(name="act", parameters=schema_of(arguments))
    said, calls = said_by(name, [CLOCK], [("act", arguments)] * 2)
    pieces = [said[start:end] for start, end in pairwise([0, *sorted(cuts), len(said) + 400])]
    text, found, _ = parse(name, (tool,), pieces)
    assert text == ""
    assert json.dumps(found, sort_keys=True) == json.dumps(calls, sort_keys=True)


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_a_long_argument_streams_as_it_is_written(name):
    said, _ = said_by(name, TOOLS, [("edit", {"code": "word " * 100})])
    deltas = parse(name, TOOLS, said)[2]
    assert sum(bool(delta.call_deltas) for delta in deltas) > 400


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_a_call_that_breaks_off_is_never_a_call_or_an_answer(name):
    said, _ = said_by(name, TOOLS, CALLS[:1])
    for broken in (said[: said.index("print")], said[: said.index("3.10")]):
        assert parse(name, TOOLS, [broken], is_complete=False)[:2] == ("", [])
        with pytest.raises(ThunderloomError, match="tool call that cannot be read"):
            parse(name, TOOLS, [broken])


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_the_strict_grammar_allows_what_the_template_writes(name):
    info, tools = info_for(name), [tool.model_copy(update={"strict": True}) for tool in TOOLS]
    said, calls = said_by(name, tools, CALLS)
    for python, same in (("\nFalse\n", "\nfalse\n"), ("None", "null")):  # the grammar wants JSON
        said = said.replace(python, same)
    request = Request(messages=GO, tools=tools, sampling=Sampling(max_tokens=3000))
    _, [(events, _)] = decode(request, info, saying(info, said))
    assert calls_in(events) == calls


BOUNDED = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "pattern": "^[A-Z]{2}-\\d$"},
        "mode": {"enum": ["fast", "12"]},
        "name": {"type": "string", "minLength": 2, "maxLength": 5},
        "size": {"anyOf": [{"type": "integer", "minimum": 3, "maximum": 9}, {"type": "null"}]},
        "tags": {"type": "array", "minItems": 1, "maxItems": 2, "items": {"$ref": "#/$defs/Tag"}},
    },
    "required": ["code", "name", "size", "tags"],
    "additionalProperties": False,
    "$defs": {
        "Tag": {
            "type": "object",
            "properties": {"on": {"type": "boolean"}, "day": {"type": "string", "format": "date"}},
            "required": ["on"],
            "additionalProperties": False,
        }
    },
}


@pytest.mark.parametrize("name", sampled(WITH_TOOLS, OWN))
def test_a_random_model_makes_one_valid_call_to_the_tool_that_is_required(name):
    info, tool = info_for(name), Tool(name="act", parameters=BOUNDED, strict=True)
    for seed in range(3):
        request = Request(
            messages=GO,
            tools=[EDIT, tool],
            allowed_tools=["act"],
            must_call_tool=True,
            parallel_tool_calls=False,
            sampling=Sampling(seed=seed, top_k=0, top_p=1, max_tokens=2000),
        )
        _, [(events, _)] = decode(request, info, lambda *_: mx.zeros((1, info.vocab_size)))
        ((called, arguments),) = calls_in(events)
        assert (called, "".join(event.text for event in events)) == ("act", "")
        jsonschema.validate(arguments, BOUNDED)


@pytest.mark.parametrize("name", sampled(WITH_TOOLS, OWN))
def test_beside_a_schema_the_model_may_call_or_answer(name):
    info, fields = info_for(name), {"tools": TOOLS, "json_schema": {"type": "boolean"}}
    request = Request(messages=GO, sampling=Sampling(max_tokens=500), **fields)
    said, calls = said_by(name, TOOLS, CALLS[1:])
    assert calls_in(decode(request, info, saying(info, said))[1][0][0]) == calls
    answer = saying(info, info.chat_format.open_answer + "true, I think")
    assert "".join(event.text for event in decode(request, info, answer)[1][0][0]) == "true"


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "any"}, "2031-04-05T06:07:08Z", "2031-04-05T06:07:08Z"),
        ({}, '{"a": [1]}', {"a": [1]}),
        ({}, "[not JSON]", "[not JSON]"),
        ({"type": "string"}, "NULL", "NULL"),
        (
            {"type": "string"},
            "a</parameter> b\n</parameter>\nc",
            "a</parameter> b\n</parameter>\nc",
        ),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "integer"]}, "1.5", "1.5"),
        ({"type": "boolean"}, "TRUE", True),
        ({"type": "integer"}, "many", "many"),
        ({"type": "array"}, "['it\\'s', True,]", ["it's", True]),
        ({"$ref": "#/properties/v"}, "7", 7),
    ],
)
def test_a_bare_value_takes_its_type_from_the_schema(schema, written, value):
    tool = Tool(name="act", parameters={"properties": {"v": schema}})
    said = f"<function=act>\n<parameter=v>\n{written}\n</parameter>\n</function>\n</tool_call>"
    assert parse("qwen3_coder", (tool,), said)[:2] == ("", [("act", {"v": value})])


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("hermes", "Write `<tool_call>` first.\n"),
        ("qwen3_coder", "In XML, <function=other> is no tag."),
        ("llama3", '{"name": "Ada", "age": 36}'),
        ("llama3", 'Like this: {"name": "edit", "parameters": {}}'),
    ],
)
def test_text_that_only_resembles_a_call_stays_text(name, said):
    assert parse(name, TOOLS, said)[:2] == (said, [])
