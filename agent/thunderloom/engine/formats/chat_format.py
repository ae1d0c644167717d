"""Chat formats: how a model marks reasoning and tool calls, as a state machine over its text."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from mlx_lm.tokenizer_utils import TokenizerWrapper

# In `start`, no text has come yet. A `header` says what the next part is, and is never shown.
State = Literal["start", "text", "reasoning", "tool", "header"]

HARMONY_MARKERS = ("<|channel|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>")

_RECIPIENT = re.compile(r"to=(?:functions\.)?([^\s<]+)")


def _no_calls(header: str, body: str) -> Any:
    return []


@dataclass(frozen=True)
class ChatFormat:
    """The default is plain text."""

    initial: State = "text"
    # The next state, by state and marker. None: the header that was just read decides.
    transitions: Mapping[State, Mapping[str, State | None]] = field(default_factory=dict)
    parse_calls: Callable[[str, str], Any] = _no_calls  # one or a list of {name, arguments}
    # Prompt suffixes that put the model into each state.
    open_reasoning: str = ""
    open_answer: str = ""
    open_call: str = ""


def after_header(header: str) -> State:
    return "tool" if _RECIPIENT.search(header) else "reasoning" if "analysis" in header else "text"


def harmony_format() -> ChatFormat:
    """gpt-oss's format, for which mlx-lm has no parser: messages, each with a header."""

    def parse_call(header: str, body: str) -> Any:
        return {"name": _RECIPIENT.findall(header)[0], "arguments": json.loads(body)}

    ends: dict[str, State | None] = dict.fromkeys(HARMONY_MARKERS[2:], "header")
    return ChatFormat(
        initial="header",
        transitions={
            "header": {"<|message|>": None},
            "text": ends,
            "reasoning": ends,
            "tool": ends,
        },
        parse_calls=parse_call,
        open_reasoning="<|channel|>analysis<|message|>",
        open_answer="<|channel|>final<|message|>",
        open_call="<|channel|>commentary to=functions.",
    )


def tagged_format(tokenizer: TokenizerWrapper, tools: list[dict[str, Any]]) -> ChatFormat:
    """The format of paired tags that mlx-lm detects. With no tools, a call is plain text."""
    text: dict[str, State | None] = dict.fromkeys(tokenizer.structural_markers, "text")
    transitions: dict[State, dict[str, State | None]] = {"text": text}
    calls = bool(tools and tokenizer.has_tool_calling)
    if calls:
        text[tokenizer.tool_call_start] = "tool"
        transitions["tool"] = {tokenizer.tool_call_end: "text"} if tokenizer.tool_call_end else {}
    transitions["start"] = dict(text)
    if tokenizer.has_thinking:  # only at the start: later, the tag is being quoted
        transitions["start"][tokenizer.think_start] = "reasoning"
        transitions["reasoning"] = {tokenizer.think_end: "text"}
    return ChatFormat(
        initial="start",
        transitions=transitions,
        parse_calls=lambda _, body: tokenizer.tool_parser(body, tools),
        open_reasoning=tokenizer.think_start or "",
        open_call=tokenizer.tool_call_start if calls else "",
    )
