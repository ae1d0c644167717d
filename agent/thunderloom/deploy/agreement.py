"""Which record of a model a Mac should hold, given what its peers report. Pure.

Two Macs have no majority, so this is no consensus: both sides of a partition may serve. Once the
Macs hear each other, they converge on the latest command and on one coordinator.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from thunderloom.domain.record import DeploymentRecord

TAKEOVER_STAGGER_S = 2.0  # between the turns of the Macs that could take the next term


@dataclass(frozen=True)
class NodeView:
    """What one online Mac says about a model."""

    record: DeploymentRecord | None
    is_serving: bool = False  # it coordinates the model, and its workers answer


def agree(own_id: str, views: Mapping[str, NodeView]) -> DeploymentRecord | None:
    """`views` has this Mac and every Mac that it reaches."""
    own = views[own_id].record
    records = (view.record for view in views.values() if view.record)
    best = max(records, key=lambda record: record.order, default=None)
    if own is None or best is None or best.command > own.command:
        return best
    if best.order == own.order:
        return own

    if own.coordinator == own_id:
        stays = _kept_layers(own, views) > _kept_layers(best, views)
        return own.next_term(term=best.term + 1) if stays and best.coordinator != own_id else best
    # A Mac follows its coordinator until that gives way, so that a rival ends no worker early.
    followed = views.get(own.coordinator, NodeView(None)).record
    if followed and (followed.command, followed.coordinator) == (own.command, own.coordinator):
        return max(own, followed, key=lambda record: record.order)
    return best


def take_over(
    own_id: str, record: DeploymentRecord, candidates: list[str], silent_s: float
) -> DeploymentRecord | None:
    """The next term, if the coordinator has been silent until this Mac's turn.

    `candidates` are the Macs that remain, best first. One that has just started lets its turn pass.
    """
    is_due = silent_s >= candidates.index(own_id) * TAKEOVER_STAGGER_S
    return record.next_term(coordinator=own_id) if record.spec and is_due else None


def calls_for(record: DeploymentRecord | None, deployment_id: str, coordinator: str) -> bool:
    """Whether this Mac may run a worker of that deployment for that coordinator."""
    if record is None or record.spec is None:
        return False
    return (record.id, record.coordinator) == (deployment_id, coordinator)


def _kept_layers(record: DeploymentRecord, views: Mapping[str, NodeView]) -> float:
    """The applied plan's layers on the Macs that follow its coordinator. -1 if that is idle."""
    spec, coordinator = record.applied or record.pending, record.coordinator
    if spec is None or not views.get(coordinator, NodeView(None)).is_serving:
        return -1
    side = {key for key, v in views.items() if v.record and v.record.coordinator == coordinator}
    return sum(
        len(stage.layers) * member.share / sum(stage.shares)
        for stage in spec.plan.stages
        for member in stage.members
        if record.nodes.get(member.node) in side
    )
