"""Edits that a person makes to a plan. The result is not validated here."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from math import gcd
from statistics import fmean

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Member, Plan, Replica, Stage
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.ring import Ring

_LARGEST_SHARE = 12

_Members = tuple[Member, ...]


def assign_layers(plan: Plan, replica: int, layers: range, node: str) -> Plan:
    """Assign these layers to `node` alone, and remove it from any other replica."""
    return _reassign(plan, replica, layers, node, lambda _: (Member(node=node),))


def share_layers(plan: Plan, replica: int, layers: range, node: str) -> Plan:
    """Add `node` to the tensor-parallel groups that hold these layers, at an average share."""
    stage_members = {
        frozenset(stage.nodes): stage.members for stage in plan.replicas[replica].stages
    }

    def joined(group: _Members) -> _Members:
        if any(member.node == node for member in group):
            return group
        newcomer = Member(node=node, share=round(fmean(member.share for member in group)))
        # The same nodes in another order would be a different group on the ring.
        names = frozenset(member.node for member in (*group, newcomer))
        return stage_members.setdefault(names, (*group, newcomer))

    return _reassign(plan, replica, layers, node, joined)


def move_boundary(spec: ModelSpec, plan: Plan, replica: int, stage: int, cut: int) -> Plan:
    """Start `stage` at the safe cut nearest to `cut` that leaves neither neighbour empty."""
    stages = list(plan.replicas[replica].stages)
    before, after = stages[stage - 1], stages[stage]
    cuts = safe_cuts(spec, range(before.first + 1, after.last + 1))
    cut = _nearest(cuts or [after.first], cut)
    stages[stage - 1] = before.model_copy(update={"last": cut - 1})
    stages[stage] = after.model_copy(update={"first": cut})
    return _with_stages(plan, replica, stages)


def set_shares(plan: Plan, replica: int, stage: int, shares: Sequence[int]) -> Plan:
    stages = list(plan.replicas[replica].stages)
    members = _reduced_members(dict(zip(stages[stage].nodes, shares, strict=True)))
    stages[stage] = stages[stage].model_copy(update={"members": members})
    return _with_stages(plan, replica, stages)


def remove_node(plan: Plan, node: str) -> Plan:
    """Give a node's layers to its group or a neighbour. A replica with no other node is dropped."""
    replicas = tuple(filter(None, (_without(replica, node) for replica in plan.replicas)))
    if not replicas:
        cause = f"{node} is the only Mac in the plan."
        raise ThunderloomError.of("plan", cause, "Give its layers to another Mac first.", node)
    return Plan(replicas=replicas)


def nearest_ring(spec: ModelSpec, plan: Plan) -> Plan:
    """Reorder each replica that is not a valid ring, keeping how much each node holds."""
    return Plan(
        replicas=tuple(
            replica if Ring.of(replica) else _as_ring(spec, replica) for replica in plan.replicas
        )
    )


def safe_cuts(spec: ModelSpec, among: range) -> list[int]:
    return [cut for cut in among if cut not in spec.splitting.forbidden_cuts]


def widen_to_safe_cuts(spec: ModelSpec, layers: range) -> range:
    start = max(safe_cuts(spec, range(layers.start + 1)), default=0)
    stop = min(safe_cuts(spec, range(layers.stop, spec.layer_count)), default=spec.layer_count)
    return range(start, stop)


def _reassign(
    plan: Plan, index: int, layers: range, node: str, change: Callable[[_Members], _Members]
) -> Plan:
    edited = _from_holders(
        (layer, change(stage.members) if layer in layers else stage.members)
        for stage in plan.replicas[index].stages
        for layer in stage.layers
    )
    replicas = (
        edited if at == index else _without(replica, node)
        for at, replica in enumerate(plan.replicas)
    )
    return Plan(replicas=tuple(filter(None, replicas)))


def _without(replica: Replica, node: str) -> Replica | None:
    if node not in replica.nodes:
        return replica
    stage_members = [
        _reduced_members(
            {member.node: member.share for member in stage.members if member.node != node}
        )
        for stage in replica.stages
    ]
    successor = next(filter(None, stage_members), None)
    if successor is None:
        return None
    holders: list[tuple[int, _Members]] = []
    for stage, group in zip(replica.stages, stage_members, strict=True):
        successor = group or successor
        holders += [(layer, successor) for layer in stage.layers]
    return _from_holders(holders)


def _as_ring(spec: ModelSpec, replica: Replica) -> Replica:
    """Merge stages that have a node in common, and order them by their mean layer index."""
    groups: list[list[Stage]] = []
    for stage in replica.stages:
        linked = [g for g in groups if any(set(stage.nodes) & set(other.nodes) for other in g)]
        merged = [other for group in linked for other in group]
        groups = [*(group for group in groups if group not in linked), [*merged, stage]]
    groups.sort(key=lambda group: fmean(layer for stage in group for layer in stage.layers))

    cuts = safe_cuts(spec, range(1, spec.layer_count + 1))
    stages, first, wanted = [], 0, 0
    for position, group in enumerate(groups, 1):
        wanted += sum(len(stage.layers) for stage in group)
        spared = cuts[: len(cuts) - (len(groups) - position)]  # each later group needs a cut too
        stop = _nearest([cut for cut in spared if cut > first] or [wanted], wanted)
        stages.append(Stage(first=first, last=stop - 1, members=_merged_members(spec, group)))
        first = stop
    return Replica(stages=tuple(stages))


def _merged_members(spec: ModelSpec, stages: Sequence[Stage]) -> _Members:
    held: dict[str, float] = defaultdict(float)
    for stage in stages:
        for member in stage.members:
            held[member.node] += len(stage.layers) * member.share / sum(stage.shares)
    scale = 0 if spec.splitting.shares == "equal" else _LARGEST_SHARE / max(held.values())
    return _reduced_members({node: max(1, round(layers * scale)) for node, layers in held.items()})


def _from_holders(holders: Iterable[tuple[int, _Members]]) -> Replica:
    stages = []
    for group, run in groupby(holders, key=lambda holder: holder[1]):
        layers = [layer for layer, _ in run]
        stages.append(Stage(first=min(layers), last=max(layers), members=group))
    return Replica(stages=tuple(stages))


def _with_stages(plan: Plan, index: int, stages: Sequence[Stage]) -> Plan:
    replica = Replica(stages=tuple(stages))
    return Plan(replicas=(*plan.replicas[:index], replica, *plan.replicas[index + 1 :]))


def _reduced_members(shares: Mapping[str, int]) -> _Members:
    divisor = gcd(*shares.values())
    return tuple(Member(node=node, share=size // divisor) for node, size in shares.items())


def _nearest(cuts: Sequence[int], wanted: int) -> int:
    return min(cuts, key=lambda cut: abs(cut - wanted))
