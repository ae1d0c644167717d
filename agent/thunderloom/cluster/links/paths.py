"""Measures every path from this Mac to each peer, and chooses the one for tensors."""

import asyncio
import ipaddress
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations

from thunderloom.cluster.links.hops import legs_of, links_along
from thunderloom.cluster.links.probes import LinkProber, ProbeBusyError
from thunderloom.cluster.peers import Peers
from thunderloom.domain.node import Link, Node
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.pairing.roster import Roster
from thunderloom.planner.network.collapse import has_collapsed
from thunderloom.planner.network.paths import choose_links, classified
from thunderloom.protocol.peer import FIND_PATHS, TIME_ALL_REDUCE, CheckPath, FindLink, Leg

_TRIES_WHILE_BUSY = 200
_PROBES_OF_A_COLLAPSE = 2


@dataclass(frozen=True)
class _Candidates:
    """The addresses or relays that may reach a peer. Measurements are valid until this changes."""

    addresses: tuple[str, ...] = ()
    via: tuple[str, ...] = ()


class LinkManager:
    def __init__(
        self, roster: Roster, own: Callable[[], Node], peers: Peers, changes: ChangeNotifier
    ) -> None:
        self.prober = LinkProber(lambda: own().interfaces, peers)
        self._roster = roster
        self._own_node = own
        self._peers = peers
        self._changes = changes
        self._measured_candidates: dict[str, _Candidates] = {}
        self._paths: dict[str, tuple[Link, ...]] = {}

    @property
    def known(self) -> tuple[Link, ...]:
        current = filter(self._is_current, self._peers.online_reports())
        return tuple(path for peer_id in current for path in self._paths[peer_id])

    async def measure_new_links(self, is_idle: Callable[[], bool]) -> None:
        """Measure each new or re-cabled link while this Mac is idle, until cancelled."""

        def due() -> list[str]:
            stale = [
                peer_id for peer_id in self._peers.online_reports() if not self._is_current(peer_id)
            ]
            return stale if stale and is_idle() else []

        while await self._changes.until(due):
            with suppress(ThunderloomError):  # deploying over that link will say why
                await self.paths(FindLink(target=due()[0]))

    async def measure_cluster(self) -> None:
        """Measure each pair of online Macs in turn. A failure does not stop the rest."""
        problems: list[Problem] = []
        for one, other in combinations([self._roster.own_id, *self._peers.online_reports()], 2):
            try:
                await self._measure_pair(one, other)
            except ThunderloomError as error:
                problems += error.problems
        if problems:
            raise ThunderloomError(*dict.fromkeys(problems))

    async def paths(self, request: FindLink) -> tuple[Link, ...]:
        peer_id = request.target
        await self._peers.await_online([self._name(peer_id)])
        for _ in range(_TRIES_WHILE_BUSY):
            with suppress(ProbeBusyError):
                await self._measure(peer_id, request.remeasure)
                break
            # Jitter, or both Macs would retry at once.
            await asyncio.sleep(random.uniform(0.05, 0.3))
        return self._paths[peer_id] if self._is_current(peer_id) else ()

    async def find(self, request: FindLink) -> Link:
        """Choose a link from both ends' measurements, so that both ends choose the same path."""
        own, peer_id = self._roster.own_id, request.target
        out = await self.paths(request)
        back = await self._peers.endpoint(peer_id).call(
            FIND_PATHS, FindLink(target=own, remeasure=request.remeasure)
        )
        chosen = choose_links(map(self._classified, (*out, *back)))
        if link := next((link for link in chosen if link.source == own), None):
            return link
        cause = f"{self._name(own)} cannot open a data link to {self._name(peer_id)}."
        fix = "Allow incoming connections for Thunderloom in that Mac's firewall."
        raise ThunderloomError.of("unreachable", cause, fix, self._name(peer_id))

    async def check(self, request: CheckPath) -> bool:
        """Probe a path that is in use. Other traffic slows a probe, so only a collapse is kept."""
        peer_id, paths = request.target, self._paths.get(request.target, ())
        if not (old := next((path for path in paths if path.address == request.address), None)):
            return False
        legs = await legs_of(self._peers, old)
        rates: list[float] = []
        with suppress(ProbeBusyError, OSError):
            async with self.prober.lock:
                while len(rates) < _PROBES_OF_A_COLLAPSE:
                    found = await self.prober.measure(legs, [old.kind])
                    if not has_collapsed(found, old.capacity_bytes_per_s):
                        return True
                    rates.append(found.capacity_bytes_per_s)
                fallen = old.model_copy(update={"capacity_bytes_per_s": max(rates)})
                self._paths[peer_id] = tuple(
                    _with_best_earlier_rate(fallen, (old,)) if path == old else path
                    for path in self._paths[peer_id]
                )
            self._changes.notify()
        return False

    async def time_all_reduce(self, request: FindLink) -> None:
        own, peer_id = self._roster.own_id, request.target
        link, back = await links_along(self._peers, (own, peer_id, own))
        try:
            async with self.prober.lock:
                time_ms = await self.prober.time_all_reduce_ms(link, back)
        except OSError as error:
            cause = (
                f"The all-reduce test between {self._name(own)} and {self._name(peer_id)} failed."
            )
            fix = "Run `thunderloom doctor` on both, and measure again."
            raise ThunderloomError.of("link", cause, fix) from error
        timed = {"all_reduce_ms": time_ms, "encrypted": link.encrypted}
        self._paths[peer_id] = tuple(
            path.model_copy(update=timed) if path.path_key == link.path_key else path
            for path in self._paths[peer_id]
        )
        self._changes.notify()

    async def _measure_pair(self, one: str, other: str) -> None:
        for source, target in ((one, other), (other, one)):
            remeasure = FindLink(target=target, remeasure=True)
            await self._peers.endpoint(source).call(FIND_PATHS, remeasure)
        await self._peers.endpoint(one).call(TIME_ALL_REDUCE, FindLink(target=other))

    async def _measure(self, peer_id: str, remeasure: bool) -> None:
        if self._is_current(peer_id) and self._paths[peer_id] and not remeasure:
            return
        own, candidates, earlier = (
            self._roster.own_id,
            self._candidates(peer_id),
            self._paths.get(peer_id),
        )
        routes = [
            [Leg(source=own, target=peer_id, address=address)] for address in candidates.addresses
        ]
        along: list[Link] = []
        if candidates.via:
            # Outside the lock, which measuring the first leg needs.
            with suppress(ThunderloomError):
                along = await links_along(self._peers, (own, *candidates.via, peer_id))
                routes.append([Leg.of(link) for link in along])
        async with self.prober.lock:
            if (
                self._paths.get(peer_id) is not earlier
                and self._is_current(peer_id)
                and not remeasure
            ):
                return
            found = []
            for legs in routes:
                with suppress(ThunderloomError, OSError):  # another path may work
                    path = await self.prober.measure(legs, [link.kind for link in along])
                    found.append(_with_best_earlier_rate(path, earlier or ()))
            self._measured_candidates[peer_id], self._paths[peer_id] = candidates, tuple(found)
        self._changes.notify()

    def _classified(self, path: Link) -> Link:
        nodes = {peer_id: report.node for peer_id, report in self._peers.online_reports().items()}
        nodes[self._roster.own_id] = self._own_node()
        return classified(path, nodes.get(path.source), nodes.get(path.target))

    def _is_current(self, peer_id: str) -> bool:
        return self._measured_candidates.get(peer_id) == self._candidates(peer_id)

    def _candidates(self, peer_id: str) -> _Candidates:
        """The peer's relays; or else its addresses on this Mac's networks; or else all of them."""
        if via := self._peers.relays_to(peer_id):
            return _Candidates(via=via)
        report = self._peers.online_reports().get(peer_id)
        theirs = tuple(item.address for item in report.node.interfaces) if report else ()
        networks = [item.network for item in self._own_node().interfaces]
        near = tuple(a for a in theirs if any(ipaddress.ip_address(a) in net for net in networks))
        return _Candidates(addresses=near or theirs)

    def _name(self, peer_id: str) -> str:
        return self._roster.names().get(peer_id, "a Mac")


def _with_best_earlier_rate(path: Link, earlier: tuple[Link, ...]) -> Link:
    same = [each for each in earlier if each.path_key == path.path_key]
    rates = [max(each.capacity_bytes_per_s, each.earlier_bytes_per_s or 0) for each in same]
    return path.model_copy(update={"earlier_bytes_per_s": max(rates, default=None)})
