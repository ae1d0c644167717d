"""An embedding request, on the Mac that was asked: it holds the model, and sends it jobs."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from thunderloom.cluster.peers import Peers
from thunderloom.domain.embedding import Embeddings, EmbedRequest
from thunderloom.domain.model import ModelSource
from thunderloom.domain.on_demand import Loaded, LoadEvent, LoadRequest
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.embedding import RUN_JOB, TEXTS_PER_JOB, EmbedJob

_ATTEMPTS = 3
_REPORT_DELAY_S = 1.0  # for the loader to hear that a worker or its Mac has gone


async def embed(
    load: Callable[[LoadRequest], AsyncGenerator[LoadEvent, None]],
    peers: Peers,
    request: EmbedRequest,
) -> AsyncGenerator[Embeddings, None]:
    """If the worker or its Mac is lost, the model is loaded again for the texts that remain."""
    wanted, done = LoadRequest(model=request.model, keep_alive_s=request.keep_alive_s), 0
    for attempt in range(1, _ATTEMPTS + 1):
        started_s = time.monotonic()
        try:
            async with aclosing(load(wanted)) as events:
                loaded = await anext(event async for event in events if isinstance(event, Loaded))
                if loaded.node is None:
                    cause = f"{ModelSource(ref=request.model).name} is not an embedding model."
                    raise ThunderloomError.in_field("model", cause, "Name one that is.")
                load_ms = (time.monotonic() - started_s) * 1000
                while texts := request.texts[done : done + TEXTS_PER_JOB]:
                    job = EmbedJob(**dict(request) | {"texts": texts}, first_index=done)
                    part = await peers.endpoint_by_name(loaded.node).call(RUN_JOB, job)
                    yield part.model_copy(update={"load_ms": load_ms})
                    done, load_ms = done + len(texts), 0
                return
        except ThunderloomError as error:
            if attempt == _ATTEMPTS or error.code not in ("unreachable", "worker", "stopped"):
                raise
            await asyncio.sleep(attempt * _REPORT_DELAY_S)
