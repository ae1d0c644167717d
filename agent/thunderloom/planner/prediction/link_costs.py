"""Communication costs: sending a hidden state between nodes, and an all-reduce among them."""

from collections.abc import Sequence
from itertools import pairwise, permutations
from math import inf

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import Link
from thunderloom.domain.status import Status
from thunderloom.domain.transport import MESH_IN_PARTS_BYTES
from thunderloom.domain.tuning import Compression
from thunderloom.planner.network.paths import HIDDEN_STATE_BYTES, as_workers_see_it
from thunderloom.planner.prediction.node_rates import computes_on_cpu

GPU_SYNC_MS = 0.18  # from the GPU to the CPU, which does all communication, and back
FAST_GPU_SYNC_MS = 0.004  # with MLX_METAL_FAST_SYNCH
SYNC_SPREAD = 0.14  # all wait for the slowest GPU, so each further member adds this much of it
RDMA_RTT_MS = 0.029  # assumed, since a link's round trip is measured over TCP
HANDOVER_MS = 0.89  # for one node to finish a step and the next to start it, beyond network time

_QUANTISED_GROUP = 32
_MAX_MESH = 8


class LinkCosts:
    def __init__(
        self,
        spec: ModelSpec,
        status: Status,
        compression: Compression,
        assume_fast_sync: bool = False,
    ) -> None:
        self._hidden_size = spec.hidden_size
        self._compression = compression
        self._links = {(link.source, link.target): as_workers_see_it(link) for link in status.links}
        self._on_cpu = {node.name for node in status.nodes if computes_on_cpu(node)}
        self._fast = {
            node.name for node in status.nodes if assume_fast_sync or node.settings.fast_sync
        }
        self._is_float32 = spec.dtype == "float32"

    def hop_ms(self, source: str, target: str, vectors: int) -> float:
        """The time to send a step with `vectors` hidden states. With 0, only token ids are sent."""
        if source == target:
            return 0.0
        if (link := self._links.get((source, target))) is None:
            return inf
        size = (
            vectors
            * self._hidden_size
            * _compressed_value_bytes(self._compression, self._value_bytes([source]))
        )
        return HANDOVER_MS + _rtt_ms(link, link.rdma) / 2 + _sending_ms(link, size)

    def forward_ms(self, members: Sequence[str], vectors: int) -> float:
        """The time to forward a step to every member of a tensor-parallel group, one by one."""
        return sum(self.hop_ms(*pair, vectors) - HANDOVER_MS for pair in pairwise(members))

    def all_reduce_ms(self, members: Sequence[str], values: float, is_ring: bool) -> float:
        """The time of one all-reduce. Both a ring and a chain need 2 * (members - 1) sends.

        In a ring, every member sends one slice at the same time. In a chain, the whole vector
        crosses one link after another. In an RDMA mesh, all send to all at once.
        """
        pairs = list(pairwise([*members, members[0]] if is_ring else members))
        links = [link for pair in pairs if (link := self._links.get(pair))]
        if len(links) < len(pairs):
            return inf
        rdma = all(link.rdma for link in links)
        size = values * self._value_bytes(members) / (len(members) if is_ring else 1)
        exchanges_ms = [_exchange_ms(link, size, rdma) for link in links]
        network_ms = (len(members) - 1) * max(exchanges_ms) if is_ring else sum(exchanges_ms)
        if rdma and is_ring and (mesh := self._mesh(members)):
            network_ms = max(_mesh_ms(link, size * len(members), len(members)) for link in mesh)
        return network_ms + max(self._overhead_ms(link, rdma, len(members)) for link in links)

    def _mesh(self, members: Sequence[str]) -> list[Link]:
        """The links between every two members, if all of them carry RDMA."""
        if len(members) > _MAX_MESH:
            return []
        links = [self._links.get(pair) for pair in permutations(members, 2)]
        ready = [link for link in links if link and link.rdma]
        return ready if len(ready) == len(links) else []

    def _overhead_ms(self, link: Link, rdma: bool, members: int) -> float:
        """An all-reduce's cost beyond the network. Probes use TCP, so RDMA's is estimated."""
        ends = (link.source, link.target)
        if link.all_reduce_ms is not None and not rdma:
            return max(0.0, link.all_reduce_ms - _probe_wire_ms(link))
        if self._on_cpu.issuperset(ends):
            return 0.0
        sync_ms = FAST_GPU_SYNC_MS if self._fast.issuperset(ends) else GPU_SYNC_MS
        return sync_ms * (1 + SYNC_SPREAD * (members - 1))

    def _value_bytes(self, nodes: Sequence[str]) -> int:
        """Bytes per value. A CPU computes in float32."""
        return 4 if self._is_float32 or not self._on_cpu.isdisjoint(nodes) else 2


def _mesh_ms(link: Link, size: float, members: int) -> float:
    """A small vector goes whole to every member. A large one is summed in parts, and gathered.

    Each cable is a link of its own, but one CPU thread copies and sums what all of them carry.
    """
    in_parts = members > 2 and size > MESH_IN_PARTS_BYTES
    rounds, sent = (2, size / members) if in_parts else (1, size)
    return rounds * (_rtt_ms(link, rdma=True) / 2 + (members - 1) * _sending_ms(link, sent))


def _exchange_ms(link: Link, size: float, rdma: bool) -> float:
    """One send in each direction. MLX busy-polls, so it can beat the agents' measured RTT."""
    network_ms = _rtt_ms(link, rdma) + 2 * _sending_ms(link, size)
    if link.all_reduce_ms is None or rdma:
        return network_ms
    return network_ms - min(link.rtt_ms, max(0.0, _probe_wire_ms(link) - link.all_reduce_ms))


def _probe_wire_ms(link: Link) -> float:
    return link.rtt_ms + _sending_ms(link, HIDDEN_STATE_BYTES)


def _rtt_ms(link: Link, rdma: bool) -> float:
    return min(link.rtt_ms, RDMA_RTT_MS) if rdma else link.rtt_ms


def _sending_ms(link: Link, size: float) -> float:
    return 1e3 * size / link.capacity_bytes_per_s if link.capacity_bytes_per_s > 0 else inf


def _compressed_value_bytes(compression: Compression, width: int) -> float:
    """Bytes per value on the link. A threshold's saving is unknown, so none is assumed."""
    scale_and_bias, mask = 2 * width / _QUANTISED_GROUP, 1 / 8
    return {
        "none": width,
        "16-bit": 2,
        "8-bit": 1 + scale_and_bias,
        "4-bit": 0.5 + scale_and_bias,
        "top-k": compression.amount * width + mask,
        "random-k": compression.amount * width,
        "threshold": width + mask,
    }[compression.kind]
