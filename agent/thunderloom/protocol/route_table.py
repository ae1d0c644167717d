"""Routes bound to their handlers."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from thunderloom.protocol.route import Call, Endpoint, In, Out, Route, Stream


@dataclass(frozen=True)
class Binding:
    route: Route[Any, Any]
    handler: Callable[[Any], AsyncGenerator[Any, None]]


class RouteTable:
    """It is also an `Endpoint`, so an agent calls itself in the same way as its peers."""

    def __init__(self) -> None:
        self.by_path: dict[str, Binding] = {}

    def on_call(self, route: Call[In, Out], handler: Callable[[In], Awaitable[Out]]) -> None:
        async def respond_once(message: In) -> AsyncGenerator[Out, None]:
            yield await handler(message)

        self.by_path[route.path] = Binding(route, respond_once)

    def on_stream(
        self, route: Stream[In, Out], handler: Callable[[In], AsyncGenerator[Out, None]]
    ) -> None:
        self.by_path[route.path] = Binding(route, handler)

    def after_call(self, route: Call[In, Out], observer: Callable[[In, Out], None]) -> None:
        """Show `observer` each request to a bound route that succeeds, with its response."""
        handler = self.by_path[route.path].handler

        async def respond_and_tell(message: In) -> AsyncGenerator[Out, None]:
            async for response in handler(message):
                observer(message, response)
                yield response

        self.by_path[route.path] = Binding(route, respond_and_tell)

    def forward(self, route: Call[In, Out], endpoint: Callable[[], Endpoint]) -> None:
        self.on_call(route, lambda message: endpoint().call(route, message))

    def around_stream(
        self,
        route: Stream[In, Out],
        wrapper: Callable[[In, AsyncGenerator[Out, None]], AsyncGenerator[Out, None]],
    ) -> None:
        """Pass a bound route's responses through `wrapper`, which must close them."""
        handler = self.by_path[route.path].handler
        self.on_stream(route, lambda message: wrapper(message, handler(message)))

    async def call(self, route: Call[In, Out], message: In) -> Out:
        responses: list[Out] = [
            response async for response in self.by_path[route.path].handler(message)
        ]
        return responses[0]

    def stream(self, route: Stream[In, Out], message: In) -> AsyncGenerator[Out, None]:
        return self.by_path[route.path].handler(message)
