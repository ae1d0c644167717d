"""One API request's embeddings on the cluster."""

import asyncio
import time
from contextlib import aclosing

from thunderloom.api.dialects.embeddings import Embedded, EmbeddingBody
from thunderloom.api.errors import ApiError, Json
from thunderloom.api.loading import load_only
from thunderloom.api.models import ServedModel
from thunderloom.api.request_log import OpenRecord
from thunderloom.domain.embedding import Embeddings, EmbedRequest
from thunderloom.domain.on_demand import LoadRequest
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.embedding import EMBED
from thunderloom.protocol.route import Endpoint


async def embed(
    agent: Endpoint, served: ServedModel, body: EmbeddingBody, record: OpenRecord
) -> Json:
    started_s, settings = time.monotonic(), body.settings()
    width = served.stored.hidden_size if served.stored else None
    if width and (settings["dimensions"] or 0) > width:
        raise ApiError(400, f"{served.id} has only {width} dimensions.", "dimensions")
    parts: list[Embeddings] = []
    try:
        if body.texts:
            request = EmbedRequest(model=served.model, texts=body.texts, **settings)
            async with aclosing(agent.stream(EMBED, request)) as stream:
                parts = [part async for part in stream]
        else:
            wanted = LoadRequest(model=served.model, keep_alive_s=settings["keep_alive_s"])
            await load_only(agent, served, wanted)
    except ThunderloomError as error:
        field = error.problems[0].field
        raise ApiError.of(error, field and field.replace("texts", body.INPUT_FIELD)) from error
    total_ms = (time.monotonic() - started_s) * 1000
    embedded = Embedded(
        model=served.id,
        vectors=[vector for part in parts for vector in part.vectors],
        tokens=sum(part.tokens for part in parts),
        total_ms=total_ms,
        load_ms=sum(part.load_ms for part in parts) if parts else total_ms,
    )
    record.succeed("Embedded", embedded.tokens)
    return await asyncio.to_thread(body.reply, embedded)
