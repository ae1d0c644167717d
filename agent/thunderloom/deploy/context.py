"""What a coordinator's deployments share: the cluster's status, its peers and the journal."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from thunderloom.cluster.peers import Peers
from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.deployment import DeploymentSpec, DeployRequest
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.planner.recovery import LONGEST_BACKOFF_S, placement_inputs
from thunderloom.protocol.peer import PING
from thunderloom.protocol.route import Empty

_UNRESPONSIVE_AFTER_S = 3.0  # long enough to fail over to another path
_PING_TIMEOUT_S = 1.0


@dataclass(frozen=True)
class ClusterContext:
    status: Callable[[], Status]
    peers: Peers
    changes: ChangeNotifier
    note: Callable[[ActivityEvent], None]
    describe: Callable[[DeploymentSpec | DeployRequest], Awaitable[ModelSpec]]
    replacements: Callable[[ModelSpec, str | None], Awaitable[frozenset[ModelSource]]]

    async def await_cluster_change(self, seen: Status) -> None:
        """Wait until the cluster differs from `seen`.

        Times out, since not all changes show in the status.
        """
        await self.changes.until_other(
            lambda: placement_inputs(self.status()), placement_inputs(seen), LONGEST_BACKOFF_S
        )

    async def find_unresponsive(self, names: Collection[str]) -> set[str]:
        """Ping these Macs, and return the silent ones. A Mac just lost may still seem online."""
        silent = set(names)

        async def call(name: str) -> None:
            while name in silent:
                with suppress(ThunderloomError, TimeoutError):
                    await asyncio.wait_for(
                        self.peers.endpoint_by_name(name).call(PING, Empty()), _PING_TIMEOUT_S
                    )
                    silent.remove(name)
                await asyncio.sleep(0.1 * (name in silent))

        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(call, names)), _UNRESPONSIVE_AFTER_S)
        return silent
