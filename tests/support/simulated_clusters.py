"""Simulated clusters of preset Macs."""

from itertools import cycle

from thunderloom.domain.cluster_file import ClusterFile
from thunderloom.models.planner_inputs.simulated_cluster import simulate_cluster

_CHIPS = ("M3 Ultra", "M4 Max", "M2 Ultra", "M4 Pro", "M1 Max", "M3 Max", "M2 Pro")


def macs(link="thunderbolt4", topology="mesh", **nodes):
    """Each node as `name=(chip, memory_gb)`."""
    listed = [{"name": name, "chip": chip, "memory_gb": gb} for name, (chip, gb) in nodes.items()]
    return simulate_cluster(ClusterFile(nodes=listed, link=link, topology=topology))


def sixteen_unequal_macs(topology="mesh"):
    """No two are alike, and Llama 405B in 4 bits needs several of them."""
    nodes = {f"mac{n}": (chip, 24 + 4 * n) for n, chip in zip(range(16), cycle(_CHIPS))}
    return macs("thunderbolt5-rdma", topology, **nodes)
