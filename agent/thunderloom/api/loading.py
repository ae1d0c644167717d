"""Holding a model for an API request."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager

from thunderloom.api.models import ServedModel
from thunderloom.domain.on_demand import Loaded, LoadRequest
from thunderloom.domain.problem import Problem
from thunderloom.protocol.on_demand import LOAD, UNLOAD, ModelRef
from thunderloom.protocol.route import Endpoint


@asynccontextmanager
async def holding(
    agent: Endpoint,
    served: ServedModel,
    request: LoadRequest | None,
    on_wait: Callable[[Problem], None] = lambda _: None,
) -> AsyncIterator[Loaded]:
    """With no request, the model was deployed by hand, and stays anyway."""
    if request is None:
        yield Loaded(deployment=served.deployment)
        return
    async with aclosing(agent.stream(LOAD, request)) as events:
        while not isinstance(event := await anext(events), Loaded):
            on_wait(event.problem)
        yield event


async def load_only(agent: Endpoint, served: ServedModel, request: LoadRequest) -> bool:
    """Ollama's request without a prompt, which unloads if `keep_alive` is 0. True if it loaded."""
    if request.keep_alive_s == 0:
        await agent.call(UNLOAD, ModelRef(model=served.model))
        return False
    async with holding(agent, served, request):
        return True
