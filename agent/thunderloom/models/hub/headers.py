"""Reads the headers of a model's weight files, mostly with one request for each.

The largest models have hundreds of files, and each request counts towards the rate limit.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from functools import partial

from thunderloom.domain.manifest import ModelFile
from thunderloom.models.hub.files import HubFiles
from thunderloom.models.hub.retries import with_retries
from thunderloom.models.spec.safetensors_header import LENGTH_BYTES, header_length

_CONNECTIONS = 8
_MAX_GUESS_BYTES = 1 << 20
_CACHED_CHARACTERS = 64 << 20


class HeaderReader:
    """Remembers headers by checksum, so that a retry or a new revision reads only the rest."""

    def __init__(self) -> None:
        self._cache: dict[tuple[str, str | None], str] = {}  # by model and checksum, oldest first

    async def read(self, hub: HubFiles, files: Sequence[ModelFile]) -> dict[str, str]:
        """Each file's header by the file's name."""
        headers: dict[str, str] = {}
        queue, guess_bytes = deque(files), 0

        async def drain_queue() -> None:
            nonlocal guess_bytes
            while queue:
                file = queue.popleft()
                key = hub.source.ref, file.checksum
                if (header := self._cache.get(key)) is None:
                    header = await with_retries(partial(_read_header, hub, file.name, guess_bytes))
                    self._remember(key, header)
                headers[file.name] = header
                # One model's headers are alike, and differ mostly in the lengths of their numbers.
                guess_bytes = min(max(guess_bytes, len(header) * 9 // 8), _MAX_GUESS_BYTES)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(_CONNECTIONS):
                    group.create_task(drain_queue())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return headers

    def _remember(self, key: tuple[str, str | None], header: str) -> None:
        self._cache[key] = header
        while sum(map(len, self._cache.values())) > _CACHED_CHARACTERS:
            del self._cache[next(iter(self._cache))]


async def _read_header(hub: HubFiles, name: str, guess_bytes: int) -> str:
    """One request if the header is no longer than the guess, and otherwise two."""
    data = await hub.read(name, 0, LENGTH_BYTES + guess_bytes)
    stop = LENGTH_BYTES + header_length(data[:LENGTH_BYTES])
    if len(data) < stop:
        data += await hub.read(name, len(data), stop)
    return data[LENGTH_BYTES:stop].decode()
