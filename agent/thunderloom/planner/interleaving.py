"""Turns a plan into two laps of the ring, as the interleaved pipeline schedule needs."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan, Replica, Stage
from thunderloom.domain.problem import Problem
from thunderloom.planner.edits import safe_cuts
from thunderloom.planner.memory_model.footprint import footprints


def interleave(
    spec: ModelSpec, plan: Plan, workload: Workload, free_bytes: Mapping[str, int]
) -> Plan:
    """Give each stage of a one-lap replica two ranges of layers, of about the same total size.

    A replica stays as it is if it has one stage, or the model has no cut to spare.
    """
    return Plan(
        replicas=tuple(
            replica if _has_laps(replica) else _two_laps(spec, replica, workload, free_bytes)
            for replica in plan.replicas
        )
    )


def lap_problems(
    spec: ModelSpec, plan: Plan, workload: Workload, free_bytes: Mapping[str, int]
) -> Iterator[Problem]:
    """The reasons why this plan cannot use the interleaved schedule."""
    if (interleaved := interleave(spec, plan, workload, free_bytes)) != plan:
        cause = "The interleaved schedule needs a plan that goes round the Macs more than once."
        yield Problem(
            code="plan", cause=cause, fix=f"Use {interleaved}, or choose another schedule."
        )
    elif not any(map(_has_laps, plan.replicas)):
        cause = (
            f"{spec.name} cannot be cut into enough ranges for the interleaved schedule."
            if plan.has_stage_links
            else "The interleaved schedule needs a pipeline of two or more stages."
        )
        yield Problem(code="plan", cause=cause, fix="Choose another schedule.")


def _has_laps(replica: Replica) -> bool:
    return len({stage.nodes for stage in replica.stages}) < len(replica.stages)


def _two_laps(
    spec: ModelSpec, replica: Replica, workload: Workload, free_bytes: Mapping[str, int]
) -> Replica:
    stages = replica.stages
    cuts = [0, *safe_cuts(spec, range(1, spec.layer_count)), spec.layer_count]
    if len(stages) == 1 or len(cuts) - 1 <= len(stages):
        return replica
    visits = [(stage, len(stage.layers) // 2) for stage in stages]
    visits += [(stage, len(stage.layers) - half) for stage, half in visits]
    visits = visits[-(len(cuts) - 1) :]  # with few cuts, the first stages skip the first lap

    def cut_at(edges: Sequence[int]) -> Replica:
        ranges = zip(visits, pairwise(cuts[edge] for edge in edges), strict=True)
        return Replica(
            stages=tuple(
                Stage(first=start, last=stop - 1, members=stage.members)
                for (stage, _), (start, stop) in ranges
            )
        )

    def utilisation(edges: Sequence[int]) -> list[float]:
        needs = footprints(spec, Plan(replicas=(cut_at(edges),)), workload)
        parts = (need.total_bytes / max(1, free_bytes.get(node, 0)) for node, need in needs.items())
        return sorted(parts, reverse=True)

    # Layers differ in size, so the same number of layers may not fit on a node.
    edges = _nearest_edges(cuts, [size for _, size in visits])
    while utilisation(edges)[0] > 1:
        if (better := min([edges, *_nudged(edges)], key=utilisation)) == edges:
            break
        edges = better
    return cut_at(edges)


def _nearest_edges(cuts: Sequence[int], sizes: Sequence[int]) -> list[int]:
    """Indices into `cuts` that bound ranges of about these sizes, none of them empty."""
    edges = [0]
    for done, wanted in enumerate(accumulate(sizes[:-1]), 1):
        places = range(edges[-1] + 1, len(cuts) - (len(sizes) - done))
        edges.append(min((abs(cuts[place] - wanted), place) for place in places)[1])
    return [*edges, len(cuts) - 1]


def _nudged(edges: list[int]) -> Iterator[list[int]]:
    for at in range(1, len(edges) - 1):
        for edge in (edges[at] - 1, edges[at] + 1):
            if edges[at - 1] < edge < edges[at + 1]:
                yield [*edges[:at], edge, *edges[at + 1 :]]
