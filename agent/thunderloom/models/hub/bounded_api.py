"""`huggingface_hub.HfApi` with deadlines and limits. Blocks, and is slow to import.

By default HfApi's listings have no timeout, retry for 23 s or more, and send the token to whatever
host a "next page" link names. The HTTP client that is installed here changes all three,
and chooses the proxy for each request.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2
from huggingface_hub import HfApi, constants, set_client_factory
from huggingface_hub.errors import OfflineModeIsEnabled

from thunderloom.models.hub.errors import Refusal, proxy_error
from thunderloom.models.hub.proxies import proxy_for

MAX_PAGES = 20  # the Hub lists a thousand files on each


class HubStatusError(Exception):
    """The Hub answered with an HTTP error."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class HubConnectionError(Exception):
    """No response arrived. `__cause__` says why. HfApi does not retry this type."""


@dataclass
class _Call:
    timeout: httpx2.Timeout
    max_page_bytes: int
    pages: int = 0
    last_url: httpx2.URL | None = None
    next_link: str | None = None


_current_call: ContextVar[_Call | None] = ContextVar("hub_call", default=None)


@contextmanager
def bounded_api(
    endpoint: str, token: str | None, *, connect_s: float, read_s: float, max_page_bytes: int
) -> Iterator[HfApi]:
    """An HfApi for one call, whose results must be consumed inside the block.

    Raises HubStatusError, HubConnectionError, ValueError for a response that is too large, or
    ThunderloomError if the proxy is at fault.
    """
    reset = _current_call.set(_Call(httpx2.Timeout(read_s, connect=connect_s), max_page_bytes))
    try:
        yield HfApi(endpoint=endpoint, token=token or False)
    finally:
        _current_call.reset(reset)


class _ProxyTransport(httpx2.BaseTransport):
    def __init__(self) -> None:
        self._by_proxy: dict[str | None, httpx2.HTTPTransport] = {}

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = proxy_for(str(request.url))
        if proxy not in self._by_proxy:
            self._by_proxy[proxy] = httpx2.HTTPTransport(proxy=proxy)
        try:
            return self._by_proxy[proxy].handle_request(request)
        except httpx2.ProxyError as error:  # its text is the status line of the answer to CONNECT
            status = str(error).partition(" ")[0]
            raise proxy_error(int(status) if status.isdecimal() else None) from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            if proxy and "SSL" not in str(error):
                raise proxy_error() from None
            raise

    def close(self) -> None:
        for transport in self._by_proxy.values():
            transport.close()


class _BoundedClient(httpx2.Client):
    """Outside `bounded_api`, this behaves like huggingface_hub's default client."""

    def __init__(self) -> None:
        hooks = {"request": [_refuse_if_offline]}
        super().__init__(
            transport=_ProxyTransport(), event_hooks=hooks, follow_redirects=True, timeout=None
        )

    def request(self, method: str, url: httpx2.URL | str, **options: Any) -> httpx2.Response:
        if (call := _current_call.get()) is None:
            return super().request(method, url, **options)
        call.pages += 1
        if call.pages > MAX_PAGES:
            raise ValueError("too many pages")
        target = httpx2.URL(url)
        if call.last_url and url == call.next_link:
            # A mirror's next link may name another host, so only its query is used.
            target = call.last_url.copy_with(query=target.query)
        options["timeout"] = call.timeout
        try:
            with self.stream(method, target, **options) as response:
                page = _read_page(response, call.max_page_bytes)
        except (httpx2.HTTPError, OSError) as error:
            raise HubConnectionError from error
        call.last_url, call.next_link = target, page.links.get("next", {}).get("url")
        return page


def _read_page(response: httpx2.Response, max_bytes: int) -> httpx2.Response:
    if not response.is_success:
        raise HubStatusError(Refusal.of(response.status_code, response.headers))
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > max_bytes:
            raise ValueError("the response is too large")
    links = [("Link", link) for link in response.headers.get_list("Link")]
    return httpx2.Response(200, headers=links, content=bytes(body), request=response.request)


def _refuse_if_offline(_: httpx2.Request) -> None:
    if constants.HF_HUB_OFFLINE:
        raise OfflineModeIsEnabled("HF_HUB_OFFLINE is set.")


set_client_factory(_BoundedClient)
# Telemetry makes a request of its own, to fill in the user agent, whatever the call's endpoint is.
constants.HF_HUB_DISABLE_TELEMETRY = True
