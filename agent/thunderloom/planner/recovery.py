"""Decides what a deployment does when its plan stops working, or a better one becomes possible."""

from collections.abc import Collection, Iterable, Iterator

from thunderloom.domain.deployment import DeployRequest, Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import LINK_TITLES, Link
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.planner.decision import choose_plan
from thunderloom.planner.network.collapse import describe_fall, has_collapsed
from thunderloom.planner.validation import find_problems

LONGEST_BACKOFF_S = 30.0
_FIRST_BACKOFF_S = 0.5
_BETTER_LINK = 1.5  # a ratio of capacities; two measurements of one link differ by less


def backoff_s(failures: int) -> float:
    """The wait before restarting after this many consecutive failures. None after the first."""
    return min(LONGEST_BACKOFF_S, _FIRST_BACKOFF_S * 2.0 ** min(failures - 2, 16)) * (failures > 1)


def with_offline(status: Status, names: Collection[str]) -> Status:
    """The status as if these Macs were offline."""
    gone = {"online": False}
    nodes = (node.model_copy(update=gone) if node.name in names else node for node in status.nodes)
    return status.model_copy(update={"nodes": tuple(nodes)})


def plan_problems(
    spec: ModelSpec, plan: Plan, workload: Workload, status: Status
) -> tuple[Problem, ...]:
    running = status.deployment_of(spec.source.ref)
    return find_problems(spec, plan, status.nodes, workload, running.id if running else None)


def replan(spec: ModelSpec, wanted: Collection[Plan], workload: Workload, status: Status) -> Plan:
    """The first of `wanted` that works, or its intact replicas, or else a new automatic plan.

    The context never shrinks, since running replies may need all of it.
    """

    def works(plan: Plan) -> bool:
        return not plan_problems(spec, plan, workload, status)

    if working := next(filter(works, wanted), None):
        return working
    first = next(iter(wanted))
    if whole := tuple(each for each in first.replicas if works(Plan(replicas=(each,)))):
        return Plan(replicas=whole)
    request = DeployRequest(model=spec.source.ref, **dict(workload))
    try:
        plan, _ = choose_plan(request, spec, status)
        problems = plan_problems(spec, plan, workload, status)
    except ThunderloomError as error:
        problems = error.problems
    if problems:
        raise ThunderloomError(_no_longer_fits(spec, first, status), *problems)
    return plan


def absent_nodes(plan: Plan, status: Status) -> list[str]:
    """The plan's Macs that are offline or have paused sharing."""
    present = {node.name for node in status.nodes if node.online and not node.settings.paused}
    return [name for name in plan.nodes if name not in present]


def waiting_for_nodes(model: str, names: Collection[str]) -> Problem:
    return Problem(
        code="unreachable",
        node=next(iter(names)),
        cause=f"{model} is waiting for {', '.join(names)}.",
        fix="It goes on by itself when every Mac is back. Or apply another plan, or stop it.",
    )


def restarting(model: str) -> Problem:
    cause = f"{model} is coming back after a restart."
    return Problem(code="busy", cause=cause, fix="Try again in a moment.")


def coordinator_moved(successor: str) -> Problem:
    cause = f"{successor} now coordinates the model."
    return Problem(code="moved", node=successor, cause=cause, fix="")


def coordinator_lost(name: str) -> Problem:
    cause = f"{name}, which coordinated the model, cannot be reached."
    fix = "Replies go on once another Mac has taken over."
    return Problem(code="unreachable", node=name, cause=cause, fix=fix)


def placement_inputs(status: Status) -> object:
    """A comparable snapshot of the slowly changing facts that decide which plans can run."""
    running = {item.id for item in status.deployments}
    return running, [
        (n.name, n.online, n.online and (n.role, n.usable_bytes)) for n in status.nodes
    ]


def why_plan_works_again(wanted: Plan, running: Plan) -> str:
    back = [name for name in wanted.nodes if name not in running.nodes]
    # Of several, some may only have been left out of the stopgap plan.
    news = f"{back[0]} is back. " if len(back) == 1 else "All its Macs are available. " * bool(back)
    return f"{news}The plan that was applied can run again."


def better_link(used: Iterable[Link], status: Status) -> str | None:
    """Describe a much faster path than one of those in use, if there is one."""
    for old, now, best in _outrun(used, status):
        if has_collapsed(now, old.capacity_bytes_per_s):
            return f"{describe_fall(now, old.capacity_bytes_per_s)} Another path is faster."
        times, kind = best.capacity_bytes_per_s / now.capacity_bytes_per_s, LINK_TITLES[best.kind]
        return f"{old.source} and {old.target} now have a link {times:.1f} times as fast ({kind})."
    return None


def must_change_link(used: Iterable[Link], status: Status) -> bool:
    """Whether a path in use has collapsed, and another is faster."""
    pairs = ((old, now) for old, now, _ in _outrun(used, status))
    return any(has_collapsed(now, old.capacity_bytes_per_s) for old, now in pairs)


def _outrun(used: Iterable[Link], status: Status) -> Iterator[tuple[Link, Link, Link]]:
    """Each path that a much faster one could replace: as it was, as it is, and that one."""
    for old in used:
        now, best = status.latest(old) or old, status.link(old.source, old.target)
        is_other = best and (best.interface, best.address) != (old.interface, old.address)
        if (
            best
            and is_other
            and best.capacity_bytes_per_s > _BETTER_LINK * now.capacity_bytes_per_s
        ):
            yield old, now, best


def _no_longer_fits(spec: ModelSpec, plan: Plan, status: Status) -> Problem:
    if names := absent_nodes(plan, status):
        cause = f"{spec.name} does not fit without {', '.join(names)}."
        return waiting_for_nodes(spec.name, names).model_copy(update={"cause": cause})
    fix = "It goes on by itself when there is room. Or apply another plan, or stop it."
    return Problem(code="memory", cause=f"{spec.name} no longer fits on these Macs.", fix=fix)
