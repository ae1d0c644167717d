"""A model's chat template, and what it can show. That is found by rendering probe conversations."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from thunderloom.engine.formats.encoders import ChatEncoder, Dicts

_TOOL = {
    "type": "function",
    "function": {
        "name": "probe_tool",
        "description": "probe_description",
        "parameters": {"type": "object", "properties": {"key": {"type": "string"}}},
    },
}
_SYSTEM = {"role": "system", "content": "probe_system"}
_USER = {"role": "user", "content": "probe_user"}
_ANSWER = {"role": "assistant", "content": "probe_answer"}


class ChatTemplate:
    def __init__(self, encode: ChatEncoder, special_tokens: Mapping[str, Any]) -> None:
        self._encode = encode
        self._special_tokens = special_tokens

    def render(self, messages: Dicts, tools: Dicts, variables: Mapping[str, Any]) -> str:
        """A template is the model's own program, and may raise anything."""
        if self._needs_content_parts:
            messages = list(map(_with_content_parts, messages))
        return self._encode(messages, tools, {**self._special_tokens, **variables})

    @cached_property
    def shows_tools(self) -> bool:
        return "probe_description" in self._probe([_USER])

    @cached_property
    def shows_system_prompt(self) -> bool:
        """Mistral Nemo's template loses it after a tool's result."""
        later = self._probe([_SYSTEM, _USER, *self._tool_turn(1)])
        return _SYSTEM["content"] in (later or self._probe([_SYSTEM, _USER]))

    @cached_property
    def shows_later_system_messages(self) -> bool:
        text = self._probe([_USER, _ANSWER, _SYSTEM, _USER])
        return text.find(_SYSTEM["content"]) > text.find(_ANSWER["content"]) >= 0

    @cached_property
    def wants_arguments_as_text(self) -> bool:
        as_object = self._probe([_USER, *_tool_turn(1, as_text=False)])
        is_wrong = "probe_value0" not in as_object or "'probe_value0'}" in as_object
        return is_wrong and "probe_value0" in self._probe([_USER, *_tool_turn(1, as_text=True)])

    @cached_property
    def takes_one_call_a_turn(self) -> bool:
        one, two = (self._probe([_USER, *self._tool_turn(calls)]) for calls in (1, 2))
        return "probe_value0" in one and "probe_value1" not in two

    @cached_property
    def numbers_calls_itself(self) -> bool:
        """Whether it shows an id only in a call's result, and counts the calls of each turn."""
        return self._probe([_USER, *self._tool_turn(1)]).count("probeid00") == 1

    @cached_property
    def moves_text_after_results(self) -> bool:
        """Gemma 4's templates do, and then end the turn that the model should continue."""
        text = self._probe([_USER, *self._tool_turn(1)])
        return text.find(_ANSWER["content"]) > text.find("probe_result") >= 0

    @cached_property
    def wants_reasoning_as_part(self) -> bool:
        parts = [{"type": "thinking", "thinking": "probe_reasoning"}, {"type": "text", "text": "."}]
        call, result = self._tool_turn(1)
        text = self._probe([_USER, call | {"content": parts}, result])
        return "probe_reasoning" in text and "'thinking'" not in text

    @cached_property
    def _needs_content_parts(self) -> bool:
        """Some vision models' templates drop content that is a plain string."""
        plain, as_parts = ([message] for message in (_USER, _with_content_parts(_USER)))
        return all(
            (_USER["content"] not in self._try(plain), _USER["content"] in self._try(as_parts))
        )

    def _tool_turn(self, calls: int) -> Dicts:
        return _tool_turn(calls, self.wants_arguments_as_text)

    def _probe(self, messages: Dicts) -> str:
        is_parts = self._needs_content_parts
        return self._try(list(map(_with_content_parts, messages)) if is_parts else messages)

    def _try(self, messages: Dicts) -> str:
        with suppress(Exception):
            return self._encode(messages, [_TOOL], {**self._special_tokens, "thinking": False})
        return ""


def _with_content_parts(message: dict[str, Any]) -> dict[str, Any]:
    if isinstance(message["content"], str):
        return message | {"content": [{"type": "text", "text": message["content"]}]}
    return message


def _tool_turn(count: int, as_text: bool) -> Dicts:
    calls, results = [], []
    for number in range(count):
        call_id, arguments = f"probeid0{number}", {"key": f"probe_value{number}"}
        function = {
            "name": "probe_tool",
            "arguments": json.dumps(arguments) if as_text else arguments,
        }
        calls.append({"id": call_id, "type": "function", "function": function})
        result = {"role": "tool", "name": "probe_tool", "content": "probe_result"}
        results.append(result | {"tool_call_id": call_id})
    return [_ANSWER | {"tool_calls": calls}, *results]
