"""How a replica's workers reach each other: over RDMA, through MLX's JACCL, or over TCP."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Literal

from thunderloom.domain.base import Frozen
from thunderloom.domain.node import Link
from thunderloom.domain.thunderbolt import RdmaDevice

MESH_IN_PARTS_BYTES = 32 * 1024  # beyond this, a mesh does a reduce-scatter and an all-gather

TransportKind = Literal["tcp", "jaccl-mesh", "jaccl-ring"]
TRANSPORT_TITLES: dict[TransportKind, str] = {
    "tcp": "TCP",
    "jaccl-mesh": "RDMA (mesh)",
    "jaccl-ring": "RDMA (ring)",
}


class JacclConfig(Frozen):
    """Everything that JACCL needs to form a group, indexed by rank."""

    ring: bool
    devices: tuple[tuple[tuple[RdmaDevice, ...], ...], ...]  # [source rank][target rank][cable]

    @property
    def kind(self) -> TransportKind:
        return "jaccl-ring" if self.ring else "jaccl-mesh"

    def device_file(self) -> str:
        """The JSON for MLX_IBV_DEVICES. A cell is null, one device's name, or a list of them."""
        rows = [[c[0] if len(c) == 1 else c or None for c in row] for row in self.devices]
        return json.dumps(rows)

    def environment(self, rank: int, coordinator: str, device_path: str) -> dict[str, str]:
        """MLX treats any value of MLX_JACCL_RING as true, so a mesh must leave it unset."""
        return {
            "MLX_RANK": str(rank),
            "MLX_JACCL_COORDINATOR": coordinator,
            "MLX_IBV_DEVICES": device_path,
            **({"MLX_JACCL_RING": "1"} if self.ring else {}),
        }


class Transport(Frozen):
    """The transport of one multi-node replica, and why it was chosen."""

    leader: str
    kind: TransportKind
    reason: str
    fabric: JacclConfig | None = None
    fell_back: bool = False  # a faster one failed to form, or failed its test
    encrypts_all: bool = False  # also the private links
    links: tuple[Link, ...] = ()  # over TCP: the paths between its workers, as they were then

    def over(self, links: Mapping[tuple[str, str], Link]) -> "Transport":
        """`links` is keyed by the names of each link's ends."""
        named = (
            link.model_copy(update={"source": a, "target": b}) for (a, b), link in links.items()
        )
        return self.model_copy(update={"links": tuple(named)})

    def fallback(self, cause: str) -> "Transport | None":
        """TCP follows RDMA. TLS follows plain TCP, as it shuts out strangers and notices errors."""
        tcp = partial(Transport, leader=self.leader, kind="tcp", fell_back=True)
        if self.fabric:
            return tcp(reason=f"RDMA looked ready, but it failed. {cause}")
        if any(not link.encrypted and link.kind != "loopback" for link in self.links):
            return tcp(
                reason=f"An unencrypted link failed, so all use TLS. {cause}", encrypts_all=True
            )
        return None

    def __str__(self) -> str:
        return f"{TRANSPORT_TITLES[self.kind]}. {self.reason}"
