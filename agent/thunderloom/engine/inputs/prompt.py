"""Turns a request into prompt tokens, with the model's own chat template."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Any

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Message, Request
from thunderloom.engine.formats.chat_format import ChatFormat, harmony_format, tagged_format
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo

_THINK_WINDOW_TOKENS = 8  # how near the prompt's end a template opens the reasoning


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    chat_format: ChatFormat
    opening: str = ""  # the markers that end the prompt, and so begin the reply


def build_prompt(request: Request, tokenizer_info: TokenizerInfo) -> Prompt:
    if request.prompt is not None:
        return Prompt(_raw_tokens(request.prompt, tokenizer_info), ChatFormat())
    tokenizer = tokenizer_info.tokenizer
    tools = [{"type": "function", "function": tool.model_dump()} for tool in request.tools]
    require_known_text("tools", tools, tokenizer_info)
    usable = tools if request.must_call_tool or request.json_schema is None else []
    chat_format = (
        harmony_format() if tokenizer_info.uses_harmony else tagged_format(tokenizer, usable)
    )
    if request.must_call_tool and not chat_format.open_call:
        cause = "This model has no format for tool calls that mlx-lm can read."
        raise ThunderloomError.in_field("must_call_tool", cause, "Choose a model that has one.")

    # A forced call or a schema applies from the first token, unless reasoning was asked for.
    reasons_first = bool(request.thinking) and request.sampling.num_beams == 1
    direct = request.must_call_tool or (request.json_schema is not None and not reasons_first)
    tokens = _apply_template(request, tokenizer_info, tools, False if direct else request.thinking)
    tail = tokenizer.decode(tokens[-_THINK_WINDOW_TOKENS:]).rstrip()
    opened = chat_format.open_reasoning if tail.endswith(chat_format.open_reasoning) else ""
    forced = ""
    if direct or request.thinking is False:
        forced = tokenizer.think_end if opened else ""
        if request.must_call_tool:
            forced += chat_format.open_call
        elif direct or not tools:
            forced += chat_format.open_answer
    elif request.json_schema is not None and not opened:
        forced = chat_format.open_reasoning
    tokens += tokenizer.encode(forced, add_special_tokens=False)
    require_in_vocabulary("messages", tokens, tokenizer_info)
    return Prompt(tokens, chat_format, opened + forced)


def _raw_tokens(prompt: str | Sequence[int], tokenizer_info: TokenizerInfo) -> list[int]:
    tokenizer = tokenizer_info.tokenizer
    if isinstance(prompt, str):
        has_start = bool(tokenizer.bos_token) and prompt.startswith(tokenizer.bos_token)
        tokens: list[int] = tokenizer.encode(prompt, add_special_tokens=not has_start)
    else:
        tokens = list(prompt)
    if not tokens:
        raise ThunderloomError.in_field("prompt", "The prompt is empty.", "Give it some text.")
    require_in_vocabulary("prompt", tokens, tokenizer_info)
    return tokens


def require_in_vocabulary(field: str, tokens: Sequence[int], tokenizer_info: TokenizerInfo) -> None:
    """MLX does not check an index, so such a token would read memory past the embedding."""
    token = max(tokens, default=0)
    if token < tokenizer_info.vocab_size:
        return
    if token < tokenizer_info.tokenizer_size:
        text = tokenizer_info.tokenizer.decode([token])
        cause = f"The model has no token {token}, which its tokenizer makes of {text!r}."
        raise ThunderloomError.in_field(field, cause, "Remove it, or write it another way.")
    fix = f"Use ids below {tokenizer_info.vocab_size}."
    raise ThunderloomError.in_field(field, f"The model has no token {token}.", fix)


def require_known_text(field: str, value: object, tokenizer_info: TokenizerInfo) -> None:
    """Refuse a JSON value that holds the text of an added token which the model lacks."""
    written = json.dumps(value, ensure_ascii=False)
    found = [text for text in tokenizer_info.texts_outside_model if text in written]
    tokens = tokenizer_info.tokenizer.convert_tokens_to_ids(found)
    require_in_vocabulary(field, tokens, tokenizer_info)


def _apply_template(
    request: Request,
    tokenizer_info: TokenizerInfo,
    tools: list[dict[str, Any]],
    thinking: bool | None,
) -> list[int]:
    if not (tokenizer_info.chat_encoder or tokenizer_info.tokenizer.has_chat_template):
        fix = "Choose an instruction-tuned model, or send a raw prompt (--raw)."
        raise ThunderloomError.in_field("messages", "This model has no chat template.", fix)
    reason = ""
    for arrange in (_one_system_prompt, _users_only):
        messages = _as_dicts(arrange(request.messages), tokenizer_info.uses_harmony)
        try:
            if tokens := _render(messages, tools, thinking, tokenizer_info):
                return tokens
        except ModuleNotFoundError as error:
            cause = f"This model's chat format needs {error.name}, which is not installed."
            fix = 'Run `pip install ".[vlm]"` in Thunderloom\'s folder.'
            raise ThunderloomError.in_field("messages", cause, fix) from error
        except Exception as error:  # a template is the model's own program, and may raise anything
            reason = reason or str(error)
    cause = f"The model's chat template refused these messages: {reason or 'it gave no text'}"
    raise ThunderloomError.in_field("messages", cause, "Check their roles and their order.")


def _render(
    messages: list[dict[str, Any]],
    tools: list[dict[str, Any]],
    thinking: bool | None,
    tokenizer_info: TokenizerInfo,
) -> list[int]:
    tokenizer = tokenizer_info.tokenizer
    if thinking is None:
        thinking = tokenizer.has_thinking
    if encode := tokenizer_info.chat_encoder:
        return encode(tokenizer, messages, tools, thinking)
    if tokenizer_info.needs_content_parts:
        messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    options: dict[str, Any] = {"add_generation_prompt": True, "enable_thinking": thinking}
    options |= {"tools": tools} if tools else {}
    return list(tokenizer.apply_chat_template(messages, **options))


def _one_system_prompt(messages: Sequence[Message]) -> list[Message]:
    """Merge the system prompts: many templates read only the first, and silently drop others."""
    leading = list(takewhile(lambda message: message.role == "system", messages))
    rest = [_system_as_user(message) for message in messages[len(leading) :]]
    return [_joined(leading), *rest] if leading else rest


def _users_only(messages: Sequence[Message]) -> list[Message]:
    """Fallback for templates that have no system role, or that need strictly alternating turns."""
    converted = map(_system_as_user, messages)
    runs = ((role, list(run)) for role, run in groupby(converted, lambda message: message.role))
    return [
        message for role, run in runs for message in ([_joined(run)] if role == "user" else run)
    ]


def _system_as_user(message: Message) -> Message:
    return Message(role="user", content=message.content) if message.role == "system" else message


def _joined(messages: Sequence[Message]) -> Message:
    return Message(role=messages[0].role, content="\n\n".join(item.content for item in messages))


def _as_dicts(messages: Sequence[Message], uses_harmony: bool) -> list[dict[str, Any]]:
    """Convert messages to the form that Hugging Face's templates expect."""
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    dicts = []
    for message in messages:
        calls = [
            {"id": call.id, "type": "function", "function": call.model_dump(exclude={"id"})}
            for call in message.tool_calls
        ]
        optional = {
            "reasoning_content": message.reasoning,
            "thinking": uses_harmony and not message.content and message.reasoning,
            "tool_calls": calls,
            "tool_call_id": message.tool_call_id,
            "name": names.get(message.tool_call_id or ""),
        }
        given = {key: value for key, value in optional.items() if value}
        dicts.append({"role": message.role, "content": message.content, **given})
    return dicts
