"""Scripted tokens in each family's format, through the real tokenizer."""

import json

import mlx.core as mx
import pytest

from tests.engine.decode_loop import decode, saying
from thunderloom.client import Message, Request, Sampling, ThunderloomError, Tool, ToolCall

WEATHER = Tool(name="weather", parameters={"properties": {"city": {"type": "string"}}})
QUESTION = [Message(role="user", content="Rain in Zürich?")]
ARGUMENTS = '{"city": "Zürich", "days": 2}'
QWEN_CALL = f'<tool_call>\n{{"name": "weather", "arguments": {ARGUMENTS}}}\n</tool_call>'
GLM_CALL = (
    "<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Zürich</arg_value>\n"
    "<arg_key>days</arg_key>\n<arg_value>2</arg_value>\n</tool_call>"
)
ANALYSIS = "<|channel|>analysis<|message|>Look it up.<|end|><|start|>assistant"
CALLED = [("weather", {"city": "Zürich", "days": 2})]


def play(tokenizer_info, script, split=False, **fields):
    """Gives the prompt, the text, the reasoning and the calls. `split`: a token a character."""
    request = Request(**{"messages": QUESTION, "tools": [WEATHER]} | fields)
    prompt, [(events, _)] = decode(request, tokenizer_info, saying(tokenizer_info, script, split))
    calls = [(call.name, call.arguments) for event in events for call in event.tool_calls]
    return prompt, "".join(e.text for e in events), "".join(e.reasoning for e in events), calls


@pytest.mark.parametrize("split", [False, True], ids=["whole markers", "split markers"])
@pytest.mark.parametrize(
    ("family", "script", "text", "calls"),
    [
        ("qwen3", f"<think>\nLook it up.</think>\n\nOn it.{QWEN_CALL}\n{QWEN_CALL}", "On it.", 2),
        ("qwen3", "<think>Look it up.</think>\n\nYes, 1 < 2.", "Yes, 1 < 2.", 0),
        ("glm", f"Look it up.</think>\n{GLM_CALL}", "", 1),
        ("glm", "Look it up.</think>Yes.", "Yes.", 0),
        ("gpt-oss", f"{ANALYSIS}<|channel|>final<|message|>Yes.<|return|>", "Yes.", 0),
        (
            "gpt-oss",
            f"{ANALYSIS}<|channel|>commentary to=functions.weather <|constrain|>json"
            f"<|message|>{ARGUMENTS}<|call|>",
            "",
            1,
        ),
        (
            "gpt-oss",
            f"{ANALYSIS}<|channel|>commentary<|message|>On it.<|end|><|start|>assistant "
            f"to=functions.weather<|channel|>commentary json<|message|>{ARGUMENTS}<|call|>",
            "On it.",
            1,
        ),
    ],
    ids=lambda value: str(value)[:8],
)
def test_reasoning_and_calls_arrive_as_such(tokenizer_info_of, family, script, text, calls, split):
    assert play(tokenizer_info_of(family), script, split)[1:] == (
        text,
        "Look it up.",
        CALLED * calls,
    )


@pytest.mark.parametrize(
    "body", ['{"name": "weather", "argu', '{"name": "w", "arguments": {"a": "\\ud800"}}', "[]"]
)
def test_a_call_that_cannot_be_read_is_an_error(tokenizer_info_of, body):
    with pytest.raises(ThunderloomError, match="tool call that cannot be read") as refusal:
        play(tokenizer_info_of("qwen3"), f"<tool_call>{body}</tool_call>")
    assert refusal.value.code == "bad_call"


@pytest.mark.parametrize(
    ("script", "reply"),
    [
        (f"<think>Hm.\n{QWEN_CALL}\n", ("", "Hm.", CALLED)),
        (f"<think>Like {QWEN_CALL}?</think>No.", ("No.", f"Like {QWEN_CALL}?", [])),
        ("<think>Or <tool_call> tags</think>No.", ("No.", "Or <tool_call> tags", [])),
    ],
    ids=["made", "drafted", "mentioned"],
)
def test_a_call_inside_reasoning_counts_only_if_the_reply_ends_with_it(
    tokenizer_info_of, script, reply
):
    assert play(tokenizer_info_of("qwen3"), script)[1:] == reply


def test_a_reply_ends_after_the_one_call_that_is_allowed(tokenizer_info_of):
    script = f"{QWEN_CALL}\n{QWEN_CALL}"
    assert play(tokenizer_info_of("qwen3"), script, parallel_tool_calls=False)[3] == CALLED


def test_reasoning_is_closed_when_its_budget_is_spent(tokenizer_info_of):
    script = "<think> one two three four five six"
    assert play(tokenizer_info_of("qwen3"), script, reasoning_budget=3)[1:3] == (
        " four five six",
        " one two",
    )


@pytest.mark.parametrize(
    ("begun", "ending", "script", "reply"),
    [
        ({"content": "if a <"}, "</think>if a <", " b:\n", (" b:\n", "")),
        ({"reasoning": "First "}, "<think>First ", "this.</think>Yes", ("Yes", "this.")),
    ],
)
def test_an_assistants_last_message_is_continued(tokenizer_info_of, begun, ending, script, reply):
    messages = [*QUESTION, Message(role="assistant", **begun)]
    fields = {"messages": messages, "continue_final_message": True}
    prompt, *found, _ = play(tokenizer_info_of("glm"), script, **fields)
    assert (prompt.endswith(ending), tuple(found)) == (True, reply)


def test_a_raw_completion_keeps_its_first_spaces(tokenizer_info_of):
    fields = {"messages": (), "tools": (), "prompt": "def f():"}
    assert play(tokenizer_info_of("strict"), "    return 1", **fields)[1] == "    return 1"


def test_log_probabilities_have_the_bytes_of_a_part_of_a_character(tokenizer_info_of):
    info, request = tokenizer_info_of("strict"), Request(prompt="A", sampling=Sampling(logprobs=0))
    _, [(events, _)] = decode(request, info, saying(info, "𝔘"))
    assert len(events) > 2
    assert b"".join(bytes(event.logprob.bytes) for event in events[:-1]) == "𝔘".encode()


@pytest.mark.parametrize(
    ("family", "ending", "script"),
    [
        ("qwen3", "[assistant]<tool_call>", QWEN_CALL.removeprefix("<tool_call>")),
        ("glm", "<think></think><tool_call>", GLM_CALL.removeprefix("<tool_call>")),
        ("gpt-oss", "commentary to=functions.", f"weather<|message|>{ARGUMENTS}<|call|>"),
    ],
    ids=["qwen3", "glm", "gpt-oss"],
)
def test_a_required_call_is_opened_in_the_prompt(tokenizer_info_of, family, ending, script):
    prompt, *reply = play(tokenizer_info_of(family), script, must_call_tool=True)
    assert prompt.endswith(ending)
    assert reply == ["", "", CALLED]


@pytest.mark.parametrize(
    ("family", "thinking", "script", "reasoning"),
    [
        ("qwen3", True, "Hm.</think>Not JSON at all", "Hm."),
        ("glm", None, "Not JSON at all", ""),
        ("gpt-oss", None, "Not JSON at all", ""),
        (
            "gpt-oss",
            True,
            "Hm.<|end|><|start|>assistant<|channel|>final<|message|>Not JSON at all",
            "Hm.",
        ),
    ],
)
def test_a_schema_binds_the_answer_and_not_the_reasoning(
    tokenizer_info_of, family, thinking, script, reasoning
):
    fields = {"json_schema": {"type": "boolean"}, "thinking": thinking, "tools": ()}
    _, text, thought, _ = play(tokenizer_info_of(family), script + " and on" * 4, **fields)
    assert (type(json.loads(text)), thought) == (bool, reasoning)


def test_history_reaches_the_template_in_the_form_that_it_expects(tokenizer_info_of):
    call = ToolCall(name="weather", arguments={"city": "Bern"})
    rules = [Message(role="system", content=text) for text in ("Be brief.", "Be kind.")]
    answer = Message(role="tool", content="Dry", tool_call_id=call.id)
    history = [*rules, *QUESTION, Message(role="assistant", tool_calls=[call]), answer]
    prompt, *_ = play(tokenizer_info_of("qwen3"), "", messages=history, tools=())
    assert prompt.startswith("[system]Be brief.\n\nBe kind.[user]")
    assert prompt.endswith('"arguments": {"city": "Bern"}}[toolweather]Dry[assistant]')
    prompt, *_ = play(tokenizer_info_of("qwen3"), "", messages=[*QUESTION, rules[0]], tools=())
    assert prompt == "[user]Rain in Zürich?[system]Be brief.[assistant]"
    prompt, *_ = play(tokenizer_info_of("strict"), "", messages=[*rules, *QUESTION], tools=())
    assert prompt == "[user]Be brief.\n\nBe kind.\n\nRain in Zürich?[assistant]"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [WEATHER]}, "tools"),
        ({"json_schema": {"$ref": "#"}}, "json_schema"),
        ({"template_variables": {"messages": []}}, "template_variables"),
        ({"json_schema": {"type": "colour"}}, "json_schema"),
        ({"json_schema": {"$ref": "#/nowhere"}}, "json_schema"),
        ({"sampling": Sampling(logit_bias={49_200: 1})}, "sampling.logit_bias"),
        ({"messages": (), "prompt": (1, 49_200)}, "prompt"),
    ],
)
def test_what_the_model_cannot_do_names_the_field(tokenizer_info_of, fields, named):
    with pytest.raises(ThunderloomError) as refusal:
        play(tokenizer_info_of("strict"), "", **{"tools": ()} | fields)
    assert refusal.value.problems[0].field == named


def test_nan_is_never_passed_off_as_a_token(tokenizer_info_of):
    with pytest.raises(ThunderloomError, match="NaN"):
        decode(
            Request(prompt="Hi"), tokenizer_info_of("strict"), lambda *_: mx.array([[1.0, mx.nan]])
        )
