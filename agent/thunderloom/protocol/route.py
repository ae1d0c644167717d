"""Typed routes. Each names a path, what is sent to it and what comes back."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

from pydantic import TypeAdapter

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import Problem

MAX_MESSAGE_BYTES = 64 << 20  # most of it for pictures, in base64
KEEP_ALIVE_S = 2.0
READ_TIMEOUT_S = 10.0  # after this long without a byte, the other end counts as unreachable

In = TypeVar("In", bound=Frozen)
Out = TypeVar("Out")


class Empty(Frozen):
    pass


class ErrorResponse(Frozen):
    """An error on the wire, where it is a line that starts with `!`."""

    problems: tuple[Problem, ...]


@dataclass(frozen=True)
class Route(Generic[In, Out]):
    name: str
    request_type: type[In]
    response_type: Any

    @property
    def path(self) -> str:
        """The prefix is fixed. `version_check` is what keeps releases apart."""
        return f"/control/1/{self.name}"

    @cached_property
    def response_adapter(self) -> TypeAdapter[Out]:
        return TypeAdapter(self.response_type)


class Call(Route[In, Out]):
    """A route with one response."""


class Stream(Route[In, Out]):
    """A route that responds until either end closes it, which cancels its handler."""


class ByteStream(Stream[In, bytes]):
    """A stream of raw bytes, in pieces of any size. The caller checks that it got them all."""


class Endpoint(Protocol):
    """An agent that routes can be sent to: over HTTP, over TLS or within this process."""

    async def call(self, route: Call[In, Out], message: In) -> Out: ...

    def stream(self, route: Stream[In, Out], message: In) -> AsyncGenerator[Out, None]: ...
