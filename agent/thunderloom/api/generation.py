"""One API request's generation on the cluster, which lasts while its client is connected."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import Self

from thunderloom.api.dialects.request import ApiRequest
from thunderloom.api.errors import ApiError, ContextOverflowError
from thunderloom.api.loading import holding
from thunderloom.api.models import ServedModel
from thunderloom.api.request_log import OpenRecord
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.on_demand import LoadRequest
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.request import Finished, Interrupted, ReplyEvent, Request
from thunderloom.protocol import control
from thunderloom.protocol.route import Endpoint

_COUNT_TIMEOUT_S = 3.0
_MAX_UNREAD_EVENTS = 64

_log = logging.getLogger(__name__)


class Generation:
    """An async context manager. Leaving it closes the stream, which aborts the request."""

    def __init__(
        self,
        agent: Endpoint,
        served: ServedModel,
        load: LoadRequest | None,
        api_request: ApiRequest,
        request: Request,
        record: OpenRecord,
    ) -> None:
        self.model = served.id
        self.waits_for: Problem | None = None
        self._record = record
        self._agent = agent
        self._served = served
        self._load = load
        self._deployment: Deployment | None = None  # once the model is loaded
        self._api_request = api_request
        self._request = request.model_copy(update={"from_api": True})
        self._unfinished = request.sampling.num_sequences
        self._inbox: asyncio.Queue[ReplyEvent | ApiError] = asyncio.Queue()
        self._room = asyncio.Semaphore(_MAX_UNREAD_EVENTS)  # then the session pauses the reply

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    @property
    def is_finished(self) -> bool:
        return self._unfinished == 0

    @property
    def has_event(self) -> bool:
        return not self._inbox.empty()

    async def next_event(self, timeout_s: float | None) -> ReplyEvent | None:
        """The next event, or None on a timeout."""
        try:
            async with nullcontext() if self.has_event else asyncio.timeout(timeout_s):
                event = await self._inbox.get()
        except TimeoutError:
            return None
        if isinstance(event, ApiError):
            self._record.fail(event)
            raise event
        self._room.release()
        self._record.add(event)
        if isinstance(event, Finished):
            if event.result.finish_reason == "cancelled":
                raise ApiError(503, "The request was cancelled before its reply was complete.")
            self._unfinished -= 1
        return event

    def interrupt(self, error: ApiError) -> None:
        self._inbox.put_nowait(error)

    async def count_tokens(self) -> int:
        try:
            async with self._loaded() as message:
                return await self._agent.call(control.COUNT_TOKENS, message)
        except ThunderloomError as error:
            raise self._translate(error) from error

    async def find_overflow(self) -> ContextOverflowError | None:
        """Count the prompt without queueing. None if it fits, or cannot be counted in time."""
        if (deployment := self._deployment) is None:
            return None
        copy = self._request.model_copy(update={"id": uuid.uuid4().hex})  # needs its own id
        message = control.Generate(deployment=deployment.id, request=copy)
        try:
            async with asyncio.timeout(_COUNT_TIMEOUT_S):
                prompt_tokens = await self._agent.call(control.COUNT_TOKENS, message)
        except (TimeoutError, ThunderloomError):
            return None
        is_over = prompt_tokens >= deployment.workload.context_tokens
        return self._overflow(f"{prompt_tokens} tokens") if is_over else None

    @asynccontextmanager
    async def _loaded(self) -> AsyncIterator[control.Generate]:
        def explain(problem: Problem) -> None:
            self.waits_for = problem

        async with holding(self._agent, self._served, self._load, explain) as loaded:
            assert loaded.deployment, "it is not an embedding model"
            self._deployment, self.waits_for = loaded.deployment, None
            yield control.Generate(deployment=loaded.deployment.id, request=self._request)

    async def _run(self) -> None:
        try:
            async with (
                self._loaded() as message,
                aclosing(self._agent.stream(control.GENERATE, message)) as events,
            ):
                async for event in events:
                    if isinstance(event, Interrupted):  # keep-alives go out meanwhile
                        self.waits_for = event.problem
                    else:
                        self.waits_for = None
                        await self._room.acquire()
                        self._inbox.put_nowait(event)
            self.interrupt(ApiError(503, "The reply was cut off."))  # unread if the reply finished
        except ThunderloomError as error:
            overflow = await self.find_overflow() if error.code == "too_long" else None
            self.interrupt(overflow or self._translate(error))
        except Exception as error:
            _log.exception("A request failed")
            self.interrupt(ApiError.of(ThunderloomError.unexpected(error)))

    def _translate(self, error: ThunderloomError) -> ApiError:
        if error.code == "too_long":
            return self._overflow(f"{self._request.characters} characters")
        field = error.problems[0].field
        return ApiError.of(error, self._api_request.client_field_name(field) if field else None)

    def _overflow(self, prompt_length: str) -> ContextOverflowError:
        context_tokens = (
            self._deployment.workload if self._deployment else self._served
        ).context_tokens
        return ContextOverflowError(
            self._api_request.client_field_name("messages"), prompt_length, context_tokens
        )
