"""The streaming parser that separates text, reasoning and tool calls, and finds stop sequences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from thunderloom.domain.request import ToolCall
from thunderloom.engine.formats.chat_format import ChatFormat, State, after_header


@dataclass
class ParsedDelta:
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)


class OutputParser:
    """Buffers any suffix that could still become a marker, so that no partial marker is emitted."""

    def __init__(self, chat_format: ChatFormat) -> None:
        self.state = chat_format.initial
        self.stops: Sequence[str] = ()
        self.stopped_by: str | None = None
        self._chat_format = chat_format
        self._buffer = ""
        self._header = self._call = ""
        self._after_marker = False  # white space that follows one is only layout

    def add(self, piece: str) -> ParsedDelta:
        self._buffer += piece if self.stopped_by is None else ""
        delta = ParsedDelta()
        while self.stopped_by is None:
            transitions = self._transitions()
            markers = [*transitions, *(self.stops if self.state in ("start", "text") else ())]
            hits = [(at, marker) for marker in markers if (at := self._buffer.find(marker)) >= 0]
            if not hits:
                self._emit(delta, len(self._buffer) - self._partial_marker_length(markers))
                break
            at, marker = min(hits)
            self._emit(delta, at)
            self._buffer = self._buffer.removeprefix(marker)
            if marker in transitions:
                self._transition(delta, transitions[marker])
            else:
                self.stopped_by, self._buffer = marker, ""
        return delta

    def finish(self, piece: str, is_complete: bool) -> ParsedDelta:
        """`is_complete`: EOS was sampled, which closes a tool call. A truncated call is text."""
        delta = self.add(piece)
        self._emit(delta, len(self._buffer))
        if is_complete:
            self._transition(delta, "text")
        delta.text += self._call
        return delta

    def _transitions(self) -> Mapping[str, State | None]:
        transitions = self._chat_format.transitions.get(self.state, {})
        begun = self._buffer.lstrip()
        if self.state == "start" and not any(m.startswith(begun[: len(m)]) for m in transitions):
            return self._chat_format.transitions["text"]
        return transitions

    def _transition(self, delta: ParsedDelta, target: State | None) -> None:
        if self.state == "tool":
            self._parse_call(delta)
        self.state, self._after_marker = target or after_header(self._header), True
        if self.state == "header":
            self._header = ""

    def _parse_call(self, delta: ParsedDelta) -> None:
        body, self._call = self._call, ""
        try:
            parsed = self._chat_format.parse_calls(self._header, body)
            calls = [
                ToolCall(name=call["name"], arguments=call.get("arguments") or {})
                for call in (parsed if isinstance(parsed, list) else [parsed])
            ]
            # A call that cannot be sent, such as one with a lone surrogate, must fail here.
            delta.tool_calls += [ToolCall.model_validate_json(c.model_dump_json()) for c in calls]
        except Exception:  # each of mlx-lm's parsers fails in its own way
            calls = []
        if not calls:
            delta.text += body

    def _partial_marker_length(self, markers: Sequence[str]) -> int:
        longest = min(len(self._buffer), max(map(len, markers), default=0))
        endings = (self._buffer[-size:] for size in range(longest, 0, -1))
        return next((len(end) for end in endings if any(m.startswith(end) for m in markers)), 0)

    def _emit(self, delta: ParsedDelta, size: int) -> None:
        piece, self._buffer = self._buffer[:size], self._buffer[size:]
        if self._after_marker and self.state in ("text", "reasoning"):
            piece = piece.lstrip()
            self._after_marker = not piece
        if self.state == "header":
            self._header += piece
        elif self.state == "tool":
            self._call += piece
        elif self.state == "reasoning":
            delta.reasoning += piece
        else:
            delta.text += piece
            self.state = "text" if piece.strip() else self.state
