"""A short summary of whether a model fits a cluster, for lists of models."""

from contextlib import suppress
from dataclasses import dataclass
from math import ceil, isclose

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import MAX_NODES, Load, Node
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.speed import Prediction
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes
from thunderloom.planner.memory_model.footprint import footprints
from thunderloom.planner.search import AssessedPlan, Strategy, best_plans, spread_plan
from thunderloom.planner.search.context_length import longest_context
from thunderloom.planner.search.query import PlacementQuery

_MEMORY_DRIFT = 0.05  # of a Mac's free memory, which other apps change all the time


@dataclass(frozen=True)
class Fit:
    weight_bytes: int
    macs: tuple[str, ...]  # the fewest that hold it, or none
    is_this_mac: bool = False
    short_bytes: int = 0
    macs_wanted: int | None = None  # if it is short: about how many like the largest would do
    longest_context: int | None = None  # on all the Macs together
    plan: Plan | None = None  # the one with the fastest decode
    prediction: Prediction | None = None  # for that plan

    @property
    def fits(self) -> bool:
        return bool(self.macs)

    @property
    def verdict(self) -> str:
        if not self.fits:
            return f"{format_bytes(self.short_bytes)} short"
        if len(self.macs) > 1:
            return f"Needs {len(self.macs)} Macs"
        return "Fits this Mac" if self.is_this_mac else f"Fits {self.macs[0]}"


def fit_of(spec: ModelSpec, status: Status) -> Fit:
    """The fit at the default context, with no other model running. Raises if no Mac is usable."""
    status, workload = _without_deployments(status), Workload.default_for(spec)
    query = PlacementQuery(spec, status, workload, "reply", {}, None)
    longest = _longest_context(query)
    best = _fastest(query)
    if not best.fits:
        needs = footprints(spec, best.plan, workload).items()
        short = sum(max(0, need.total_bytes - query.free_bytes[mac]) for mac, need in needs)
        return Fit(spec.weight_bytes, (), False, short, _macs_wanted(query), longest)
    macs = _fewest_macs(query, best.plan.replicas[0].nodes)
    return Fit(
        spec.weight_bytes,
        macs,
        is_this_mac=macs == (status.this_mac.name,),
        longest_context=max(longest or 0, best.longest_context or 0) or None,
        plan=best.plan,
        prediction=best.prediction,
    )


def same_for_fit(one: Status, other: Status) -> bool:
    """Whether two statuses are close enough that a fit for one holds for the other."""
    one, other = _without_deployments(one), _without_deployments(other)
    if (one.links, one.history) != (other.links, other.history) or len(one.nodes) != len(
        other.nodes
    ):
        return False
    return all(
        node.model_copy(update={"usable_bytes": twin.usable_bytes}) == twin
        and isclose(node.free_bytes(), twin.free_bytes(), rel_tol=_MEMORY_DRIFT)
        for node, twin in zip(one.nodes, other.nodes, strict=True)
    )


def _without_deployments(status: Status) -> Status:
    """The cluster with nothing deployed, and without the memory that other apps hold."""

    def rested(node: Node) -> Node:
        usable_bytes = node.usable_bytes and node.usable_bytes - node.other_apps_bytes
        return node.model_copy(
            update={
                "usable_bytes": usable_bytes,
                "reserved_bytes": {},
                "embedding_workers": (),
                "load": Load(),
            }
        )

    return Status(
        nodes=tuple(map(rested, status.nodes)), links=status.links, history=status.history
    )


def _longest_context(query: PlacementQuery) -> int | None:
    """On all the Macs, or on the largest few: one small Mac in a pipeline limits all of it."""
    spec, status, largest = query.spec, query.status, query.by_memory(query.nodes)
    enough = [largest[:n] for n in range(1, len(largest)) if query.has_memory(largest[:n])]
    longest = 0
    for names in dict.fromkeys([largest, *enough[:2], *enough[-1:]]):
        only = Status(nodes=tuple(node for node in status.nodes if node.name in names))
        workload = query.workload
        for _ in range(2):  # the cuts that suit a longer context may allow a longer one still
            plan = spread_plan(spec, only, workload)
            tokens = longest_context(spec, plan, query.workload, query.free_bytes) or 0
            longest = max(longest, tokens)
            if longest == spec.max_context:
                return longest
            workload = workload.model_copy(update={"context_tokens": max(tokens, 16)})
    return longest or None


def _fastest(query: PlacementQuery) -> AssessedPlan:
    """The best pipeline or tensor plan. Other kinds seldom win, and take five times as long."""
    asked = query.spec, query.status, query.workload
    options = [best_plans(*asked, strategy=Strategy.PIPELINE)[0]]
    with suppress(ThunderloomError):  # one Mac, or a model without tensor parallelism
        options.append(best_plans(*asked, strategy=Strategy.TENSOR)[0])
    fitting = (option for option in options if option.fits)
    return max(fitting, key=lambda option: option.score("reply"), default=options[0])


def _fewest_macs(query: PlacementQuery, enough: tuple[str, ...]) -> tuple[str, ...]:
    """This Mac alone, or else the fewest of the largest. `enough` are known to hold the model."""
    status, largest = query.status, query.by_memory(query.nodes)
    here = [(name,) for name in largest if name == status.this_mac.name]
    for names in (*here, *(largest[:count] for count in range(1, len(enough)))):
        if query.has_memory(names):
            only = Status(nodes=tuple(node for node in status.nodes if node.name in names))
            if query.fits(plan := spread_plan(query.spec, only, query.workload)):
                return plan.nodes
    return enough


def _macs_wanted(query: PlacementQuery) -> int | None:
    """About how many Macs like the largest would do. None if the model cannot use so many."""
    capacity_bytes, spec = max(map(query.capacity_bytes, query.nodes)), query.spec
    cuts = spec.layer_count - 1 - len(spec.splitting.forbidden_cuts)
    count = max(ceil(query.model_bytes / capacity_bytes), 2)
    return count if count <= min(cuts + 1, MAX_NODES) else None
