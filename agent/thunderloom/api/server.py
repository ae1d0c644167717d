"""The API's HTTP routes. They reach models only through the agent's control routes."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Counter, generate_latest

from thunderloom.api.access import check_key, check_source, cors_headers
from thunderloom.api.body import MAX_BODY_BYTES, read_body
from thunderloom.api.delivery import KeepAliveTiming, send_json, send_stream, send_when_done
from thunderloom.api.dialects.chat import ChatCompletionRequest
from thunderloom.api.dialects.completions import CompletionRequest
from thunderloom.api.dialects.embeddings import (
    EmbeddingBody,
    OllamaEmbeddingsRequest,
    OllamaEmbedRequest,
    OpenAIEmbeddingRequest,
)
from thunderloom.api.dialects.messages import MessagesRequest
from thunderloom.api.dialects.ollama import OllamaChatRequest, OllamaGenerateRequest, OllamaRequest
from thunderloom.api.dialects.request import ApiBody, ApiRequest
from thunderloom.api.dialects.responses import ResponsesRequest
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.directory import ModelDirectory
from thunderloom.api.embedding import embed
from thunderloom.api.errors import ApiError, Json
from thunderloom.api.generation import Generation
from thunderloom.api.loading import load_only
from thunderloom.api.models import ServedModel, describe_model, list_models
from thunderloom.api.ollama_models import OllamaModelRoutes
from thunderloom.api.request_log import OpenRecord, RequestLog
from thunderloom.domain.api import ApiSettings
from thunderloom.domain.on_demand import LoadRequest, ModelKind
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol import control
from thunderloom.protocol.route import Empty, Endpoint

DIALECTS: dict[str, type[ApiRequest]] = {
    "/v1/chat/completions": ChatCompletionRequest,
    "/v1/completions": CompletionRequest,
    "/v1/responses": ResponsesRequest,
    "/v1/messages": MessagesRequest,
    "/api/chat": OllamaChatRequest,
    "/api/generate": OllamaGenerateRequest,
}
EMBEDDING_DIALECTS: dict[str, type[EmbeddingBody]] = {
    "/v1/embeddings": OpenAIEmbeddingRequest,
    "/api/embed": OllamaEmbedRequest,
    "/api/embeddings": OllamaEmbeddingsRequest,
}

_BACKLOG = 1024  # a burst of clients can be larger than the queue
_Body = TypeVar("_Body", bound=ApiBody)
_log = logging.getLogger(__name__)


class ApiServer:
    def __init__(
        self,
        agent: Endpoint,
        settings: Callable[[], ApiSettings],
        timing: KeepAliveTiming | None = None,
    ) -> None:
        self._agent = agent
        self._settings = settings
        self._timing = timing or KeepAliveTiming()
        self.log = RequestLog()
        self._running: set[Generation] = set()
        self._directory = ModelDirectory(agent, settings)
        self._registry = CollectorRegistry()
        self._responses = Counter(
            "thunderloom_http_requests",
            "Answered HTTP requests.",
            ["handler", "status"],
            registry=self._registry,
        )

    @asynccontextmanager
    async def serving(self, listeners: Sequence[socket.socket]) -> AsyncIterator[None]:
        runner = web.AppRunner(
            self._application(), handler_cancellation=True, access_log=None, shutdown_timeout=1.0
        )
        await runner.setup()
        try:
            for listener in listeners:
                await web.SockSite(runner, listener, backlog=_BACKLOG).start()
            yield
        finally:
            for generation in self._running:
                generation.interrupt(
                    ApiError(503, "The API was turned off, or its address changed.")
                )
            await runner.cleanup()

    def _application(self) -> web.Application:
        application = web.Application(
            middlewares=[self._count_response, _format_errors, self._check_access],
            client_max_size=MAX_BODY_BYTES,
        )
        application.on_response_prepare.append(self._add_cors_headers)
        routes = application.router
        routes.add_get("/health", self._health)
        routes.add_get("/metrics", self._metrics)
        routes.add_get("/v1/models", self._models)
        routes.add_get("/v1/models/{name:.+}", self._model)
        routes.add_post("/v1/messages/count_tokens", partial(self._count, MessagesRequest, {}))
        counted = {"object": "response.input_tokens"}
        routes.add_post(
            "/v1/responses/input_tokens", partial(self._count, ResponsesRequest, counted)
        )
        for path, dialect in DIALECTS.items():
            routes.add_post(path, partial(self._generate, dialect))
        for path, embedding_dialect in EMBEDDING_DIALECTS.items():
            routes.add_post(path, partial(self._embed, embedding_dialect))
        OllamaModelRoutes(self._agent, self._directory).add_to(routes)
        return application

    @web.middleware
    async def _check_access(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        check_source(request.headers, self._settings())
        if request.method == "OPTIONS":  # a CORS preflight, which carries no key
            return web.Response(status=204)
        if request.path != "/health":
            check_key(request.headers, self._settings())
        return await handler(request)

    async def _add_cors_headers(self, http: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(cors_headers(http.headers, self._settings()))

    @web.middleware
    async def _count_response(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        response, resource = await handler(request), request.match_info.route.resource
        self._responses.labels(resource.canonical if resource else "other", response.status).inc()
        return response

    async def _health(self, _: web.Request) -> web.Response:
        if not self._settings().on_demand:
            deployment = (await self._directory.choose("")).deployment
            if deployment and deployment.state != "ready":
                raise ApiError(503, f"{deployment.model} is still loading.")
        return web.json_response({"status": "ok"})

    async def _metrics(self, _: web.Request) -> web.Response:
        cluster = await self._agent.call(control.METRICS, Empty())
        body = cluster.encode() + generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _models(self, _: web.Request) -> web.Response:
        return web.json_response(list_models(await self._directory.listed()))

    async def _model(self, http: web.Request) -> web.Response:
        served = await self._directory.choose(http.match_info["name"])
        return web.json_response(describe_model(served))

    async def _count(
        self, dialect: type[ApiRequest], envelope: Json, http: web.Request
    ) -> web.StreamResponse:
        async def count() -> Json:
            return envelope | {"input_tokens": await generation.count_tokens()}

        record = OpenRecord(http.path, http.headers)
        body, served = await self._read(dialect, http, "chat", record)
        generation = await self._prepare(body, served, http, record)
        return await send_when_done(http, count(), self._timing)

    async def _generate(self, dialect: type[ApiRequest], http: web.Request) -> web.StreamResponse:
        with self.log.recording(http.path, http.headers) as record:
            body, served = await self._read(dialect, http, "chat", record)
            if isinstance(body, OllamaRequest) and body.only_loads:
                work = self._load(body, served, record)
                return await send_when_done(http, work, self._timing, filler=b" ")  # one line
            send = send_stream if body.stream else send_json
            async with await self._prepare(body, served, http, record) as generation:
                self._running.add(generation)
                try:
                    return await send(http, generation, body.encoder(served.id), self._timing)
                finally:
                    self._running.remove(generation)

    async def _embed(self, dialect: type[EmbeddingBody], http: web.Request) -> web.StreamResponse:
        with self.log.recording(http.path, http.headers) as record:
            body, served = await self._read(dialect, http, "embedding", record)
            work = embed(self._agent, served, body, record)
            return await send_when_done(http, work, self._timing)

    async def _load(self, body: OllamaRequest, served: ServedModel, record: OpenRecord) -> Json:
        wanted = self._directory.load_request(served, body.context_tokens, body.keep_alive_s)
        wanted = wanted or LoadRequest(model=served.model, keep_alive_s=body.keep_alive_s)
        try:
            is_loaded = await load_only(self._agent, served, wanted)
        except ThunderloomError as error:
            field = error.problems[0].field
            raise ApiError.of(error, field and body.client_field_name(field)) from error
        record.succeed("Loaded" if is_loaded else "Unloaded")
        return body.encoder(served.id).without_reply("load" if is_loaded else "unload")

    async def _read(
        self, dialect: type[_Body], http: web.Request, kind: ModelKind, record: OpenRecord
    ) -> tuple[_Body, ServedModel]:
        body = await asyncio.to_thread(dialect.read, await read_body(http))
        is_any_kind = isinstance(body, OllamaRequest) and body.only_loads  # as `ollama stop` sends
        served = await self._directory.choose(body.model, None if is_any_kind else kind)
        record.model = served.model
        return body, served

    async def _prepare(
        self, body: ApiRequest, served: ServedModel, http: web.Request, record: OpenRecord
    ) -> Generation:
        translation = Translation.for_client(http.headers)
        translation.sees_pictures, record.left_out = served.sees_pictures, translation.left_out
        # In a thread, since the body may have a PDF or pictures.
        request = await asyncio.to_thread(body.to_request, translation)
        if served.is_by_hand and body.keep_alive_s is not None and body.keep_alive_s >= 0:
            translation.leave_out("keep_alive, for a model that was deployed by hand")
        load = self._directory.load_request(served, body.context_tokens, body.keep_alive_s)
        return Generation(self._agent, served, load, body, request, record)


@web.middleware
async def _format_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as refusal:
        error = refusal
    except web.HTTPClientError as refusal:
        error = ApiError(refusal.status, f"{refusal.reason}: {request.method} {request.path}")
    except ThunderloomError as refusal:
        error = ApiError.of(refusal)
    except Exception as fault:
        _log.exception("%s failed", request.path)
        error = ApiError.of(ThunderloomError.unexpected(fault))
    return web.json_response(error.for_client(request.path, request.headers), status=error.status)
