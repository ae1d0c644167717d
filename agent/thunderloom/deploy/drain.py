"""Draining a Mac for `thunderloom free`: pause its sharing, and each coordinator replans."""

import asyncio

from thunderloom.deploy.context import ClusterContext
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.planner.recovery import replan, with_offline
from thunderloom.planner.validation import unknown_node
from thunderloom.protocol import control, peer


async def drain_node(context: ClusterContext, message: control.Free) -> None:
    """Return once the Mac holds no layers and coordinates nothing that another Mac could."""
    name, status = message.node, context.status()
    node = status.node(name)
    if node is None:
        raise ThunderloomError(unknown_node(name, [node.name for node in status.nodes]))
    if not message.force:
        await _require_room_elsewhere(context, name, status)
    paused = node.settings.model_copy(update={"paused": True})
    await context.peers.endpoint(node.id).call(peer.SET_SETTINGS, paused)
    await context.changes.until(lambda: _is_drained(name, context.status()))


async def _require_room_elsewhere(context: ClusterContext, name: str, status: Status) -> None:
    rest = with_offline(status, [name])
    for item in (item for item in status.deployments if item.workers and name in item.plan.nodes):
        spec = await context.describe(item)
        try:
            await asyncio.to_thread(replan, spec, [item.plan], item.workload, rest)
        except ThunderloomError as error:
            fix = "Stop the model, or free the Mac anyway: replies then wait until it is back."
            first = Problem(code="memory", cause=error.problems[0].cause, fix=fix, node=name)
            raise ThunderloomError(first, *error.problems[1:]) from error


def _is_drained(name: str, status: Status) -> bool:
    node = status.node(name)
    if node is None or not node.online or not node.settings.paused:
        return node is None or not node.online
    has_successor = any(other.online and other.role != "never" for other in status.nodes)
    coordinates = any(item.coordinator == name and item.is_live for item in status.deployments)
    return not node.reserved_bytes and not (coordinates and has_successor)
