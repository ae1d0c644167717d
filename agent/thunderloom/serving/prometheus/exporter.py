"""Gathers the metrics, and writes them in Prometheus's text format."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, disable_created_metrics, generate_latest

from thunderloom.domain.status import Status
from thunderloom.protocol import control
from thunderloom.protocol.route import Empty
from thunderloom.protocol.route_table import RouteTable
from thunderloom.serving.prometheus.cluster import ClusterCollector
from thunderloom.serving.prometheus.requests import RequestMetrics


def bind_metrics(routes: RouteTable, status: Callable[[], Status]) -> None:
    """Call this once the routes that it measures are bound."""

    async def export(_: Empty) -> str:
        return generate_latest(registry).decode()

    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    RequestMetrics(registry, status).bind(routes)
    registry.register(ClusterCollector(status))
    routes.on_call(control.METRICS, export)
