"""The base class of every dialect's reply encoder, and server-sent events."""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator

from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import Finished, Prefill, ReplyEvent, Token

Frames = Iterator[bytes]


class ReplyEncoder(ABC):
    """Encodes a reply's events as server-sent events, and also collects them into one JSON body."""

    def __init__(self) -> None:
        self._in_sequence = False

    def add(self, event: ReplyEvent) -> Frames:
        if not self._in_sequence:
            self._in_sequence = True
            yield from self._begin(event if isinstance(event, Prefill) else None)
        if isinstance(event, Token):
            yield from self._token(event)
        elif isinstance(event, Finished):
            self._in_sequence = False
            yield from self._finish(event)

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
    def _token(self, token: Token) -> Frames: ...

    @abstractmethod
    def _finish(self, finished: Finished) -> Frames: ...


def frame(data: Json) -> bytes:
    """One server-sent event. Its name is the data's `type`, if it has one."""
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)
