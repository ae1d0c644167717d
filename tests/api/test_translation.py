"""Translating each dialect's body into a `Request`."""

from base64 import b64encode

import pytest

from tests.api.clients import CHAT, MESSAGES, PATHS, RESPONSES, body_for
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.errors import ApiError
from thunderloom.api.server import DIALECTS
from thunderloom.domain.request import Message, Tool
from thunderloom.domain.sampling import Sampling

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = {
    CHAT: [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in "ab"],
    RESPONSES: [{"type": "function", "name": name, "parameters": SCHEMA} for name in "ab"],
    MESSAGES: [{"name": name, "input_schema": SCHEMA} for name in "ab"],
}
HOSTED_TOOLS = {
    CHAT: [],
    RESPONSES: [{"type": "web_search"}],
    MESSAGES: [{"type": "web_search_20250305", "name": "web_search"}],
}


def translate(path, translation=None, **fields):
    return DIALECTS[path].read(body_for(path) | fields).to_request(translation or Translation())


@pytest.mark.parametrize("path", PATHS)
def test_every_setting_is_a_field_of_every_api(path):
    settings = {
        "min_tokens": 2,
        "stop": ["end"],
        "seed": 3,
        "logit_bias": {"5": -1},
        "repetition_penalty": 1.1,
        "frequency_penalty": 0.2,
        "presence_penalty": 0.3,
        "temperature": 0.4,
        "top_k": 5,
        "top_p": 0.6,
        "min_p": 0.07,
        "typical_p": 0.8,
        "epsilon_cutoff": 0.01,
        "eta_cutoff": 0.02,
        "num_beams": 2,
        "length_penalty": 2,
        "early_stopping": True,
    }
    assert Sampling.model_fields.keys() - settings == {"max_tokens", "logprobs", "num_sequences"}
    assert translate(path, **settings).sampling == Sampling(max_tokens=4, **settings)
    assert translate(path, **dict.fromkeys(settings)).sampling == Sampling(max_tokens=4)


@pytest.mark.parametrize(
    ("path", "choice", "offered", "required"),
    [
        *((path, None, "ab", False) for path in TOOLS),
        *((path, "none", "", False) for path in (CHAT, RESPONSES)),
        *((path, "required", "ab", True) for path in (CHAT, RESPONSES)),
        (CHAT, {"type": "function", "function": {"name": "b"}}, "b", True),
        (RESPONSES, {"type": "function", "name": "b"}, "b", True),
        (CHAT, {"type": "allowed_tools", "allowed_tools": {"tools": TOOLS[CHAT][1:]}}, "b", False),
        (RESPONSES, {"type": "allowed_tools", "tools": TOOLS[RESPONSES][1:]}, "b", False),
        (MESSAGES, {"type": "none"}, "", False),
        (MESSAGES, {"type": "any"}, "ab", True),
        (MESSAGES, {"type": "tool", "name": "b"}, "b", True),
    ],
)
def test_the_model_may_call_the_chosen_functions_alone(path, choice, offered, required):
    request = translate(path, tools=TOOLS[path] + HOSTED_TOOLS[path], tool_choice=choice)
    assert request.tools == tuple(Tool(name=name, parameters=SCHEMA) for name in offered and "ab")
    assert request.allowed_tools == (("b",) if offered == "b" else None)
    assert request.must_call_tool == required


@pytest.mark.parametrize(
    ("path", "fields", "thinking"),
    [
        (CHAT, {}, None),
        (CHAT, {"reasoning_effort": "high"}, True),
        (CHAT, {"chat_template_kwargs": {"enable_thinking": False}}, False),
        (RESPONSES, {"reasoning": {"effort": "none"}}, False),
        (MESSAGES, {}, False),
        (MESSAGES, {"thinking": {"type": "adaptive"}}, True),
    ],
)
def test_each_api_switches_reasoning_in_its_own_way(path, fields, thinking):
    assert translate(path, **fields).thinking is thinking


def test_json_mode_is_a_schema_for_any_object():
    chat = translate(CHAT, response_format={"type": "json_object"})
    responses = translate(RESPONSES, text={"format": {"type": "json_object"}})
    assert chat.json_schema == responses.json_schema == {"type": "object"}


def test_claude_codes_blocks_become_plain_messages():
    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    searched = {"type": "web_search_tool_result", "content": {"error_code": "unavailable"}}
    failed = {"type": "tool_result", "tool_use_id": "a", "content": [text("No")], "is_error": True}
    request = translate(
        MESSAGES,
        system=[text("x-anthropic-billing-header: cch=1f;"), text("Be brief."), text("Be kind.")],
        messages=[
            {"role": "assistant", "content": [{"type": "redacted_thinking"}, searched, text("Hm")]},
            {"role": "user", "content": [failed, text("Go on.")]},
        ],
    )
    assert request.messages == (
        Message(role="system", content="Be brief.\nBe kind."),
        Message(role="assistant", content="Hm"),
        Message(role="tool", content="Error: No", tool_call_id="a"),
        Message(role="user", content="Go on."),
    )


def test_a_picture_from_a_tool_becomes_a_note():
    result = {"type": "tool_result", "content": [{"type": "image", "source": {}}]}
    output = {"type": "function_call_output", "output": [{"type": "input_image"}]}
    requests = [
        translate(MESSAGES, messages=[{"role": "user", "content": [result]}]),
        translate(RESPONSES, input=[output]),
    ]
    notes = [request.messages[-1].content for request in requests]
    assert notes == ["[image left out: this model cannot read it]"] * 2


def test_only_the_billing_header_is_dropped_from_a_system_prompt():
    request = translate(MESSAGES, system="x-anthropic-billing-header: v=9.9; cch=1f;\nBe brief.")
    assert request.messages[0].content == "Be brief."


def test_media_are_refused_only_in_the_latest_message_and_never_from_a_coding_agent():
    picture = {"role": "user", "content": [{"type": "input_audio"}]}
    with pytest.raises(ApiError, match="reads only text"):
        translate(CHAT, messages=[picture])
    later, agent = Translation(), Translation.for_client({"User-Agent": "claude-cli/2.1"})
    translate(CHAT, later, messages=[picture, {"role": "user", "content": "And now?"}])
    translate(CHAT, agent, messages=[picture])
    assert later.left_out == agent.left_out == ["audio"]


NOTES = b64encode(b"the notes").decode()


@pytest.mark.parametrize(
    ("path", "part"),
    [
        (MESSAGES, {"type": "document", "source": {"type": "text", "data": "the notes"}}),
        (MESSAGES, {"type": "document", "source": {"type": "content", "content": "the notes"}}),
        (MESSAGES, {"type": "search_result", "content": [{"type": "text", "text": "the notes"}]}),
        (CHAT, {"type": "file", "file": {"file_data": f"data:text/plain;base64,{NOTES}"}}),
        (RESPONSES, {"type": "input_file", "filename": "a.md", "file_data": NOTES}),
    ],
)
def test_a_document_reaches_the_model_as_text(path, part):
    field = "input" if path == RESPONSES else "messages"
    request = translate(path, **{field: [{"role": "user", "content": [part]}]})
    assert "\nthe notes\n" in request.messages[0].content


def test_what_the_specs_allow_is_accepted():
    past = {"id": "a", "function": {"name": "f", "arguments": "not JSON"}}
    request = translate(CHAT, seed=-1, messages=[{"role": "assistant", "tool_calls": [past]}])
    assert request.sampling.seed == 2**63 - 1
    assert request.messages[0].tool_calls[0].arguments == {"input": "not JSON"}


def test_anthropics_settings_reach_the_request():
    request = translate(
        MESSAGES,
        messages=[{"role": "user", "content": "Go."}, {"role": "assistant", "content": "{"}],
        thinking={"type": "enabled", "budget_tokens": 2048},
        output_config={"effort": "low"},
        tools=[{"type": "bash_20250124", "name": "bash"}],
        tool_choice={"type": "auto", "disable_parallel_tool_use": True},
    )
    assert (request.reasoning_budget, request.reasoning_effort) == (2048, "low")
    assert (request.continue_final_message, request.parallel_tool_calls) == (True, False)
    assert "command" in request.tools[0].parameters["properties"]


def test_codexs_items_add_tools_and_messages():
    patch = {"type": "custom", "name": "apply_patch"}
    patch["format"] = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
    note = {"type": "agent_message", "author": "helper", "content": "Done."}
    translation = Translation()
    request = translate(
        RESPONSES, translation, input=[{"type": "additional_tools", "tools": [patch]}, note]
    )
    assert request.messages == (Message(role="user", content="helper: Done."),)
    assert "start: PATCH" in request.tools[0].parameters["properties"]["input"]["description"]
    assert translation.left_out == ["enforcing a tool's Lark grammar"]
