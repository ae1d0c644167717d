"""The base class of every dialect's reply encoder, and server-sent events."""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.problem import Problem
from thunderloom.domain.request import Finished, Prefill, ReplyEvent, Token, ToolCall, ToolCallDelta

Frames = Iterator[bytes]


class ReplyEncoder(ABC):
    """Encodes a reply's events as server-sent events, and also collects them into one JSON body."""

    CONTENT_TYPE: ClassVar[str] = "text/event-stream; charset=utf-8"

    def __init__(self) -> None:
        self._in_sequence = False
        self._arguments: dict[str, str] = {}  # each call's JSON so far, exactly as written, by id

    def add(self, event: ReplyEvent) -> Frames:
        if not self._in_sequence:
            self._in_sequence = True
            yield from self._begin(event if isinstance(event, Prefill) else None)
        if isinstance(event, Token):
            yield from self._add_token(event)
        elif isinstance(event, Finished):
            self._in_sequence = False
            yield from self._finish(event)

    def explain(self, problem: Problem) -> Frames:
        """A comment, which clients skip, and which a person reading the stream can see."""
        yield f": {' '.join(problem.cause.split())}\n\n".encode()

    @abstractmethod
    def end(self) -> Frames:
        """The frames that close the stream, after every sequence has finished."""

    @abstractmethod
    def body(self) -> Json:
        """The complete body, for a client that does not stream."""

    @abstractmethod
    def keep_alive(self) -> Frames: ...

    @abstractmethod
    def fail(self, error: ApiError) -> Frames: ...

    @abstractmethod
    def _begin(self, prefill: Prefill | None) -> Frames:
        """The frames that start each sequence."""

    @abstractmethod
    def _token(self, token: Token) -> Frames:
        """The frames for its reasoning, its text and its log-probability."""

    @abstractmethod
    def _finish(self, finished: Finished) -> Frames:
        """A call that is still open was cut off."""

    def _begin_call(self, call: ToolCallDelta) -> Frames:
        yield from ()

    def _add_arguments(self, call: ToolCallDelta) -> Frames:
        yield from ()

    def _end_call(self, call: ToolCall) -> Frames:
        yield from ()

    def _add_token(self, token: Token) -> Frames:
        """One token can end a call, have text, and begin another call."""
        complete = {call.id: call for call in token.tool_calls}
        begun = [delta for delta in token.call_deltas if delta.id not in self._arguments]
        for delta in token.call_deltas[: len(token.call_deltas) - len(begun)]:
            yield from self._continue_call(delta)
        for call_id in complete.keys() & self._arguments.keys():
            yield from self._end_call(complete[call_id])
        yield from self._token(token)
        for delta in begun:
            self._arguments[delta.id] = ""
            yield from self._begin_call(delta)
            yield from self._continue_call(delta)
            if delta.id in complete:
                yield from self._end_call(complete[delta.id])

    def _continue_call(self, delta: ToolCallDelta) -> Frames:
        if delta.arguments:
            self._arguments[delta.id] += delta.arguments
            yield from self._add_arguments(delta)


def frame(data: Json) -> bytes:
    """One server-sent event. Its name is the data's `type`, if it has one."""
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)
