"""The agent: builds its components, binds their routes and runs their background tasks."""

import asyncio
import os
import time
from contextlib import suppress
from functools import partial

import aiohttp

from thunderloom.api.service import ApiService
from thunderloom.cluster.advertiser import Advertiser
from thunderloom.cluster.links.paths import LinkManager
from thunderloom.cluster.links.relays import RelayServer
from thunderloom.cluster.links.tunnels import TunnelServer
from thunderloom.cluster.links.watch import LinkWatcher
from thunderloom.cluster.membership import Membership
from thunderloom.cluster.peers import Peers
from thunderloom.daemon.background import keep_running
from thunderloom.daemon.diagnostics import Diagnostics
from thunderloom.daemon.events.feed import ActivityFeed
from thunderloom.daemon.history import HistoryService, sending_history_once
from thunderloom.daemon.profiling import ClusterProfiler
from thunderloom.daemon.status import PeerState, StatusCache, StatusInputs
from thunderloom.deploy.commands import DeploymentCommands
from thunderloom.deploy.context import ClusterContext
from thunderloom.deploy.coordinator import Coordinator
from thunderloom.deploy.describe import describe_deployed
from thunderloom.deploy.drain import drain_node
from thunderloom.deploy.reconciler import Reconciler
from thunderloom.deploy.records import Records
from thunderloom.domain.api import ApiState
from thunderloom.domain.node import Node, NodeSettings
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.identity import Identity
from thunderloom.node.machine import Machine
from thunderloom.node.network.discovery import Discovery
from thunderloom.node.pairing.handshake import Pairing
from thunderloom.node.pairing.roster import Roster
from thunderloom.node.power import stay_awake
from thunderloom.node.profiling.profiler import Profiler
from thunderloom.node.setup_assistant import SetupAssistant
from thunderloom.node.sleep import SleepDetector
from thunderloom.node.state_folder.clone import claim_state_folder
from thunderloom.node.state_folder.journal import Journal
from thunderloom.node.state_folder.logs import rotate_logs
from thunderloom.protocol import control, model_store, peer, profiling
from thunderloom.protocol.embedding import EMBED
from thunderloom.protocol.home import Home
from thunderloom.protocol.route import Empty
from thunderloom.protocol.route_table import RouteTable
from thunderloom.serving.embeddings import embed
from thunderloom.serving.frontend import Frontend
from thunderloom.serving.on_demand.holds import Holds
from thunderloom.serving.on_demand.loader import Loader, LoaderContext
from thunderloom.serving.prometheus.exporter import bind_metrics
from thunderloom.store.prefix_cache import PrefixCacheService
from thunderloom.store.service import StoreService
from thunderloom.workers.embedding import EmbeddingHost
from thunderloom.workers.supervisor import Supervisor

_REFRESH_INTERVAL_S = 3.0
_LAST_REPORT_S = 0.5  # for it to reach the peers


class Agent:
    def __init__(
        self, home: Home, host: str | None, port: int, session: aiohttp.ClientSession
    ) -> None:
        self._home = home
        self.stopping = asyncio.Event()
        self._is_restarting = False
        self._status_cache = StatusCache()
        self.changes = changes = ChangeNotifier()
        self.machine = Machine(home, host, changes.notify)
        self._folder_origin = claim_state_folder(home, self.machine)
        self.identity = Identity.load(home)
        self.journal = Journal(home)
        self._sleep, record_event = SleepDetector(), self.journal.record
        own = peer.RosterEntry(certificate=self.identity.certificate, name=self.machine.name)
        self.roster = Roster(home, own, changes.notify)
        self.public_routes, self.peer_routes = RouteTable(), RouteTable()
        self.control_routes = RouteTable()
        self.api = ApiService(
            home, host, lambda: self.machine.interfaces, self.control_routes, changes.notify
        )
        self._pairing = Pairing(self.roster, changes.notify)
        self._discovery = Discovery(self.identity.id, host, changes.notify)
        self._peers = Peers(
            self.identity,
            self.roster,
            self.machine.versions,
            self._discovery,
            session,
            self.peer_routes,
            changes,
            self._sleep,
            record_event,
        )
        self.advertiser = Advertiser(
            self.machine, port, self.roster, self._discovery, self._peers, changes, record_event
        )
        self._activity = ActivityFeed(self.journal, self.roster, self.status, self._peers, changes)
        self._activity.bind(self.peer_routes, self.control_routes)
        diagnostics = Diagnostics(home, self.journal, self.status, self._peers)
        diagnostics.bind(self.peer_routes, self.control_routes)
        self._library = StoreService(home, self.status, self._peers, changes)
        self._library.bind(self.peer_routes, self.control_routes)
        self._prefix_cache = PrefixCacheService(
            home, self.roster, self.status, self._peers, changes
        )
        self._prefix_cache.bind(self.peer_routes, self.control_routes)
        self._records = Records(home, self.roster, changes.notify)
        log = home.logs / "worker.log"
        self._embedding = EmbeddingHost(self._node, log, changes, self._library.provide_whole)
        self._embedding.bind(self.peer_routes)
        self._supervisor = Supervisor(
            self.machine,
            log,
            changes,
            self._library,
            self._records.calls_for,
            lambda: sum(self._embedding.reserved_bytes.values()),
        )
        self._membership = Membership(
            self.roster, self.machine.versions, self._pairing, self._peers, session, changes
        )
        self._links = LinkManager(self.roster, self._node, self._peers, changes)
        self._frontend = Frontend(self.status, self._peers, changes)
        self._frontend.bind(self.peer_routes, self.control_routes)
        self._context = ClusterContext(
            self.status,
            self._peers,
            changes,
            self.journal.record,
            partial(describe_deployed, self._library),
            self._library.replacements,
        )
        self._coordinator = Coordinator(self._records, self._context)
        self._reconciler = Reconciler(
            self._records,
            self._coordinator,
            self._context,
            self._sleep,
            self._supervisor.end_uncalled_workers,
        )
        loading = LoaderContext(self.status, self._peers, changes, lambda: self.api.keep_alive_s)
        self._holds = Holds(loading, self._library.share_folder)
        self._commands = DeploymentCommands(self._records, self._context, self._holds.make_room)
        self._loader = Loader(loading, self._commands, self._library.available.describe)
        self._loader.bind(self.peer_routes)
        self._assistant = SetupAssistant(home, self.machine, self.status)
        self._profiler = Profiler(home, self.machine, self.status, changes)
        self._cluster_profiler = ClusterProfiler(self.status, self._peers, changes)
        self._history = HistoryService(home.history, self.status, self._peers, changes)
        self._bind_peer_routes()
        self._bind_control_routes()
        self._history.bind(self.peer_routes, self.control_routes)

    async def run(self) -> None:
        """Run the background tasks until `stopping` is set, then suspend the deployments."""
        async with asyncio.TaskGroup() as group:
            self._coordinator.restore()
            tasks = [
                group.create_task(keep_running(work))
                for work in (
                    self._refresh_periodically,
                    self.machine.watch_local_network,
                    self.advertiser.follow_addresses,
                    partial(self.advertiser.follow_sleep, self._sleep),
                    self._activity.record_status_changes,
                    partial(stay_awake, self.machine.system, self._is_serving, self.changes),
                    self._peers.follow_roster,
                    self._library.run,
                    self._prefix_cache.run,
                    self._history.run,
                    partial(self._links.measure_new_links, lambda: self.status().is_idle),
                    LinkWatcher(self.status, self._peers, self.changes).run,
                    self._reconciler.run,
                    self._loader.run,
                    self._embedding.run,
                )
            ]
            await self.stopping.wait()
            await self._coordinator.suspend()
            for task in tasks:
                task.cancel()

    async def stop_for_update(self, drain_timeout_s: float) -> bool:
        """Stop once no reply would be cut short. False if the agent was stopped meanwhile."""
        await self.changes.until(self.is_idle, drain_timeout_s)
        if self.stopping.is_set():
            return False
        self._is_restarting = True
        self.changes.notify()
        await asyncio.sleep(_LAST_REPORT_S)
        self.stopping.set()
        return True

    async def close(self) -> None:
        """Wait for the workers to exit. Call it after closing the listeners, which ends leases."""
        await asyncio.gather(
            self._supervisor.await_all_exits(), self._embedding.close(), self._discovery.close()
        )

    def status(self) -> Status:
        report = self._report()
        peer_states = {
            key: PeerState(
                item.report, item.direct_address, None if item.address else item.offline_reason
            )
            for key, item in self._peers.by_id.items()
        }
        peer_states[self.identity.id] = PeerState(report, next(iter(report.addresses), None), None)
        is_new = not self.roster.own.joined_ms
        reminder = self._folder_origin.reminder(self.machine.name, time.time()) if is_new else None
        problems = self._discovery.problem, reminder, self._history.problem
        inputs = StatusInputs(
            own_id=self.identity.id,
            names=self.roster.names(),
            peer_states=peer_states,
            discovered=dict(self._discovery.found),
            pairing_code=self._pairing.code,
            own_problems=(*problems, *self._peers.version_mismatches),
            witnessed=frozenset(self._reconciler.witnessed),
            history=self._history.value,
        )
        return self._status_cache.get(inputs)

    def is_idle(self) -> bool:
        """Whether restarting this agent now would cut no reply short."""
        return self._frontend.is_idle and self.status().is_idle

    def _node(self) -> Node:
        machine, reserved_bytes = self.machine, self._supervisor.reserved_bytes
        return Node(
            id=self.identity.id,
            name=machine.name,
            online=True,
            agent_pid=os.getpid(),
            hardware=machine.hardware,
            versions=machine.versions,
            load=machine.load,
            interfaces=machine.interfaces,
            thunderbolt=machine.thunderbolt,
            local_network_denied=machine.local_network_denied,
            firewall=machine.firewall,
            settings=machine.settings,
            api=self.api.exposure,
            usable_bytes=machine.usable_bytes,
            reserved_bytes=reserved_bytes | self._embedding.reserved_bytes,
            embedding_workers=self._embedding.workers,
            reason_to_free=machine.pressure_monitor.reason if reserved_bytes else None,
            speeds=self._profiler.speeds,
        )

    def _report(self) -> peer.PeerReport:
        return peer.PeerReport(
            node=self._node(),
            addresses=self.advertiser.addresses,
            roster=self.roster.entries,
            links=self._links.known,
            neighbours=self._peers.neighbours,
            deployments=self._coordinator.deployments,
            records=self._records.all,
            is_restarting=self._is_restarting,
            warnings=self._library.warnings,
        )

    def _is_workers_port(self, port: int) -> bool:
        return port in self._supervisor.ports or port in self._links.prober.ports

    def _is_serving(self) -> bool:
        coordinated = (item.is_starting for item in self._coordinator.deployments)
        return bool(self._supervisor.reserved_bytes) or any(coordinated)

    async def _refresh_periodically(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_INTERVAL_S)
            with suppress(ThunderloomError):  # the device probe does not run from a changed bundle
                await self.machine.refresh(self._supervisor.held_bytes + self._embedding.held_bytes)
            self.roster.file.flush()
            self._records.file.flush()
            await asyncio.to_thread(rotate_logs, self._home.logs)

    def _bind_peer_routes(self) -> None:
        async def ping(_: Empty) -> None:
            pass

        async def set_settings(settings: NodeSettings) -> None:
            self.machine.configure(settings)

        self.public_routes.on_call(peer.HANDSHAKE, self._pairing.handle_handshake)
        routes = self.peer_routes
        routes.on_call(peer.UPDATE_ADDRESSES, self._peers.update_addresses)
        routes.on_call(peer.PING, ping)
        routes.on_stream(peer.REPORTS, lambda _: self.changes.snapshots(self._report))
        routes.on_call(peer.MERGE_ROSTER, self._membership.merge)
        routes.on_call(peer.SET_SETTINGS, set_settings)
        routes.on_call(peer.FIND_LINK, self._links.find)
        routes.on_call(peer.FIND_PATHS, self._links.paths)
        routes.on_call(peer.CHECK_PATH, self._links.check)
        routes.on_call(peer.TIME_ALL_REDUCE, self._links.time_all_reduce)
        routes.on_stream(peer.OPEN_PROBE, self._links.prober.receive)
        routes.on_stream(peer.OPEN_ALL_REDUCE_PROBE, self._links.prober.join_all_reduce)
        routes.on_stream(peer.OPEN_RELAY, RelayServer(self.roster).serve)
        TunnelServer(self.identity, self.roster, self._is_workers_port).bind(routes)
        routes.on_stream(model_store.PROVIDE_FILES, self._supervisor.prepare)
        routes.on_stream(peer.HOST_WORKER, self._supervisor.host)
        routes.on_call(peer.RENEW_LEASE, self._supervisor.renew_lease)
        routes.on_call(peer.RESERVE_MEMORY, self._supervisor.reserve_memory)
        routes.on_call(peer.SEND_COMMAND, self._supervisor.send_command)
        routes.on_call(peer.AWAIT_EXIT, self._supervisor.await_exit)
        routes.on_stream(profiling.PROFILE_NODE, self._profiler.profile)
        self._coordinator.bind(routes)

    def _bind_control_routes(self) -> None:
        async def status(_: Empty) -> Status:
            return self.status()

        async def new_code(_: Empty) -> str:
            return self._pairing.renew_code()

        async def pair(request: control.Pair) -> Node:
            key = await self._membership.pair(request)
            return next(node for node in self.status().nodes if node.id == key)

        async def configure(message: control.Configure) -> None:
            node = self._peers.endpoint(self._membership.require_id(message.node))
            await node.call(peer.SET_SETTINGS, message.settings)

        async def api(_: Empty) -> ApiState:
            return self.api.state()

        async def shut_down(_: Empty) -> None:
            self.stopping.set()

        routes = self.control_routes
        routes.on_call(control.STATUS, status)
        routes.on_stream(
            control.WATCH, lambda _: sending_history_once(self.changes.snapshots(self.status))
        )
        routes.on_call(control.NEW_CODE, new_code)
        routes.on_call(control.PAIR, pair)
        routes.on_call(control.UNPAIR, lambda message: self._membership.unpair(message.node))
        routes.on_call(control.CONFIGURE, configure)
        routes.on_call(control.MEASURE_LINKS, lambda _: self._links.measure_cluster())
        routes.on_call(control.REVIEW_SETUP, lambda _: self._assistant.review())
        routes.on_call(control.APPLY_REMEDY, self._assistant.apply)
        routes.on_call(control.UNDO_REMEDY, self._assistant.undo)
        routes.on_stream(profiling.PROFILE, self._cluster_profiler.profile)
        routes.on_call(control.FREE, partial(drain_node, self._context))
        routes.on_call(control.API, api)
        routes.on_call(control.CONFIGURE_API, self.api.configure)
        routes.on_stream(control.LEASE_API, self.api.lease)
        routes.on_call(control.SHUT_DOWN, shut_down)
        routes.on_call(control.DESCRIBE, lambda message: self._library.describe(message.model))
        self._commands.bind(routes)
        self._holds.bind(routes)
        routes.on_stream(EMBED, partial(embed, self._holds.load, self._peers))
        bind_metrics(routes, self.status)
