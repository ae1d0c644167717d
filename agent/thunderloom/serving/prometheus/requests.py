"""Counts and times the requests that were made through this Mac, by any client."""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from thunderloom.domain.embedding import Embeddings, EmbedRequest
from thunderloom.domain.on_demand import Loaded, LoadEvent, LoadRequest
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Finished, Prefill, ReplyEvent, Result, Token
from thunderloom.domain.status import Status
from thunderloom.protocol import control, embedding, on_demand
from thunderloom.protocol.route_table import RouteTable

NAMESPACE = "thunderloom"

_TOKEN_BUCKETS_S = (0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10)
_REQUEST_BUCKETS_S = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640, 2560)
_REASONS = {"max_tokens": "length", "cancelled": "abort"}


class RequestMetrics:
    def __init__(self, registry: CollectorRegistry, status: Callable[[], Status]) -> None:
        self._status = status
        labels = ["model_name"]
        counter = partial(Counter, labelnames=labels, namespace=NAMESPACE, registry=registry)
        gauge = partial(Gauge, labelnames=labels, namespace=NAMESPACE, registry=registry)
        histogram = partial(
            Histogram,
            labelnames=labels,
            namespace=NAMESPACE,
            registry=registry,
            buckets=_REQUEST_BUCKETS_S,
        )
        self._finished = counter(
            "request_success", "Finished requests.", labelnames=[*labels, "finished_reason"]
        )
        self._failed = counter("request_failure", "Failed requests.", labelnames=[*labels, "code"])
        self._prompt_tokens = counter("prompt_tokens", "Prompt tokens, cached or not.")
        self._generated_tokens = counter("generation_tokens", "Generated tokens.")
        self._cache_queries = counter("prefix_cache_queries", "Tokens sought in the prefix cache.")
        self._cache_hits = counter("prefix_cache_hits", "Tokens found in the prefix cache.")
        self._running = gauge("num_requests_running", "Requests that have left the queue.")
        self._waiting = gauge("num_requests_waiting", "Requests in the queue.")
        self._loading = gauge("num_requests_loading", "Requests whose model is not yet loaded.")
        self._queue_time = histogram("request_queue_time_seconds", "Time in the queue.")
        self._first_token = histogram("time_to_first_token_seconds", "Time to the first token.")
        self._duration = histogram("e2e_request_latency_seconds", "Time to the last token.")
        self._per_token = histogram(
            "inter_token_latency_seconds", "Time between two tokens.", buckets=_TOKEN_BUCKETS_S
        )

    def bind(self, routes: RouteTable) -> None:
        """Call this once the routes are bound."""
        routes.around_stream(control.GENERATE, self._generation)
        routes.around_stream(embedding.EMBED, self._embedding)
        routes.around_stream(on_demand.LOAD, self._load)

    async def _generation(
        self, message: control.Generate, events: AsyncGenerator[ReplyEvent, None]
    ) -> AsyncGenerator[ReplyEvent, None]:
        """Each figure is recorded before its event is passed on, so no reply is ahead of them."""
        deployment = self._status().deployment(message.deployment)
        model, sampling = deployment.model if deployment else "", message.request.sampling
        tokens, per_token = self._generated_tokens.labels(model), self._per_token.labels(model)
        started_s, state = time.monotonic(), self._waiting.labels(model)
        prefill: Prefill | None = None
        sequence, is_over = -1, False
        state.inc()
        try:
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, Token):
                        tokens.inc()
                        if sequence < 0:
                            self._first_token.labels(model).observe(time.monotonic() - started_s)
                        elif event.sequence == sequence and sampling.num_beams == 1:
                            per_token.observe(event.latency_ms / 1000)
                        sequence = event.sequence
                    elif isinstance(event, Prefill):
                        if prefill is None:
                            self._queue_time.labels(model).observe(time.monotonic() - started_s)
                            state.dec()
                            (state := self._running.labels(model)).inc()
                        prefill = event
                    elif isinstance(event, Finished):
                        if event.sequence == 0:
                            self._count_prompt(model, event.result)
                        reason = _REASONS.get(event.result.finish_reason, "stop")
                        if reason == "abort" or event.sequence + 1 == sampling.num_sequences:
                            is_over = True
                            self._finish(model, reason, started_s)
                    yield event
        except ThunderloomError as error:
            is_over = True
            self._failed.labels(model, error.code).inc()
            raise
        finally:
            state.dec()
            if not is_over:  # the client left
                self._finish(model, "abort", started_s)

    async def _embedding(
        self, request: EmbedRequest, parts: AsyncGenerator[Embeddings, None]
    ) -> AsyncGenerator[Embeddings, None]:
        model, started_s = request.model, time.monotonic()
        try:
            with self._running.labels(model).track_inprogress():
                async with aclosing(parts):
                    async for part in parts:
                        self._prompt_tokens.labels(model).inc(part.tokens)
                        yield part
        except ThunderloomError as error:
            self._failed.labels(model, error.code).inc()
            raise
        self._finish(model, "stop", started_s)

    async def _load(
        self, request: LoadRequest, events: AsyncGenerator[LoadEvent, None]
    ) -> AsyncGenerator[LoadEvent, None]:
        async with aclosing(events):
            try:
                with self._loading.labels(request.model).track_inprogress():
                    while not isinstance(event := await anext(events), Loaded):
                        yield event
            except ThunderloomError as error:
                self._failed.labels(request.model, error.code).inc()
                raise
            yield event
            await anext(events, None)

    def _count_prompt(self, model: str, result: Result) -> None:
        self._prompt_tokens.labels(model).inc(result.prompt_tokens)
        self._cache_queries.labels(model).inc(result.prompt_tokens)
        self._cache_hits.labels(model).inc(result.cached_tokens)

    def _finish(self, model: str, reason: str, started_s: float) -> None:
        self._finished.labels(model, reason).inc()
        if reason != "abort":
            self._duration.labels(model).observe(time.monotonic() - started_s)
