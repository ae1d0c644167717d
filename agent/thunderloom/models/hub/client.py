"""Lists and reads a model's files on the Hugging Face Hub.

Listing goes through `HfApi`. File contents are fetched here with range requests, because
`huggingface_hub` downloads whole files into its own cache and cannot be paused or throttled.
"""

import asyncio
import json
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING
from urllib.parse import quote

import aiohttp
import truststore
from huggingface_hub import constants

from thunderloom.domain.manifest import MAX_FILES, Manifest, ModelFile, is_model_file
from thunderloom.domain.model import ModelSource
from thunderloom.models.hub import errors
from thunderloom.models.hub.daemon_thread import in_daemon_thread
from thunderloom.models.hub.token_storage import HubToken
from thunderloom.models.local.checksums import CHUNK_BYTES
from thunderloom.models.spec.checkpoint import MAX_JSON_BYTES, WEIGHT_FILES, Checkpoint
from thunderloom.models.spec.from_manifest import checkpoint_from_manifest
from thunderloom.models.spec.safetensors_header import LENGTH_BYTES, header_length
from thunderloom.protocol.home import Home

if TYPE_CHECKING:
    from huggingface_hub import RepoFile

_CONNECT_S = 4.0
_READ_S = max(30.0, constants.HF_HUB_DOWNLOAD_TIMEOUT)  # a mirror may have to fetch it first
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_S, sock_read=_READ_S)
_CONNECTIONS = 8
_MAX_PAGE_BYTES = 16 << 20


class HubClient:
    def __init__(self, token: HubToken) -> None:
        self._token = token

    async def manifest(self, source: ModelSource) -> Manifest:
        """Fetch only the config and the weight files' headers. With no revision, use main."""
        token = await asyncio.to_thread(self._token.for_requests)
        try:
            listing = in_daemon_thread(lambda: _list_files(source, token))
            pinned, listed = await asyncio.wrap_future(listing)
            async with _session(token) as session:
                return await _fetch_manifest(session, pinned, listed)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise errors.malformed_response(source.ref) from error

    async def read(
        self, source: ModelSource, name: str, offset: int
    ) -> AsyncGenerator[bytes, None]:
        token = await asyncio.to_thread(self._token.for_requests)
        async with (
            _session(token) as session,
            aclosing(_read(session, source, name, offset)) as chunks,
        ):
            async for chunk in chunks:
                yield chunk


def read_remote(ref: str) -> tuple[ModelSource, Checkpoint]:
    """Blocks. Read a model's layout from the Hub, without an agent."""
    reading = HubClient(HubToken(Home.default())).manifest(ModelSource(ref=ref))
    with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running an event loop
        manifest = thread.submit(asyncio.run, reading).result()
    return manifest.source, checkpoint_from_manifest(manifest)


def _endpoint() -> str:
    return os.environ.get("HF_ENDPOINT", constants.ENDPOINT).rstrip("/")


def _list_files(source: ModelSource, token: str | None) -> tuple[ModelSource, list["RepoFile"]]:
    """Blocks. The source with its revision filled in, and the files in its top folder."""
    from huggingface_hub import RepoFile  # slow to import
    from huggingface_hub.errors import HFValidationError

    from thunderloom.models.hub.bounded_api import HubConnectionError, HubStatusError, bounded_api

    ref, revision = source.ref, source.revision
    if constants.HF_HUB_OFFLINE:
        raise errors.offline_error(ref)
    limits = {"connect_s": _CONNECT_S, "read_s": _READ_S}
    try:
        if revision is None:
            with bounded_api(_endpoint(), token, max_page_bytes=_MAX_PAGE_BYTES, **limits) as api:
                revision = api.model_info(ref).sha
        if revision is None:
            raise errors.malformed_response(ref)
        with bounded_api(_endpoint(), token, max_page_bytes=_MAX_PAGE_BYTES, **limits) as api:
            listed = list(api.list_repo_tree(ref, revision=revision))
    except HFValidationError:  # no repository can have this id
        raise errors.http_error(ref, 404, None, bool(token)) from None
    except HubStatusError as error:
        raise errors.http_error(ref, error.status, error.code, bool(token)) from None
    except HubConnectionError as error:
        raise errors.connection_error(ref, error.__cause__ or error) from None
    files = [item for item in listed if isinstance(item, RepoFile)]
    return ModelSource(ref=ref, revision=revision), files


async def _fetch_manifest(
    session: aiohttp.ClientSession, source: ModelSource, listed: list["RepoFile"]
) -> Manifest:
    errors.require_checkpoint(source.ref, [item.path for item in listed])
    config = await _read_range(session, source, "config.json", 0, MAX_JSON_BYTES)
    files = [_file(item) for item in listed if is_model_file(item.path)]
    if len(files) > MAX_FILES:
        raise ValueError("too many files")
    tasks = [asyncio.create_task(_with_header(session, source, file)) for file in files]
    try:
        files = await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    return Manifest(source=source, config=json.dumps(json.loads(config)), files=tuple(files))


def _session(token: str | None) -> aiohttp.ClientSession:
    """aiohttp drops the token when a redirect leads to another host."""
    headers = {"Accept-Encoding": "identity"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    tls = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls, limit=_CONNECTIONS),
        headers=headers,
        timeout=_TIMEOUT,
        trust_env=any(name.lower() in ("https_proxy", "http_proxy") for name in os.environ),
        read_bufsize=CHUNK_BYTES,
    )


@asynccontextmanager
async def _get(
    session: aiohttp.ClientSession, ref: str, url: str, span: str | None = None
) -> AsyncIterator[aiohttp.ClientResponse]:
    if constants.HF_HUB_OFFLINE:
        raise errors.offline_error(ref)
    try:
        async with session.get(url, headers={"Range": f"bytes={span}"} if span else {}) as response:
            if not response.ok:
                code, has_token = (
                    response.headers.get("X-Error-Code"),
                    "Authorization" in session.headers,
                )
                raise errors.http_error(ref, response.status, code, has_token)
            yield response
    except (aiohttp.ClientError, OSError) as error:
        raise errors.connection_error(ref, error) from None  # its text may hold a signed URL


def _file(item: "RepoFile") -> ModelFile:
    checksum = f"sha256:{item.lfs.sha256}" if item.lfs else f"git:{item.blob_id}"
    return ModelFile(name=item.path, size_bytes=item.size, checksum=checksum)


async def _with_header(
    session: aiohttp.ClientSession, source: ModelSource, file: ModelFile
) -> ModelFile:
    if not fnmatchcase(file.name, WEIGHT_FILES):
        return file
    length = header_length(await _read_range(session, source, file.name, 0, LENGTH_BYTES))
    header = await _read_range(session, source, file.name, LENGTH_BYTES, length)
    return file.model_copy(update={"header": header.decode()})


async def _read_range(
    session: aiohttp.ClientSession, source: ModelSource, name: str, offset: int, size: int
) -> bytes:
    data = bytearray()
    async with aclosing(_read(session, source, name, offset, offset + size - 1)) as chunks:
        async for chunk in chunks:
            data += chunk
            if len(data) > size:
                break
    return bytes(data[:size])


async def _read(
    session: aiohttp.ClientSession, source: ModelSource, name: str, first: int, last: int | str = ""
) -> AsyncGenerator[bytes, None]:
    revision = quote(str(source.revision), safe="")
    url = f"{_endpoint()}/{quote(source.ref)}/resolve/{revision}/{quote(name)}"
    span = f"{first}-{last}" if first or last else None
    async with _get(session, source.ref, url, span) as response:
        unwanted = 0 if response.status == 206 else first  # a mirror may ignore the range
        async for chunk in response.content.iter_any():
            if wanted := chunk[unwanted:]:
                yield wanted
            unwanted = max(0, unwanted - len(chunk))
