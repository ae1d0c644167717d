"""What this Mac serves, to itself or its peers: model files, the Hub, and download claims."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from pathlib import Path

from thunderloom.domain.manifest import Manifest, ModelFile
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.hub.client import HubClient
from thunderloom.models.local.checksums import CHUNK_BYTES, FileHasher
from thunderloom.models.local.copies import LocalCopy, most_complete
from thunderloom.models.local.store import LocalStore
from thunderloom.models.local.store_entry import StoreEntry
from thunderloom.protocol import model_files as routes
from thunderloom.protocol.model_files import FileListing, FileRef, ReadFile
from thunderloom.protocol.route_table import RouteTable

_CACHED_MANIFESTS = 8  # Hub manifests, so that a deployment's nodes need not each fetch one


class FileServer:
    def __init__(
        self,
        store: LocalStore,
        copies: Callable[[str], list[LocalCopy]],
        hub: HubClient,
        hub_manifests: dict[ModelSource, Manifest],
    ) -> None:
        """`copies` gives those of a model that the callers may read."""
        self._store = store
        self._copies = copies
        self._hub = hub
        self._hub_manifests = hub_manifests
        self._claimed: set[FileRef] = set()

    def bind(self, table: RouteTable) -> None:
        table.on_call(routes.LIST_FILES, lambda source: asyncio.to_thread(self._list_files, source))
        table.on_call(routes.MANIFEST, self._manifest)
        table.on_stream(routes.READ_FILE, self._read)
        table.on_call(routes.CHECKSUM, lambda wanted: asyncio.to_thread(self._checksum, wanted))
        table.on_call(routes.RECHECK, lambda wanted: asyncio.to_thread(self._recheck, wanted))
        table.on_call(routes.HUB_MANIFEST, self._hub_manifest)
        table.on_stream(
            routes.READ_HUB_FILE, lambda m: self._hub.read(m.source, m.name, m.offset, m.size_bytes)
        )
        table.on_stream(routes.CLAIM, self._claim)

    def _list_files(self, source: ModelSource) -> tuple[FileListing, ...]:
        return tuple(
            FileListing(
                source=copy.source,
                place=copy.place,
                held=copy.held,
                total_files=len(copy.manifest.files),
                stored_s=copy.stored_s,
            )
            for copy in self._copies(source.ref)
            if source.revision in (None, copy.source.revision)
        )

    async def _manifest(self, source: ModelSource) -> Manifest | None:
        copy = most_complete(await asyncio.to_thread(self._copies, source.ref), source)
        return copy.manifest if copy else self._hub_manifests.get(source)

    async def _hub_manifest(self, source: ModelSource) -> Manifest:
        manifest = await self._hub.manifest(source)
        self._hub_manifests.pop(manifest.source, None)
        self._hub_manifests[manifest.source] = manifest
        if len(self._hub_manifests) > _CACHED_MANIFESTS:
            del self._hub_manifests[next(iter(self._hub_manifests))]
        return manifest

    async def _read(self, wanted: ReadFile) -> AsyncGenerator[bytes, None]:
        path, _ = await asyncio.to_thread(self._locate, wanted)
        try:
            with await asyncio.to_thread(path.open, "rb") as opened:
                opened.seek(wanted.offset)
                while chunk := await asyncio.to_thread(opened.read, CHUNK_BYTES):
                    yield chunk
        except OSError as error:
            raise _unreadable(path, error) from error

    def _checksum(self, wanted: FileRef) -> str:
        """The file's SHA-256. A recorded one is preferred, so that later corruption is detected."""
        path, file = self._locate(wanted)
        entry = StoreEntry.at(path.parent)
        known = file.checksum or (entry and entry.checksum(file))
        if known and known.startswith("sha256:"):
            return known
        return _hash_file(path, file.model_copy(update={"checksum": None}))

    def _recheck(self, wanted: FileRef) -> None:
        """Hash a file that a peer received corrupt. If it has changed, mark it as unverified."""
        entry = self._store.entry(wanted.source)
        if (
            entry
            and (file := entry.manifest.file(wanted.name))
            and (recorded := entry.checksum(file))
        ):
            with suppress(ThunderloomError):
                if _hash_file(entry.folder / file.name, file) == recorded:
                    return
            entry.unseal(file)

    async def _claim(self, wanted: FileRef) -> AsyncGenerator[bool, None]:
        """Grant one Mac at a time the right to download a file, until its stream closes."""
        if wanted in self._claimed:
            yield False
            return
        self._claimed.add(wanted)
        try:
            yield True
            await asyncio.Event().wait()
        finally:
            self._claimed.remove(wanted)

    def _locate(self, wanted: FileRef) -> tuple[Path, ModelFile]:
        """Only a file that the model's own manifest lists can be served."""
        for copy in self._copies(wanted.source.ref):
            file = copy.manifest.file(wanted.name)
            if file and copy.source == wanted.source and file.name in copy.held:
                return copy.folder / file.name, file
        cause = f"{wanted.name} of {wanted.source.name} is no longer on the Mac that offered it."
        raise ThunderloomError.of("unreachable", cause, "Try again.")


def _hash_file(path: Path, file: ModelFile) -> str:
    try:
        with path.open("rb") as opened:
            return FileHasher(file).add_remaining(opened)
    except OSError as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: OSError) -> ThunderloomError:
    cause = f"{path} cannot be read: {error.strerror}."
    return ThunderloomError.of("model", cause, "Check the disk of the Mac that has it.")
