"""Reads the contents of a model's files on the Hub, with range requests.

`huggingface_hub` downloads whole files into its own cache, and cannot be paused or throttled.
"""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from urllib.parse import quote

import aiohttp
import truststore
from huggingface_hub import constants
from yarl import URL

from thunderloom.domain.model import ModelSource
from thunderloom.models.hub import errors
from thunderloom.models.hub.proxies import proxy_for
from thunderloom.models.local.checksums import CHUNK_BYTES

CONNECT_S = 4.0
READ_S = max(30.0, constants.HF_HUB_DOWNLOAD_TIMEOUT)  # a mirror may have to fetch it first

_RANGE_BYTES = 1 << 30  # of each request for a file that the CDN refuses to send in one response


def endpoint() -> str:
    return os.environ.get("HF_ENDPOINT", constants.ENDPOINT).rstrip("/")


@dataclass(frozen=True)
class HubFiles:
    """The files of one revision. Each request counts towards the Hub's rate limit."""

    session: aiohttp.ClientSession
    source: ModelSource

    async def commit(self) -> str:
        """The commit that the files are served from, found as `hf_hub_download` finds it.

        A mirror's model info may name a later commit, whose files it lacks. The Hub sends this
        header even if there is no config, as in a repository of GGUF files or of an adapter.
        """
        async with self._request("HEAD", constants.CONFIG_NAME, {}) as response:
            for answer in (*response.history, response):
                if commit := answer.headers.get(constants.HUGGINGFACE_HEADER_X_REPO_COMMIT):
                    return commit
            if response.headers.get("X-Error-Code") != "EntryNotFound":
                self._raise_if_refused(response)
        raise errors.malformed_response(self.source.ref)

    async def stream(self, name: str, offset: int, size_bytes: int) -> AsyncGenerator[bytes, None]:
        """The file from `offset` on. The caller checks that all of it arrived."""
        is_huge = size_bytes > constants.MAX_HTTP_DOWNLOAD_SIZE
        while True:
            stop = min(offset + _RANGE_BYTES, size_bytes) if is_huge else None
            async with aclosing(self._stream(name, offset, stop)) as chunks:
                async for chunk in chunks:
                    offset += len(chunk)
                    yield chunk
            if offset != stop or offset == size_bytes:
                return

    async def read(self, name: str, start: int, stop: int) -> bytes:
        """A range of the file, which is shorter than asked if the file ends first."""
        data = bytearray()
        async with aclosing(self._stream(name, start, stop)) as chunks:
            async for chunk in chunks:
                data += chunk
                if len(data) > stop - start:
                    break
        return bytes(data[: stop - start])

    async def _stream(self, name: str, start: int, stop: int | None) -> AsyncGenerator[bytes, None]:
        span = {"Range": f"bytes={start}-{stop - 1 if stop else ''}"} if start or stop else {}
        async with self._request("GET", name, span) as response:
            self._raise_if_refused(response)
            unwanted = 0 if response.status == 206 else start  # a mirror may ignore the range
            async for chunk in response.content.iter_any():
                if wanted := chunk[unwanted:]:
                    yield wanted
                unwanted = max(0, unwanted - len(chunk))

    def _raise_if_refused(self, response: aiohttp.ClientResponse) -> None:
        if not response.ok:
            from_cdn = response.url.origin() != URL(endpoint()).origin()
            refusal = errors.Refusal.of(response.status, response.headers, from_cdn)
            has_token = "Authorization" in self.session.headers
            raise errors.http_error(self.source.ref, refusal, has_token)

    @asynccontextmanager
    async def _request(
        self, method: str, name: str, headers: Mapping[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        ref, revision = self.source.ref, quote(self.source.revision or "main", safe="")
        url = f"{endpoint()}/{quote(ref)}/resolve/{revision}/{quote(name)}"
        if constants.HF_HUB_OFFLINE:
            raise errors.offline_error(ref)
        try:
            async with self.session.request(method, url, headers=headers) as response:
                yield response
        # The errors' own texts may hold a signed URL, or the proxy's password.
        except aiohttp.ClientHttpProxyError as error:
            raise errors.proxy_error(error.status) from None
        except aiohttp.ClientProxyConnectionError:
            raise errors.proxy_error() from None
        except (aiohttp.ClientPayloadError, aiohttp.ServerDisconnectedError) as error:
            raise errors.as_passing(errors.connection_error(ref, error)) from None
        except (aiohttp.ClientError, OSError) as error:
            raise errors.connection_error(ref, error) from None


@asynccontextmanager
async def hub_files(source: ModelSource, token: str | None) -> AsyncIterator[HubFiles]:
    """aiohttp drops the token when a redirect leads to another host."""
    headers = {"Accept-Encoding": "identity"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)),
        headers=headers,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_S, sock_read=READ_S),
        read_bufsize=CHUNK_BYTES,
        requote_redirect_url=False,  # the CDN's signature covers the URL as it was written
        middlewares=[_through_proxy],
    ) as session:
        yield HubFiles(session, source)


async def _through_proxy(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Choose again after each redirect, since the exceptions may name only one of the hosts."""
    if proxy := await asyncio.to_thread(proxy_for, str(request.url)):
        request.proxy = URL(proxy)
    return await send(request)
