"""The model store service: its routes, and the files that deployments ask it for."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from itertools import chain

from thunderloom.cluster.peers import Peers
from thunderloom.domain.inventory import Transfer
from thunderloom.domain.manifest import Manifest
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.models.hub.client import HubClient
from thunderloom.models.hub.token_storage import HubToken
from thunderloom.models.local.copies import LocalCopy
from thunderloom.models.local.store import LocalStore
from thunderloom.models.spec.from_manifest import needed_files
from thunderloom.node.changes import ChangeNotifier
from thunderloom.planner.validation import coverage_problems
from thunderloom.protocol import model_store as routes
from thunderloom.protocol.home import Home
from thunderloom.protocol.model_files import (
    NODE_INVENTORY,
    START_TRANSFER,
    FileListing,
    TransferRequest,
)
from thunderloom.protocol.on_demand import AVAILABLE
from thunderloom.protocol.route import Call, In, Out
from thunderloom.protocol.route_table import RouteTable
from thunderloom.store.available import AvailableModels
from thunderloom.store.check import check_model
from thunderloom.store.copy_keeper import CopyKeeper
from thunderloom.store.deletions import PendingDeletions
from thunderloom.store.file_server import FileServer
from thunderloom.store.inventory import watch_inventory
from thunderloom.store.local_manager import LocalStoreManager
from thunderloom.store.placement import FilePlacer, require_node
from thunderloom.store.pruner import Pruner
from thunderloom.store.replaced import replacement_of
from thunderloom.store.resolve import ResolvedModel, find_head, resolve_model
from thunderloom.store.sources import FileSources
from thunderloom.store.transfer_manager import TransferManager
from thunderloom.store.update import update_model


class StoreService:
    def __init__(
        self, home: Home, status: Callable[[], Status], peers: Peers, changes: ChangeNotifier
    ) -> None:
        self._status = status
        self._peers = peers
        # Transfers notify a `Changes` of their own, so that progress does not resend the agent's
        # status.
        store_changes, token = ChangeNotifier(), HubToken(home)
        self._store = store = LocalStore(home)
        hub_manifests: dict[ModelSource, Manifest] = {}

        def sources(token_for: Callable[[str], str | None]) -> FileSources:
            own_files = RouteTable()
            FileServer(store, store.copies, HubClient(token_for), hub_manifests).bind(own_files)
            return FileSources(status, peers, own_files)

        # A token that Thunderloom was not given is used only for what this Mac's user asks for.
        self._users_sources = sources(lambda _: token.for_requests())
        self._sources = sources(
            lambda ref: token.for_requests() if ref in store.settings.shared else token.saved
        )
        hub_for_peers = HubClient(lambda _: token.saved)
        self._file_server = FileServer(store, store.shared_copies, hub_for_peers, hub_manifests)
        self._deletions = PendingDeletions(home, status, peers, changes)
        saved = home.library / "transfers.json"
        self._transfers = TransferManager(saved, store, self._sources, status, store_changes)
        self._local = LocalStoreManager(store, token, self._transfers, status, store_changes)
        self._placer = FilePlacer(status, peers, self._sources)
        self._keeper = CopyKeeper(status, peers, self._sources, changes)
        self._pruner = Pruner(status, peers, self._sources)
        self.available = AvailableModels(store, self._sources, status, peers)
        self._given_to_workers: set[ModelSource] = set()  # whose store folder a worker was given

    @property
    def warnings(self) -> tuple[Problem, ...]:
        return self._keeper.warnings

    def bind(self, peer_routes: RouteTable, control_routes: RouteTable) -> None:
        async def download(request: routes.DownloadModel) -> tuple[Transfer, ...]:
            resolved = await resolve_model(request.model, self._store, self._users_sources)
            describe = resolved.describe if request.plan else resolved.describe_any
            spec = await asyncio.to_thread(describe)  # refuses a model that could never run
            for replica in request.plan.replicas if request.plan else ():
                assert isinstance(spec, ModelSpec)
                if problems := list(coverage_problems(spec, replica)):
                    raise ThunderloomError(*problems)
            await self.share(*(each.source for each in resolved.manifests))
            started = [await self._placer.download(each, request) for each in resolved.manifests]
            asks_hub = not resolved.is_stored
            if isinstance(spec, ModelSpec) and (
                head := await find_head(spec, self._sources, asks_hub)
            ):
                leaders = [each.leader for each in request.plan.replicas] if request.plan else []
                whole = routes.DownloadModel(model=request.model, nodes=(*request.nodes, *leaders))
                started.append(await self._placer.download(head.manifest, whole))
            return tuple(chain(*started))

        async def forward(route: Call[In, None], message: In, node: str | None) -> None:
            await self._forward(route, message, node)

        self._file_server.bind(peer_routes)
        peer_routes.on_stream(NODE_INVENTORY, lambda _: self._local.watch())
        peer_routes.on_call(START_TRANSFER, self._transfers.start)
        peer_routes.on_call(routes.CONTROL_TRANSFER, self._transfers.control)
        peer_routes.on_call(routes.DELETE, self._local.delete)
        peer_routes.on_call(routes.DELETE_LATER, self._deletions.add)
        peer_routes.on_call(routes.DELETE_FILES, self._local.delete_files)
        peer_routes.on_call(routes.PRUNE, self._pruner.prune)
        peer_routes.on_call(routes.MOVE_STORE, self._local.move)
        peer_routes.on_call(routes.KEEP_WHOLE, self._local.keep_whole)

        table = control_routes
        table.on_stream(
            routes.WATCH_INVENTORY, lambda _: watch_inventory(self._status, self._peers)
        )
        table.on_call(
            routes.CHECK, lambda m: check_model(m.model, self._store, self._users_sources)
        )
        table.on_call(AVAILABLE, lambda _: self.available.listed())
        table.on_call(routes.DOWNLOAD, download)
        table.on_call(
            routes.UPDATE,
            lambda m: update_model(m.model, self._store, self._users_sources, self._placer),
        )
        table.on_call(routes.SET_TOKEN, self._local.set_token)
        table.on_call(routes.DELETE, self._delete)
        table.on_call(routes.PRUNE, lambda m: self._sources.arbiter().call(routes.PRUNE, m))
        table.on_call(
            routes.CONTROL_TRANSFER, lambda m: forward(routes.CONTROL_TRANSFER, m, m.node)
        )
        table.on_call(routes.MOVE_STORE, lambda m: forward(routes.MOVE_STORE, m, m.node))
        table.on_call(routes.KEEP_WHOLE, lambda m: forward(routes.KEEP_WHOLE, m, m.node))

    async def run(self) -> None:
        """Do the background work, until cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._transfers.run())
            group.create_task(self._keeper.run())
            group.create_task(self._deletions.run())

    async def describe(
        self, model: str, is_asked_here: bool = True, needs_drafter: bool = False
    ) -> ModelSpec:
        """The Hub is asked for the MTP head of a stored model only if it `needs_drafter`."""
        sources = self._users_sources if is_asked_here else self._sources
        resolved = await resolve_model(model, self._store, sources)
        spec = await asyncio.to_thread(resolved.describe)
        if head := await find_head(spec, sources, needs_drafter or not resolved.is_stored):
            return spec.model_copy(update={"own_drafter": await asyncio.to_thread(head.describe)})
        return spec

    async def share(self, *sources: ModelSource) -> None:
        """Record that the model is for the cluster. Paired Macs may then copy a folder of it."""
        with suppress(ThunderloomError):  # a full disk does not keep a stored model from running
            await asyncio.to_thread(self._store.share, sources)

    async def share_folder(self, model: str) -> None:
        """Share a model that is to be loaded on demand, if it is in a folder on this Mac."""
        with suppress(ThunderloomError):  # the loader says what is wrong with it
            if ModelSource(ref=model).is_folder:
                await self.share((await self.available.describe(model)).source)

    async def replacements(self, spec: ModelSpec, started_by: str | None) -> frozenset[ModelSource]:
        """The revisions that have replaced those of a deployed spec. Does not use the internet."""
        found = set()
        for source in spec.sources:
            listings: dict[str, list[FileListing]] = {mac.name: [] for mac in self._sources.macs()}
            for mac, listing in await self._sources.listings(ModelSource(ref=source.ref)):
                listings.setdefault(mac.name, []).append(listing)
            found.add(replacement_of(source, listings, started_by))
        return frozenset(filter(None, found))

    async def provide(self, request: routes.ProvideFiles) -> AsyncGenerator[float, None]:
        """Fetch the files that a worker needs.

        Yields the fraction done, or nothing if they are all here.
        """
        if self._transfers.blocked_by:
            raise self._transfers.blocked_by
        spec = request.spec
        draft = spec.draft if request.node == request.replica.leader else None
        if draft and draft.drafter and draft.drafter.is_embedded:
            draft = None  # it is among the model's own files
        missing = [await self._missing_files(each, request) for each in (spec, draft) if each]
        if orders := list(chain(*missing)):
            async with aclosing(self._transfers.run_for_deployment(orders)) as fractions:
                async for fraction in fractions:
                    yield fraction
        if request.internet:
            for source in spec.own_sources:
                self._keeper.allow_download(source)

    async def provide_whole(self, source: ModelSource) -> str:
        """Copy any files that this Mac lacks from the others, and return the folder."""
        if self._transfers.blocked_by:
            raise self._transfers.blocked_by
        copy = await asyncio.to_thread(self._find, source)
        if not (copy and copy.is_whole):
            order = TransferRequest(source=source, purpose="deployment", internet=False)
            async with aclosing(self._transfers.run_for_deployment([order])) as fractions:
                async for _ in fractions:
                    pass
        return await self.folder_of(source)

    async def folder_of(self, source: ModelSource) -> str:
        copy = await asyncio.to_thread(self._find, source)
        if copy is None:
            cause = f"The files of {source.name} were changed or removed after they were fetched."
            raise ThunderloomError.of("model", cause, "Run the model again to fetch them.")
        if copy.place == "store":
            self._given_to_workers.add(copy.source)
        await self.share(source)
        return str(copy.folder)

    async def _delete(self, message: routes.DeleteModel) -> int:
        named = [node for node in self._status().nodes if message.node in (None, node.name)]
        absent = [node for node in named if not node.online]
        is_away = message.node is not None and bool(absent)
        freed = [] if is_away else await self._forward(routes.DELETE, message, message.node)
        late = message.model_copy(update={"stored_before_s": time.time()})
        for node in absent:
            pending = routes.PendingDeletion(node_id=node.id, deletion=late)
            await self._forward(routes.DELETE_LATER, pending, None)
        return sum(freed)

    async def _missing_files(
        self, spec: ModelSpec, request: routes.ProvideFiles
    ) -> list[TransferRequest]:
        """The transfers that would bring the missing files of the model and of its base."""
        own, *base = manifests = [
            await self._manifest(source, request.internet) for source in spec.own_sources
        ]
        checkpoint = await asyncio.to_thread(ResolvedModel(own, True, *base).checkpoint)
        if checkpoint.fingerprint != spec.fingerprint:
            cause = f"{spec.source.ref} is a different model from the one that was planned."
            raise ThunderloomError.of("model", cause, "Run the model again.")
        orders, has_drafter = [], bool(spec.draft and spec.draft.drafter)
        for manifest in manifests:
            source, names = manifest.source, manifest.names
            copy = await asyncio.to_thread(self._find, source)
            if spec is request.spec and not (copy and copy.is_whole):
                names = await asyncio.to_thread(
                    needed_files, manifest, request.replica, request.node, has_drafter
                )
            if not (copy and names <= copy.held):
                orders.append(
                    TransferRequest(
                        source=source, names=names, purpose="deployment", internet=request.internet
                    )
                )
        return orders

    async def _manifest(self, source: ModelSource, internet: bool) -> Manifest:
        if copy := await asyncio.to_thread(self._find, source):
            return copy.manifest
        await asyncio.to_thread(self._store.require_connected)
        return await self._sources.manifest(source, internet)

    def _find(self, source: ModelSource) -> LocalCopy | None:
        """Prefer the folder that a worker was given, even if another program now has the model."""
        entry = self._store.entry(source) if source in self._given_to_workers else None
        return entry.as_copy() if entry else self._store.find(source)

    async def _forward(self, route: Call[In, Out], message: In, node: str | None) -> list[Out]:
        """Call one Mac, or all that are online. An error on one does not stop the others."""
        status = self._status()
        names = [require_node(status, node)] if node else [n.name for n in status.nodes if n.online]
        answers, problems = [], []
        for name in names:
            try:
                answers.append(await self._peers.endpoint_by_name(name).call(route, message))
            except ThunderloomError as error:
                problems += [
                    problem if problem.node else problem.on(name) for problem in error.problems
                ]
        if problems:
            raise ThunderloomError(*problems)
        return answers
