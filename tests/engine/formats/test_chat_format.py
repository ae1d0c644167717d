"""Scripted tokens in each family's format, through the real tokenizer and mlx-lm's parsers."""

import json

import mlx.core as mx
import pytest

from tests.engine.decode_loop import decode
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
    encode = tokenizer_info.tokenizer.encode
    ids = [t for piece in (script if split else [script]) for t in encode(piece)]
    ids.append(min(tokenizer_info.eos_token_ids))
    request = Request(**{"messages": QUESTION, "tools": [WEATHER]} | fields)
    prompt, [(events, _)] = decode(
        request,
        tokenizer_info,
        lambda _, done: 50.0 * (mx.arange(tokenizer_info.vocab_size) == ids[done])[None],
    )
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
def test_a_call_that_cannot_be_read_is_text_without_its_markers(tokenizer_info_of, body):
    assert play(tokenizer_info_of("qwen3"), f"<tool_call>{body}</tool_call>")[1:] == (body, "", [])


def test_a_call_that_is_cut_off_is_not_guessed_at(tokenizer_info_of):
    _, text, _, calls = play(
        tokenizer_info_of("glm"), f"</think>{GLM_CALL}", sampling=Sampling(max_tokens=6)
    )
    assert (text[:7], calls) == ("weather", [])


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
        ("gpt-oss", True, "Hm.<|end|><|channel|>final<|message|>Not JSON at all", "Hm."),
    ],
)
def test_a_schema_binds_the_answer_and_not_the_reasoning(
    tokenizer_info_of, family, thinking, script, reasoning
):
    fields = {"json_schema": {"type": "boolean"}, "thinking": thinking}
    _, text, thought, _ = play(tokenizer_info_of(family), script + " and on" * 4, **fields)
    assert (type(json.loads(text)), thought) == (bool, reasoning)


def test_history_reaches_the_template_in_the_form_that_it_expects(tokenizer_info_of):
    call = ToolCall(name="weather", arguments={"city": "Bern"})
    rules = [Message(role="system", content=text) for text in ("Be brief.", "Be kind.")]
    answer = Message(role="tool", content="Dry", tool_call_id=call.id)
    history = [*rules, *QUESTION, Message(role="assistant", tool_calls=[call]), answer]
    prompt, *_ = play(tokenizer_info_of("qwen3"), "", messages=history)
    assert prompt.startswith("[system]Be brief.\n\nBe kind.[user]")
    assert prompt.endswith('"arguments": {"city": "Bern"}}[toolweather]Dry[assistant]')
    prompt, *_ = play(tokenizer_info_of("qwen3"), "", messages=[*QUESTION, rules[0]])
    assert prompt == "[user]Rain in Zürich?[user]Be brief.[assistant]"
    prompt, *_ = play(tokenizer_info_of("strict"), "", messages=[*rules, *QUESTION])
    assert prompt == "[user]Be brief.\n\nBe kind.\n\nRain in Zürich?[assistant]"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"must_call_tool": True}, "must_call_tool"),
        ({"json_schema": {"type": "colour"}}, "json_schema"),
        ({"json_schema": {"$ref": "#/nowhere"}}, "json_schema"),
        ({"sampling": Sampling(logit_bias={49_200: 1})}, "sampling.logit_bias"),
        ({"messages": (), "prompt": (1, 49_200)}, "prompt"),
    ],
)
def test_what_the_model_cannot_do_names_the_field(tokenizer_info_of, fields, named):
    with pytest.raises(ThunderloomError) as refusal:
        play(tokenizer_info_of("strict"), "", **fields)
    assert refusal.value.problems[0].field == named


def test_nan_is_never_passed_off_as_a_token(tokenizer_info_of):
    with pytest.raises(ThunderloomError, match="NaN"):
        decode(
            Request(prompt="Hi"), tokenizer_info_of("strict"), lambda *_: mx.array([[1.0, mx.nan]])
        )
