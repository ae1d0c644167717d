"""Works out which ports of which Macs each Thunderbolt cable joins, from the buses' UUIDs."""

from collections.abc import Iterable
from dataclasses import dataclass

from thunderloom.domain.node import Node
from thunderloom.domain.thunderbolt import Port, Thunderbolt


@dataclass(frozen=True)
class CableEnd:
    node: Node
    thunderbolt: Thunderbolt
    port: Port

    def __str__(self) -> str:
        return f"Thunderbolt port {self.port.receptacle} of {self.node.name}"


@dataclass(frozen=True)
class Cable:
    near: CableEnd
    far: CableEnd

    @property
    def ends(self) -> tuple[CableEnd, CableEnd]:
        return self.near, self.far

    @property
    def is_mutual(self) -> bool:
        """Whether both ends see each other. A Mac behind a hub may be seen from one end only."""
        near, far = self.near.port, self.far.port
        return (near.far_bus, far.far_bus) == (far.bus, near.bus)

    def reversed(self) -> "Cable":
        return Cable(self.far, self.near)


def find_cables(nodes: Iterable[Node]) -> list[Cable]:
    """Each cable once, in an order that is the same on every Mac, whatever the order of `nodes`."""
    ends = {
        port.bus: CableEnd(node, node.thunderbolt, port)
        for node in nodes
        if node.thunderbolt
        for port in node.thunderbolt.ports
        if port.bus
    }
    joined = {
        (min(bus, far), max(bus, far))
        for bus, end in ends.items()
        if (far := end.port.far_bus) in ends and far and ends[far].node.id != end.node.id
    }
    return [Cable(ends[low], ends[high]) for low, high in sorted(joined)]


def cables_between(source: Node, target: Node) -> list[Cable]:
    """The cables with `source` as the near end. Both Macs get one order, as JACCL needs."""
    cables = find_cables([source, target])
    return [cable if cable.near.node.id == source.id else cable.reversed() for cable in cables]
