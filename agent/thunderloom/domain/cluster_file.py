"""A simulated cluster, as a cluster file or a preset describes it."""

from typing import Annotated, Literal

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.node import MAX_NODES, LinkKind

MAX_MEMORY_GB = 65_536

TopologyKind = Literal["mesh", "ring", "star", "chain"]

_Gigabytes = Annotated[float, Field(ge=1, le=MAX_MEMORY_GB)]


class SimulatedNode(Frozen):
    name: str
    chip: str
    memory_gb: _Gigabytes
    usable_gb: _Gigabytes | None = None  # if the GPU memory limit is not macOS's default


class ClusterFile(Frozen):
    version: Literal[1] = 1
    nodes: Annotated[tuple[SimulatedNode, ...], Field(min_length=1, max_length=MAX_NODES)]
    link: str = "thunderbolt4"  # a link preset's name; every Apple silicon Mac has this one
    topology: TopologyKind = "mesh"


class LinkPreset(Frozen):
    name: str
    title: str
    aliases: tuple[str, ...] = ()
    kind: LinkKind
    rtt_ms: float  # over TCP, if the link carries TCP
    gigabits_per_s: float  # achieved throughput, one way
    rdma: bool = False
    note: str = ""


class ClusterPreset(Frozen):
    name: str
    title: str
    note: str
    cluster: ClusterFile
