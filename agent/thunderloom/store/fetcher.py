"""Fetching a model's files onto this Mac: from a peer if one has them, or else from the Hub."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import partial

from thunderloom.domain.manifest import ModelFile, is_on_hub
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.hub.errors import as_passing
from thunderloom.models.local.download import Chunks, CorruptFileError, download
from thunderloom.models.local.store_entry import StoreEntry
from thunderloom.protocol import model_files as routes
from thunderloom.protocol.model_files import FileRef, ReadFile
from thunderloom.store.sources import FileSources, SourceNode, no_source_error
from thunderloom.store.transfer_meter import TransferMeter

HUB = "Hugging Face"

_PARALLEL_FILES = 3
# The limit for one file, on disconnects in a row without progress, and on bad checksums from one
# origin.
_MAX_TRIES = 3
_RETRY_S = 0.5
_MIN_POLL_S, _MAX_POLL_S = 0.05, 1.0  # for files that others are fetching


class FileFetcher:
    """Fetches a few files at a time.

    `writing` holds the files that any transfer is writing here.
    """

    def __init__(
        self,
        entry: StoreEntry,
        internet: bool,
        sources: FileSources,
        meter: TransferMeter,
        writing: set[FileRef],
    ) -> None:
        self._entry = entry
        self._source = entry.manifest.source
        self._may_download = internet and is_on_hub(self._source)
        self._sources = sources
        self._meter = meter
        self._writing = writing
        self._disconnects: Counter[str] = Counter()
        self._corrupt: Counter[tuple[str, str]] = Counter()  # by file and origin

    async def run(self, files: Sequence[ModelFile]) -> None:
        queue = deque(files)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(_PARALLEL_FILES):
                    group.create_task(self._drain_queue(queue))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _drain_queue(self, queue: deque[ModelFile]) -> None:
        poll_s = _MIN_POLL_S
        while queue:
            file = queue.popleft()
            before = self._meter.bytes_by_file[file.name]
            try:
                if await self._try_fetch(file):
                    self._meter.bytes_by_file[file.name] = file.size_bytes
                    poll_s = _MIN_POLL_S
                    continue
                await asyncio.sleep(poll_s)
                poll_s = min(1.5 * poll_s, _MAX_POLL_S)
            except CorruptFileError:
                self._meter.bytes_by_file[file.name] = 0
            except ThunderloomError as error:
                gained = self._meter.bytes_by_file[file.name] > before
                self._disconnects[file.name] = 0 if gained else self._disconnects[file.name] + 1
                if error.code != "unreachable" or self._disconnects[file.name] == _MAX_TRIES:
                    raise
                if error.problems[0].retry_after_s:  # the whole transfer waits, and shows why
                    raise
                await asyncio.sleep(_RETRY_S * self._disconnects[file.name])
            queue.append(file)

    async def _try_fetch(self, file: ModelFile) -> bool:
        """Fetch one file. False if another transfer or another Mac is already fetching it."""
        wanted = FileRef(source=self._source, name=file.name)
        if wanted in self._writing:
            present = await asyncio.to_thread(self._entry.present_bytes, [file])
            self._meter.bytes_by_file[file.name] = present
            return False
        self._writing.add(wanted)
        try:
            if await asyncio.to_thread(self._entry.checksum, file) or await self._copy_from_peer(
                file
            ):
                return True
            self._require_hub(file)
            async with self._sources.claim(wanted) as granted:
                # The previous holder of the claim may have finished since the peers were asked.
                if granted and not await self._holders(file):
                    await self._sources.via_any_node(partial(self._receive, file, from_hub=True))
                    return True
            return False
        finally:
            self._writing.remove(wanted)

    async def _holders(self, file: ModelFile) -> list[SourceNode]:
        """The Macs that hold the file.

        Those that sent it corrupt go last, and are later dropped.
        """
        listings = await self._sources.listings(self._source)
        macs = [mac for mac, listing in listings if file.name in listing.held]
        macs.sort(key=lambda mac: self._corrupt[file.name, mac.name])
        return [mac for mac in macs if self._corrupt[file.name, mac.name] < _MAX_TRIES]

    async def _copy_from_peer(self, file: ModelFile) -> bool:
        errors = []
        for mac in await self._holders(file):
            try:
                await self._receive(file, mac, from_hub=False)
                return True
            except ThunderloomError as error:
                if error.code == "disk":
                    raise
                errors.append(error)
        if errors:
            raise errors[0]
        return False

    def _require_hub(self, file: ModelFile) -> None:
        bad_origins = [
            origin for (name, origin), n in self._corrupt.items() if name == file.name and n
        ]
        if self._may_download and self._corrupt[file.name, HUB] < _MAX_TRIES:
            return
        if not bad_origins:
            raise no_source_error(self._source, file.size_bytes)
        cause = (
            f"{file.name} of {self._source.name} arrived corrupt from {' and '.join(bad_origins)}."
        )
        raise ThunderloomError.of("model", cause, "Check that disk or connection, and try again.")

    async def _receive(self, file: ModelFile, mac: SourceNode, from_hub: bool) -> None:
        origin, wanted = HUB if from_hub else mac.name, FileRef(source=self._source, name=file.name)
        checksum = asyncio.create_task(self._checksum(file, mac))
        self._meter.origins[origin] += 1
        try:
            await download(self._entry, file, partial(self._read, file, mac, from_hub), checksum)
        except CorruptFileError:
            self._corrupt[file.name, origin] += 1
            if not from_hub:
                with suppress(ThunderloomError):
                    await mac.endpoint.call(routes.RECHECK, wanted)
            raise
        except ThunderloomError as error:
            if from_hub and error.code == "unreachable" and mac.id in self._meter.gateways:
                raise as_passing(error) from None
            raise
        finally:
            self._meter.origins[origin] -= 1
            checksum.cancel()
            await asyncio.gather(checksum, return_exceptions=True)

    async def _checksum(self, file: ModelFile, mac: SourceNode) -> str:
        wanted = FileRef(source=self._source, name=file.name)
        return file.checksum or await mac.endpoint.call(routes.CHECKSUM, wanted)

    async def _read(self, file: ModelFile, mac: SourceNode, from_hub: bool, offset: int) -> Chunks:
        route = routes.READ_HUB_FILE if from_hub else routes.READ_FILE
        wanted = ReadFile(
            source=self._source, name=file.name, offset=offset, size_bytes=file.size_bytes
        )
        # After a try with no progress, avoid the fastest link: its cable may have been pulled.
        endpoint = mac.endpoint if self._disconnects[file.name] else mac.file_endpoint
        capacity = None if from_hub else mac.bytes_per_s
        self._meter.bytes_by_file[file.name] = offset
        async with aclosing(endpoint.stream(route, wanted)) as chunks:
            async for chunk in chunks:
                if from_hub:
                    self._meter.gateways.add(mac.id)
                yield chunk
                if wait_s := self._meter.receive(file.name, len(chunk), capacity, time.monotonic()):
                    await asyncio.sleep(wait_s)
