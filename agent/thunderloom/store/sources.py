"""Where a model's files can come from: this Mac, its peers, and the Hub through any of them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from thunderloom.cluster.peers import Peers
from thunderloom.domain.manifest import Manifest, is_on_hub
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes
from thunderloom.models.hub.errors import most_telling
from thunderloom.protocol import model_files as routes
from thunderloom.protocol.model_files import FileListing, FileRef
from thunderloom.protocol.route import Endpoint

T = TypeVar("T")


@dataclass(frozen=True)
class SourceNode:
    id: str
    name: str
    endpoint: Endpoint  # over the control connection
    file_endpoint: Endpoint  # over the fastest link
    bytes_per_s: float | None  # that link's capacity towards this Mac, if it has been measured


class FileSources:
    def __init__(self, status: Callable[[], Status], peers: Peers, own_files: Endpoint) -> None:
        self._own_files = own_files
        self._status = status
        self._peers = peers
        self._gateway: str | None = None  # the Mac through which the Hub last answered

    async def await_peers(self) -> None:
        """Wait for the peers. A new agent has reached none yet, and would fall back to the Hub."""
        await self._peers.await_online([node.name for node in self._status().nodes])

    def macs(self) -> list[SourceNode]:
        """The online Macs: this one first, and then the others from the fastest link down."""
        status = self._status()
        own, macs = status.this_mac, []
        for node in status.nodes:
            if node.online and not node.this_mac:
                with suppress(ThunderloomError):
                    macs.append(self._peer(status, node.id, node.name))
        macs.sort(key=lambda mac: -(mac.bytes_per_s or 0))
        return [SourceNode(own.id, own.name, self._own_files, self._own_files, None), *macs]

    def arbiter(self) -> Endpoint:
        """The online Mac with the lowest id, which decides what only one Mac may do at a time."""
        return self._peers.endpoint(min(mac.id for mac in self.macs()))

    async def listings(self, source: ModelSource) -> list[tuple[SourceNode, FileListing]]:
        async def ask(mac: SourceNode) -> list[tuple[SourceNode, FileListing]]:
            with suppress(ThunderloomError):
                listings = await mac.endpoint.call(routes.LIST_FILES, source)
                return [(mac, listing) for listing in listings if _matches(listing.source, source)]
            return []

        return [pair for pairs in await asyncio.gather(*map(ask, self.macs())) for pair in pairs]

    async def known_manifest(self, source: ModelSource) -> Manifest | None:
        """The manifest, if any Mac has it. Does not use the internet."""
        for mac in self.macs():
            with suppress(ThunderloomError):
                manifest = await mac.endpoint.call(routes.MANIFEST, source)
                if manifest and _matches(manifest.source, source):
                    return manifest
        return None

    async def manifest(self, source: ModelSource, internet: bool) -> Manifest:
        if known := await self.known_manifest(source):
            return known
        if not (internet and is_on_hub(source)):
            raise no_source_error(source)
        return await self.hub_manifest(source)

    async def hub_manifest(self, source: ModelSource) -> Manifest:
        return await self.via_any_node(lambda mac: mac.endpoint.call(routes.HUB_MANIFEST, source))

    async def via_any_node(self, use_hub: Callable[[SourceNode], Awaitable[T]]) -> T:
        """Try the Hub through each Mac, since only one may have internet access or a token."""
        errors = []
        for mac in sorted(self.macs(), key=lambda mac: mac.id != self._gateway):
            try:
                result = await use_hub(mac)
            except ThunderloomError as error:
                if error.code == "disk":
                    raise
                errors.append(error)
            else:
                self._gateway = mac.id
                return result
        raise most_telling(errors)

    @asynccontextmanager
    async def claim(self, wanted: FileRef) -> AsyncIterator[bool]:
        """Whether this Mac may download a file now."""
        async with AsyncExitStack() as stack:
            granted = True  # at worst, a file is downloaded twice
            with suppress(ThunderloomError):
                claim = await stack.enter_async_context(
                    aclosing(self.arbiter().stream(routes.CLAIM, wanted))
                )
                granted = await anext(claim, True)
            yield granted

    def _peer(self, status: Status, node_id: str, name: str) -> SourceNode:
        control = file_endpoint = self._peers.endpoint(node_id)
        own, connection = status.this_mac.name, self._peers.by_id[node_id]
        outward, inward = status.link(own, name), status.link(name, own)
        if outward and not outward.via and connection.direct_address:
            port = connection.direct_address.rpartition(":")[2]
            file_endpoint = connection.endpoint_at(f"{outward.address}:{port}")
        link = inward or outward
        return SourceNode(
            node_id, name, control, file_endpoint, link.capacity_bytes_per_s if link else None
        )


def no_source_error(source: ModelSource, size_bytes: int | None = None) -> ThunderloomError:
    """The error for files that no online Mac has, and that cannot come from the Hub."""
    part = f"{format_bytes(size_bytes)} of " if size_bytes else ""
    cause = f"{part}{source.name} is on no Mac that is online."
    if is_on_hub(source):
        return ThunderloomError.of("internet", cause, "Download it from Hugging Face.")
    fix = "Wake the Mac that has the model, or deploy it again if its folder has changed."
    return ThunderloomError.of("unreachable", cause, fix)


def _matches(given: ModelSource, asked: ModelSource) -> bool:
    return given.ref == asked.ref and asked.revision in (None, given.revision)
