"""What a request allows a reply to be, and the parts that a parser finds in it."""

import hashlib
from dataclasses import dataclass, field
from itertools import count

from pydantic import ValidationError
from pydantic_core import from_json

from thunderloom.domain.request import JsonObject, Request, Tool, ToolCall, ToolCallDelta
from thunderloom.engine.formats.scanner import ParseError
from thunderloom.engine.formats.schema import Schema


@dataclass(frozen=True)
class ReplyRules:
    tools: tuple[Tool, ...] = ()  # those that may be called
    is_subset: bool = False  # the prompt shows other tools too
    must_call: bool = False
    one_call_only: bool = False
    json_schema: JsonObject | None = None

    @classmethod
    def of(cls, request: Request) -> "ReplyRules":
        names = request.allowed_tools
        return cls(
            tuple(tool for tool in request.tools if names is None or tool.name in names),
            is_subset=names is not None,
            must_call=request.must_call_tool,
            one_call_only=not request.parallel_tool_calls,
            json_schema=None if request.must_call_tool else request.json_schema,
        )

    @property
    def needs_grammar(self) -> bool:
        is_strict = any(tool.strict for tool in self.tools)
        return is_strict or self.is_subset or self.must_call or self.json_schema is not None

    def tool(self, name: str) -> Tool | None:
        return next((tool for tool in self.tools if tool.name == name), None)

    def schema_of(self, name: str) -> Schema:
        tool = self.tool(name)
        return Schema.of(tool.parameters if tool else {})


@dataclass
class ParsedDelta:
    text: str = ""
    reasoning: str = ""
    call_deltas: list[ToolCallDelta] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)


class OneCallDoneError(Exception):
    """The only call that the request allows is complete, so the reply ends."""


class ParsedReply:
    """Collects a parser's output until it is taken."""

    def __init__(self, rules: ReplyRules, id_seed: str) -> None:
        """Call ids depend only on `id_seed`, so that a resumed reply continues the same call."""
        self.rules = rules
        self.is_reasoning = False
        self._id_seed = id_seed
        self._numbers = count()
        self._delta = ParsedDelta()
        self._call = ToolCallDelta(id="", name="")
        self._arguments: list[str] = []

    def take(self) -> ParsedDelta:
        delta, self._delta = self._delta, ParsedDelta()
        return delta

    def text(self, piece: str) -> None:
        self._delta.text += piece

    def reasoning(self, piece: str) -> None:
        self._delta.reasoning += piece

    def begin_call(self, name: str) -> None:
        if not name or (self.rules.is_subset and not self.rules.tool(name)):
            raise ParseError(f"{name!r} is not a tool that it may call")
        digest = hashlib.sha256(f"{self._id_seed}:{next(self._numbers)}".encode()).hexdigest()
        self._call, self._arguments = ToolCallDelta(id=f"call_{digest[:24]}", name=name), []
        self._delta.call_deltas.append(self._call)

    def arguments(self, piece: str) -> None:
        """Append to the JSON text of the current call's arguments."""
        self._arguments.append(piece)
        deltas = self._delta.call_deltas
        if deltas and deltas[-1].id == self._call.id:
            piece = deltas.pop().arguments + piece
        deltas.append(self._call.model_copy(update={"arguments": piece}))

    def end_call(self) -> None:
        try:
            arguments = from_json("".join(self._arguments), allow_inf_nan=False)
            call = ToolCall(id=self._call.id, name=self._call.name, arguments=arguments)
        except ValidationError as error:
            raise ParseError(f"its arguments are unusable: {error.errors()[0]['msg']}") from error
        except ValueError as error:
            raise ParseError(f"its arguments are not valid JSON: {error}") from error
        self._delta.tool_calls.append(call)
        if self.rules.one_call_only:
            raise OneCallDoneError
