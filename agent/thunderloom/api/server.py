"""The API's HTTP routes. They reach models only through the agent's control routes."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from thunderloom.api.access import check_key, check_source, cors_headers
from thunderloom.api.body import MAX_BODY_BYTES, read_body
from thunderloom.api.delivery import KeepAliveTiming, send_json, send_stream
from thunderloom.api.dialects.chat import ChatCompletionRequest
from thunderloom.api.dialects.completions import CompletionRequest
from thunderloom.api.dialects.messages import MessagesRequest
from thunderloom.api.dialects.request import ApiRequest
from thunderloom.api.dialects.responses import ResponsesRequest
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.errors import ApiError, Json
from thunderloom.api.generation import Generation
from thunderloom.api.models import choose_deployment, describe_model, list_models
from thunderloom.api.request_log import OpenRecord, RequestLog
from thunderloom.domain.api import ApiSettings
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol import control
from thunderloom.protocol.route import Empty, Endpoint

DIALECTS: dict[str, type[ApiRequest]] = {
    "/v1/chat/completions": ChatCompletionRequest,
    "/v1/completions": CompletionRequest,
    "/v1/responses": ResponsesRequest,
    "/v1/messages": MessagesRequest,
}

_BACKLOG = 1024  # a burst of clients can be larger than the queue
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
            middlewares=[_format_errors, self._check_access], client_max_size=MAX_BODY_BYTES
        )
        application.on_response_prepare.append(self._add_cors_headers)
        routes = application.router
        routes.add_get("/health", self._health)
        routes.add_get("/v1/models", self._models)
        routes.add_get("/v1/models/{name:.+}", self._model)
        routes.add_post("/v1/messages/count_tokens", partial(self._count, MessagesRequest, {}))
        counted = {"object": "response.input_tokens"}
        routes.add_post(
            "/v1/responses/input_tokens", partial(self._count, ResponsesRequest, counted)
        )
        for path, dialect in DIALECTS.items():
            routes.add_post(path, partial(self._generate, dialect))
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

    async def _health(self, _: web.Request) -> web.Response:
        deployment = await self._choose("")
        if deployment.state != "ready":
            raise ApiError(503, f"{deployment.model} is still loading.")
        return web.json_response({"status": "ok"})

    async def _models(self, _: web.Request) -> web.Response:
        return web.json_response(list_models(await self._deployments()))

    async def _model(self, http: web.Request) -> web.Response:
        return web.json_response(describe_model(await self._choose(http.match_info["name"])))

    async def _count(
        self, dialect: type[ApiRequest], envelope: Json, http: web.Request
    ) -> web.Response:
        _, generation = await self._prepare(dialect, http, OpenRecord(http.path, http.headers))
        return web.json_response(envelope | {"input_tokens": await generation.count_tokens()})

    async def _generate(self, dialect: type[ApiRequest], http: web.Request) -> web.StreamResponse:
        with self.log.recording(http.path, http.headers) as record:
            api_request, generation = await self._prepare(dialect, http, record)
            send = send_stream if api_request.stream else send_json
            async with generation:
                self._running.add(generation)
                try:
                    encoder = api_request.encoder(generation.model)
                    return await send(http, generation, encoder, self._timing)
                finally:
                    self._running.remove(generation)

    async def _prepare(
        self, dialect: type[ApiRequest], http: web.Request, record: OpenRecord
    ) -> tuple[ApiRequest, Generation]:
        body, translation = await read_body(http), Translation.for_client(http.headers)
        api_request = await asyncio.to_thread(dialect.read, body)
        deployment = await self._choose(api_request.model)
        translation.sees_pictures = deployment.sees_pictures
        # In a thread, since the body may have a PDF or pictures.
        request = await asyncio.to_thread(api_request.to_request, translation)
        record.model, record.left_out = deployment.model, translation.left_out
        return api_request, Generation(self._agent, deployment, api_request, request, record)

    async def _choose(self, name: str) -> Deployment:
        return choose_deployment(await self._deployments(), name, self._settings().default_model)

    async def _deployments(self) -> tuple[Deployment, ...]:
        return (await self._agent.call(control.STATUS, Empty())).deployments


@web.middleware
async def _format_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as refusal:
        error = refusal
    except web.HTTPClientError as refusal:
        error = ApiError(refusal.status, f"{refusal.reason}: {request.method} {request.path}")
    except Exception as fault:
        _log.exception("%s failed", request.path)
        error = ApiError.of(ThunderloomError.unexpected(fault))
    return web.json_response(error.for_client(request.path, request.headers), status=error.status)
