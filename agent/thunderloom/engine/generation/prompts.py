"""From a request to prompt tokens, by the model's own chat template."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Any

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Message, Request
from thunderloom.engine.generation.language import Language
from thunderloom.engine.generation.markup import Markup, harmony, tagged

_THINK_WINDOW_TOKENS = 8  # how near the prompt's end a template opens the reasoning


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    markup: Markup
    opening: str = ""  # the markers at its end, with which the reply has already begun


def build_prompt(request: Request, language: Language) -> Prompt:
    if request.prompt is not None:
        return Prompt(_raw_tokens(request.prompt, language), Markup())
    tokenizer = language.tokenizer
    tools = [{"type": "function", "function": tool.model_dump()} for tool in request.tools]
    usable = tools if request.must_call_tool or request.json_schema is None else []
    markup = harmony() if language.speaks_harmony else tagged(tokenizer, usable)
    if request.must_call_tool and not markup.open_call:
        cause = "This model has no format for tool calls that mlx-lm can read."
        raise ThunderloomError.in_field("must_call_tool", cause, "Choose a model that has one.")

    # A call or a schema takes hold at once, unless reasoning before the schema was asked for.
    reasons_first = bool(request.thinking) and request.sampling.num_beams == 1
    direct = request.must_call_tool or (request.json_schema is not None and not reasons_first)
    tokens = _apply_template(request, language, tools, False if direct else request.thinking)
    tail = tokenizer.decode(tokens[-_THINK_WINDOW_TOKENS:]).rstrip()
    opened = markup.open_reasoning if tail.endswith(markup.open_reasoning) else ""
    forced = ""
    if direct or request.thinking is False:
        forced = tokenizer.think_end if opened else ""
        if request.must_call_tool:
            forced += markup.open_call
        elif direct or not tools:
            forced += markup.open_answer
    elif request.json_schema is not None and not opened:
        forced = markup.open_reasoning
    tokens += tokenizer.encode(forced, add_special_tokens=False)
    return Prompt(tokens, markup, opened + forced)


def _raw_tokens(prompt: str | Sequence[int], language: Language) -> list[int]:
    tokenizer = language.tokenizer
    if isinstance(prompt, str):
        has_start = bool(tokenizer.bos_token) and prompt.startswith(tokenizer.bos_token)
        tokens: list[int] = tokenizer.encode(prompt, add_special_tokens=not has_start)
    else:
        tokens = list(prompt)
    if not tokens:
        raise ThunderloomError.in_field("prompt", "The prompt is empty.", "Give it some text.")
    require_known("prompt", tokens, language)
    return tokens


def require_known(field: str, tokens: Sequence[int], language: Language) -> None:
    if tokens and max(tokens) >= language.vocab_size:
        fix = f"Use ids below {language.vocab_size}."
        raise ThunderloomError.in_field(field, f"The model has no token {max(tokens)}.", fix)


def _apply_template(
    request: Request, language: Language, tools: list[dict[str, Any]], thinking: bool | None
) -> list[int]:
    if not language.tokenizer.has_chat_template:
        fix = "Choose an instruction-tuned model, or send a raw prompt (--raw)."
        raise ThunderloomError.in_field("messages", "This model has no chat template.", fix)
    options: dict[str, Any] = {"add_generation_prompt": True}
    options |= {"tools": tools} if tools else {}
    options |= {} if thinking is None else {"enable_thinking": thinking}
    reason = ""
    for arrange in (_one_system_prompt, _users_only):
        messages = _as_dicts(arrange(request.messages), language.speaks_harmony)
        try:
            if tokens := list(language.tokenizer.apply_chat_template(messages, **options)):
                return tokens
        except Exception as error:  # a template is the model's own program, and may raise anything
            reason = reason or str(error)
    cause = f"The model's chat template refused these messages: {reason or 'it gave no text'}"
    raise ThunderloomError.in_field("messages", cause, "Check their roles and their order.")


def _one_system_prompt(messages: Sequence[Message]) -> list[Message]:
    """Many templates read only a first one, and some drop any other without a word."""
    leading = list(takewhile(lambda message: message.role == "system", messages))
    rest = [_as_spoken(message) for message in messages[len(leading) :]]
    return [_joined(leading), *rest] if leading else rest


def _users_only(messages: Sequence[Message]) -> list[Message]:
    """For templates that have no system role, or that insist on strict turns."""
    spoken = map(_as_spoken, messages)
    runs = ((role, list(run)) for role, run in groupby(spoken, lambda message: message.role))
    return [
        message for role, run in runs for message in ([_joined(run)] if role == "user" else run)
    ]


def _as_spoken(message: Message) -> Message:
    return Message(role="user", content=message.content) if message.role == "system" else message


def _joined(messages: Sequence[Message]) -> Message:
    return Message(role=messages[0].role, content="\n\n".join(item.content for item in messages))


def _as_dicts(messages: Sequence[Message], speaks_harmony: bool) -> list[dict[str, Any]]:
    """In the form that Hugging Face's templates expect."""
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    dicts = []
    for message in messages:
        calls = [
            {"id": call.id, "type": "function", "function": call.model_dump(exclude={"id"})}
            for call in message.tool_calls
        ]
        optional = {
            "reasoning_content": message.reasoning,
            "thinking": speaks_harmony and not message.content and message.reasoning,
            "tool_calls": calls,
            "tool_call_id": message.tool_call_id,
            "name": names.get(message.tool_call_id or ""),
        }
        given = {key: value for key, value in optional.items() if value}
        dicts.append({"role": message.role, "content": message.content, **given})
    return dicts
