"""A model on the Hugging Face Hub: its manifest, and the contents of its files."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from typing import Any

from thunderloom.domain.manifest import Manifest, ModelFile
from thunderloom.domain.model import ModelSource
from thunderloom.models.hub import errors
from thunderloom.models.hub.daemon_thread import in_daemon_thread
from thunderloom.models.hub.files import HubFiles, hub_files
from thunderloom.models.hub.headers import HeaderReader
from thunderloom.models.hub.listing import ListedFile, list_files
from thunderloom.models.hub.retries import with_retries
from thunderloom.models.hub.token_storage import HubToken
from thunderloom.models.spec.checkpoint import MAX_JSON_BYTES, Checkpoint
from thunderloom.models.spec.from_manifest import checkpoint_from_manifest
from thunderloom.models.spec.model_files import choose_files, documents_among
from thunderloom.models.spec.sentence_transformers import as_document
from thunderloom.protocol.home import Home


class HubClient:
    def __init__(self, token: Callable[[str], str | None]) -> None:
        """`token` gives the token to use for a model. It may block."""
        self._token = token
        self._headers = HeaderReader()

    async def manifest(self, source: ModelSource) -> Manifest:
        """Fetch only the config, the index and the weights' headers. No revision means main."""
        token = await asyncio.to_thread(self._token, source.ref)
        try:
            if source.revision is None:
                async with hub_files(source, token) as main:
                    source = ModelSource(ref=source.ref, revision=await with_retries(main.commit))
            listing = partial(list_files, source, token)
            listed = await with_retries(lambda: asyncio.wrap_future(in_daemon_thread(listing)))
            async with hub_files(source, token) as hub:
                if masked := next((name for name in listed if listed[name].is_masked), None):
                    await _read_start(hub, masked, 1)  # the Hub's refusal says what is lacking
                    refusal = errors.Refusal(403, "GatedRepo")
                    raise errors.http_error(source.ref, refusal, bool(token))
                return await self._fetch_manifest(hub, listed)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise errors.malformed_response(source.ref) from error

    async def read(
        self, source: ModelSource, name: str, offset: int, size_bytes: int = 0
    ) -> AsyncGenerator[bytes, None]:
        """The file from `offset` on, with no retries. A very large one needs its whole size."""
        token = await asyncio.to_thread(self._token, source.ref)
        async with (
            hub_files(source, token) as hub,
            aclosing(hub.stream(name, offset, size_bytes)) as chunks,
        ):
            async for chunk in chunks:
                yield chunk

    async def _fetch_manifest(self, hub: HubFiles, listed: Mapping[str, ListedFile]) -> Manifest:
        documents = {name: await _read_document(hub, name) for name in documents_among(listed)}
        chosen = choose_files(hub.source.ref, listed, documents)
        files = {name: ModelFile(name=name, **listed[name]._asdict()) for name in chosen.names}
        headers = await self._headers.read(hub, [files[name] for name in chosen.with_headers])
        for name, header in headers.items():
            files[name] = files[name].model_copy(update={"header": header})
        return chosen.manifest(hub.source, files.values())


def read_remote(ref: str) -> tuple[ModelSource, Checkpoint]:
    """Blocks. Read a model's layout from the Hub, without an agent."""
    reading = HubClient(lambda _: HubToken(Home.default()).for_requests()).manifest(
        ModelSource(ref=ref)
    )
    with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running an event loop
        manifest = thread.submit(asyncio.run, reading).result()
    return manifest.source, checkpoint_from_manifest(manifest)


async def _read_document(hub: HubFiles, name: str) -> dict[str, Any]:
    value = json.loads(await _read_start(hub, name, MAX_JSON_BYTES))
    return dict(as_document(name, value).items())


async def _read_start(hub: HubFiles, name: str, max_bytes: int) -> bytes:
    return await with_retries(partial(hub.read, name, 0, max_bytes))
