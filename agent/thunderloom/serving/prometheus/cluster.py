"""The figures of every replica, node and link, read from the status at each scrape.

A figure that is unknown has no sample.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.metrics import EngineStats, LinkLoad, NodeLoad
from thunderloom.domain.node import Link, Node
from thunderloom.domain.status import Status
from thunderloom.serving.prometheus.requests import NAMESPACE

_T = TypeVar("_T")
_Key = TypeVar("_Key", bound=tuple[str, ...])
_Figures = Mapping[str, tuple[str, Callable[[_T], float | None]]]  # by name: its help and its value


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


_DEPLOYMENTS: _Figures[Deployment] = {
    "model_ready": ("Whether the model answers now.", lambda d: d.state == "ready"),
    "model_on_demand": ("Whether it was loaded on demand.", lambda d: d.on_demand),
    "model_context_tokens": ("Its context length.", lambda d: d.workload.context_tokens),
}
_REPLICAS: _Figures[EngineStats] = {
    "kv_cache_usage_perc": ("The part of the KV budget in use, to 1.", lambda s: s.running_kv),
    "prefix_cache_usage_ratio": ("The part that the prefix cache holds.", lambda s: s.cached_kv),
    "replica_sequences_running": ("Sequences in the batch.", lambda s: s.running),
    "replica_sequences_waiting": ("Sequences that wait for the KV cache.", lambda s: s.waiting),
    "num_preemptions_total": ("Sequences requeued for lack of KV cache.", lambda s: s.preemptions),
    "spec_decode_num_draft_tokens_total": ("Draft tokens.", lambda s: s.drafted_tokens),
    "spec_decode_num_accepted_tokens_total": ("Accepted drafts.", lambda s: s.accepted_tokens),
}
_WORKERS: _Figures[NodeLoad] = {
    "worker_busy_ratio": ("The part of the steps' time that it computed.", lambda n: n.busy),
    "worker_memory_bytes": ("Held by MLX.", lambda n: n.memory_bytes),
}
_HOPS: _Figures[LinkLoad] = {
    "link_recent_bytes": ("Sent between the replica's last two reports.", lambda k: k.bytes),
    "link_recent_seconds": ("The time that those bytes took.", lambda k: k.ms / 1000),
}
_NODES: _Figures[Node] = {
    "node_up": ("Whether the node is online.", lambda n: n.online),
    "node_memory_usable_bytes": ("The most that models may take.", lambda n: n.usable_bytes),
    "node_memory_reserved_bytes": (
        "Reserved for models.",
        lambda n: sum(n.reserved_bytes.values()) if n.online else None,
    ),
    "node_memory_available_bytes": (
        "Free, as the system sees it.",
        lambda n: n.load.available_bytes,
    ),
    "node_gpu_usage_ratio": ("The GPU's load.", lambda n: _scaled(n.load.gpu_percent, 0.01)),
    "node_disk_free_bytes": ("Free on its disk.", lambda n: n.load.disk_free_bytes),
    "node_embedding_models": (
        "Loaded embedding models.",
        lambda n: len(n.embedding_workers) if n.online else None,
    ),
}
_LINKS: _Figures[Link] = {
    "link_rtt_seconds": ("The measured round trip.", lambda k: k.rtt_ms / 1000),
    "link_capacity_bytes_per_second": ("The measured rate.", lambda k: k.capacity_bytes_per_s),
    "link_all_reduce_seconds": ("For one token.", lambda k: _scaled(k.all_reduce_ms, 0.001)),
    "link_rdma": ("Whether it can carry RDMA.", lambda k: k.rdma),
}


class ClusterCollector(Collector):
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        models = {(each.model,): each for each in status.deployments}
        replicas = {(*key, s.leader): s for key, each in models.items() for s in each.tallies}
        workers = {(key[0], n.node): n for key, s in replicas.items() for n in s.nodes}
        hops = {(key[0], k.source, k.target): k for key, s in replicas.items() for k in s.links}
        links = {(each.source, each.target, each.kind): each for each in status.links}
        yield from _families(_DEPLOYMENTS, ["model_name"], models)
        yield from _families(_REPLICAS, ["model_name", "leader"], replicas)
        yield from _families(_WORKERS, ["model_name", "node"], workers)
        yield from _families(_HOPS, ["model_name", "source", "target"], hops)
        yield from _families(_NODES, ["node"], {(node.name,): node for node in status.nodes})
        yield from _families(_LINKS, ["source", "target", "kind"], links)


def _families(
    figures: _Figures[_T], labels: Sequence[str], subjects: Mapping[_Key, _T]
) -> Iterator[Metric]:
    for name, (text, read) in figures.items():
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"{NAMESPACE}_{name}", text, labels=labels)
        for values, subject in subjects.items():
            if (value := read(subject)) is not None:
                family.add_metric(values, float(value))
        yield family
