"""Fits a conversation to what a template can show, so that no part of it is dropped."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, takewhile
from typing import Any, NamedTuple

from thunderloom.domain.request import Message, ToolCall
from thunderloom.engine.formats.calls import Tags
from thunderloom.engine.formats.chat_format import ChatFormat
from thunderloom.engine.formats.encoders import Dicts
from thunderloom.engine.formats.harmony import Harmony
from thunderloom.engine.inputs.template import ChatTemplate


class _Turn(NamedTuple):
    """A message, and the results of its calls."""

    message: Message
    results: list[Message]


def fit_history(
    messages: Sequence[Message], template: ChatTemplate, chat_format: ChatFormat
) -> list[Message]:
    fitted: list[Message] = []
    for turn in _turns(_fit_system_messages(messages, template)):
        message = _with_own_reasoning(turn.message, chat_format.reasoning)
        if not chat_format.open_call:
            fitted += map(_as_plain_text, (message, *turn.results))
        else:
            fitted += _fit_calls(message, turn.results, template)
    return list(_with_call_ids(fitted, template, chat_format)) if chat_format.call_id else fitted


def alternating(messages: Sequence[Message]) -> list[Message]:
    """For templates that need users and the assistant to take turns, starting with a user."""
    merged: list[Message] = []
    for message in messages:
        before = merged[-1].role if merged else "system"
        if before == "system" and message.role == "assistant":
            merged.append(Message(role="user", content="."))
        if message.role == "system" and merged:
            message = _as_user(message)
        if merged and (before, message.role) in _MERGED:
            message = _joined([merged.pop(), message])
        merged.append(message)
    return merged


def as_dicts(messages: Sequence[Message], template: ChatTemplate, chat_format: ChatFormat) -> Dicts:
    """Convert messages to the form that Hugging Face's templates expect."""
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    dicts = []
    for message in messages:
        content: Any = message.content
        optional = {
            "reasoning_content": message.reasoning,
            "tool_calls": [_call_as_dict(call, template) for call in message.tool_calls],
            "tool_call_id": message.tool_call_id,
            "name": names.get(message.tool_call_id or ""),
        }
        if isinstance(chat_format, Harmony) and message.tool_calls:  # it takes one or the other
            content, optional["thinking"] = "", _paragraphs([message.reasoning, content])
        elif message.reasoning and template.wants_reasoning_as_part:
            thinking = {"type": "thinking", "thinking": message.reasoning}
            content = [thinking, {"type": "text", "text": content}]
        given = {key: value for key, value in optional.items() if value}
        dicts.append({"role": message.role, "content": content, **given})
    return dicts


_MERGED = {("user", "user"), ("tool", "user"), ("assistant", "assistant")}


def _fit_system_messages(messages: Sequence[Message], template: ChatTemplate) -> list[Message]:
    leading = list(takewhile(lambda message: message.role == "system", messages))
    rest = list(messages[len(leading) :])
    if any(message.role == "system" for message in rest):
        rest = rest if template.shows_later_system_messages else list(map(_as_user, rest))
    if leading and not template.shows_system_prompt:
        first_user = rest[:1] if rest and rest[0].role == "user" else []
        return [_as_user(_joined([*leading, *first_user])), *rest[len(first_user) :]]
    return [_joined(leading), *rest] if leading else rest


def _turns(messages: Iterable[Message]) -> list[_Turn]:
    """Most templates match results to calls only by their order."""
    turns: list[_Turn] = []
    for message in messages:
        if message.role != "tool":
            turns.append(_Turn(message, []))
        elif turns and turns[-1].message.tool_calls:
            turns[-1].results.append(message)
        else:  # its call was trimmed from the history
            turns.append(_Turn(_as_plain_text(message), []))
    for message, results in turns:
        order = {call.id: index for index, call in enumerate(message.tool_calls)}
        results.sort(key=lambda result: order.get(result.tool_call_id or "", len(order)))
    return turns


def _with_own_reasoning(message: Message, tags: Tags | None) -> Message:
    """Some clients send an assistant's reasoning back inside its text."""
    if message.role != "assistant" or not (tags and message.content.startswith(tags.open)):
        return message
    reasoning, closed, content = message.content.removeprefix(tags.open).partition(tags.close)
    parts = {"reasoning": reasoning.strip(), "content": content.lstrip("\n")}
    return message.model_copy(update=parts) if closed else message


def _fit_calls(
    message: Message, results: list[Message], template: ChatTemplate
) -> Iterator[Message]:
    if message.tool_calls and message.content and template.moves_text_after_results:
        yield Message(role="assistant", content=message.content)
        message = message.model_copy(update={"content": ""})
    if len(message.tool_calls) > 1 and template.takes_one_call_a_turn:
        for call in message.tool_calls[:-1]:
            yield message.model_copy(update={"tool_calls": (call,)})
            yield from (result for result in results if result.tool_call_id == call.id)
            results = [result for result in results if result.tool_call_id != call.id]
            message = Message(role="assistant", tool_calls=message.tool_calls[1:])
    yield message
    yield from results


def _with_call_ids(
    messages: Iterable[Message], template: ChatTemplate, chat_format: ChatFormat
) -> Iterator[Message]:
    assert chat_format.call_id
    numbers, ids = count(), dict[str | None, str]()
    for message in messages:
        if message.tool_calls and template.numbers_calls_itself:
            numbers = count()
        for call in message.tool_calls:
            ids[call.id] = chat_format.call_id(call.id, call.name, next(numbers))
        calls = tuple(call.model_copy(update={"id": ids[call.id]}) for call in message.tool_calls)
        answered = None
        if message.role == "tool":
            unknown = chat_format.call_id(message.tool_call_id or "", "unknown", 0)
            answered = ids.get(message.tool_call_id, unknown)
        yield message.model_copy(update={"tool_calls": calls, "tool_call_id": answered})


def _as_plain_text(message: Message) -> Message:
    if message.role == "tool":
        update = {"role": "user", "content": f"A tool returned:\n{message.content}"}
        return message.model_copy(update=update | {"tool_call_id": None})
    calls = (f"I called {c.name} with {_json(c.arguments)}." for c in message.tool_calls)
    content = _paragraphs([message.content, *calls])
    return message.model_copy(update={"content": content, "tool_calls": ()})


def _as_user(message: Message) -> Message:
    return message.model_copy(update={"role": "user"}) if message.role == "system" else message


def _joined(messages: Sequence[Message]) -> Message:
    update = {
        "content": _paragraphs(message.content for message in messages),
        "tool_calls": tuple(call for message in messages for call in message.tool_calls),
    }
    return messages[0].model_copy(update=update)


def _call_as_dict(call: ToolCall, template: ChatTemplate) -> dict[str, Any]:
    arguments = _json(call.arguments) if template.wants_arguments_as_text else call.arguments
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
