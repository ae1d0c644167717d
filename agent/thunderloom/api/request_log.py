"""The API's latest requests. A record never holds a prompt's or a reply's text."""

import re
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus

from thunderloom.api.errors import ApiError, ContextOverflowError
from thunderloom.domain.api import RequestRecord
from thunderloom.domain.request import Finished, Prefill, ReplyEvent, Token

KEPT_REQUESTS = 100

_PRODUCT = re.compile(r"[\w .-]{1,40}", re.ASCII)
_OUTCOMES = {"max_tokens": "Token limit", "cancelled": "Cancelled"}


class OpenRecord:
    """A request's record while it is being answered."""

    def __init__(self, route: str, headers: Mapping[str, str]) -> None:
        self.model: str | None = None
        self.left_out: list[str] = []
        client = _PRODUCT.match(headers.get("User-Agent", ""))
        self._record = RequestRecord(
            started_s=time.time(), route=route, client=client[0] if client else "Unknown"
        )
        self._started_s = time.monotonic()
        self._output_tokens = 0

    def add(self, event: ReplyEvent) -> None:
        if isinstance(event, Token):
            self._output_tokens += 1
            if self._output_tokens == 1:
                self._update(first_token_ms=self._elapsed_ms())
        elif isinstance(event, Prefill):
            self._update(prompt_tokens=event.prompt_tokens, cached_tokens=event.cached_tokens)
        elif isinstance(event, Finished):
            usual = "Called tools" if event.result.tool_calls else "Answered"
            self._update(outcome=_OUTCOMES.get(event.result.finish_reason, usual))

    def succeed(self, outcome: str, prompt_tokens: int | None = None) -> None:
        """For a request that has no reply."""
        self._update(outcome=outcome, prompt_tokens=prompt_tokens)

    def fail(self, error: ApiError) -> None:
        """The message is left out, since it may quote the request."""
        reason = {502: "Malformed tool call"}.get(error.status, HTTPStatus(error.status).phrase)
        reason = "Prompt too long" if isinstance(error, ContextOverflowError) else reason
        field = f": {error.field.partition('.')[0]}" if error.field else ""
        self._update(outcome=f"{error.status} {reason}{field}", is_error=True)

    def close(self) -> None:
        self._update(total_ms=self._elapsed_ms(), outcome=self._record.outcome or "Client left")

    def snapshot(self) -> RequestRecord:
        latest = {"output_tokens": self._output_tokens, "left_out": tuple(self.left_out)}
        return self._record.model_copy(update=latest | {"model": self.model})

    def _update(self, **fields: object) -> None:
        self._record = self._record.model_copy(update=fields)

    def _elapsed_ms(self) -> float:
        return (time.monotonic() - self._started_s) * 1000


class RequestLog:
    def __init__(self) -> None:
        self._records: deque[OpenRecord] = deque(maxlen=KEPT_REQUESTS)

    def recent(self) -> tuple[RequestRecord, ...]:
        """Newest first."""
        return tuple(record.snapshot() for record in reversed(self._records))

    @contextmanager
    def recording(self, route: str, headers: Mapping[str, str]) -> Iterator[OpenRecord]:
        self._records.append(record := OpenRecord(route, headers))
        try:
            yield record
        except ApiError as error:
            record.fail(error)
            raise
        except Exception:
            record.fail(ApiError(500, ""))
            raise
        finally:
            record.close()
