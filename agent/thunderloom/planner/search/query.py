"""The inputs of a placement search, and the nodes and memory that it may use."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan, format_layers
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.speed import Goal
from thunderloom.domain.status import Status
from thunderloom.planner.memory_model.cache_bytes import CacheBytes
from thunderloom.planner.memory_model.footprint import (
    draft_footprint,
    input_bytes,
    vision_footprint,
    working_bytes,
)
from thunderloom.planner.validation import find_problems, why_unusable

EXACT_NODES = 4  # the most that are searched exhaustively: five have over ten thousand layouts

Nodes = tuple[str, ...]


@dataclass(frozen=True)
class PlacementQuery:
    spec: ModelSpec
    status: Status
    workload: Workload
    goal: Goal
    pins: Mapping[int, str]
    replacing: str | None

    def __post_init__(self) -> None:
        layers = range(self.spec.layer_count)
        for layer, name in self.pins.items():
            if layer not in layers:
                cause = (
                    f"Layer {layer} is pinned, but {self.spec.name} has {format_layers(layers)}."
                )
                raise ThunderloomError.of("plan", cause, "Remove that pin.", name)
            if problem := why_unusable(name, self.status.nodes):
                raise ThunderloomError(problem)
        if not any(node.online for node in self.status.nodes):
            fix = "Wake one and open Thunderloom on it."
            raise ThunderloomError.of("plan", "No Mac is online.", fix)
        if not self.free_bytes and any(n.online and n.settings.paused for n in self.status.nodes):
            cause = "Every Mac that could be used has been freed."
            raise ThunderloomError.of("plan", cause, "Share one of them again.")
        if not self.free_bytes:
            cause = "Every Mac that is online has the role Never."
            raise ThunderloomError.of("plan", cause, "Give one of them another role.")

    @cached_property
    def free_bytes(self) -> dict[str, int]:
        """The free memory of each node that may be used, in the order that they joined."""
        usable = (node for node in self.status.nodes if node.online and node.role != "never")
        return {node.name: node.free_bytes(self.replacing) for node in usable}

    @cached_property
    def pinned(self) -> Nodes:
        """The pinned nodes, in the order of their layers."""
        return tuple(dict.fromkeys(self.pins[layer] for layer in sorted(self.pins)))

    @cached_property
    def if_needed(self) -> Nodes:
        """The unpinned nodes with the role if-needed, those with the most free memory first."""
        names = (node.name for node in self.status.nodes if node.role == "if-needed")
        return self.by_memory(tuple(n for n in names if n in self.nodes and n not in self.pinned))

    @cached_property
    def nodes(self) -> Nodes:
        """The candidate nodes: those with any memory left for layers, or all if none has."""
        large_enough = (
            name for name in self.free_bytes if self.capacity_bytes(name) > 1 or name in self.pinned
        )
        return tuple(large_enough) or tuple(self.free_bytes)

    @property
    def is_exhaustive(self) -> bool:
        return len(self.nodes) <= EXACT_NODES

    @cached_property
    def model_bytes(self) -> int:
        """A lower bound on the weights and KV cache that one replica's nodes divide."""
        return self.spec.weight_bytes - self.spec.other_bytes + sum(self.cache_bytes)

    @cached_property
    def cache_bytes(self) -> list[int]:
        return [CacheBytes.of(self.spec, layer, self.workload).budget for layer in self.spec.layers]

    def with_context(self, tokens: int) -> "PlacementQuery":
        return replace(self, workload=self.workload.model_copy(update={"context_tokens": tokens}))

    def capacity_bytes(self, node: str, leads: bool = False) -> int:
        """The memory that a node has left for layers. At least 1, since it is used as a divisor."""
        return max(1, self.free_bytes[node] - self._overhead_bytes[leads])

    def by_memory(self, nodes: Nodes) -> Nodes:
        return tuple(sorted(nodes, key=lambda node: -self.free_bytes[node]))

    def has_memory(self, nodes: Iterable[str]) -> bool:
        return sum(map(self.capacity_bytes, nodes)) >= self.model_bytes

    def pools_by_preference(self) -> Iterator[list[Nodes]]:
        """Node pools in order of preference: with no if-needed node, then with one, and so on."""
        for count in range(len(self.if_needed) + 1):
            absent = len(self.if_needed) - count
            choices = (
                combinations(self.if_needed[::-1], absent)
                if self.is_exhaustive
                else [self.if_needed[count:]]
            )
            pools = (tuple(n for n in self.nodes if n not in left_out) for left_out in choices)
            yield [pool for pool in pools if pool and set(pool).issuperset(self.pinned)]

    def fits(self, plan: Plan) -> bool:
        problems = find_problems(self.spec, plan, self.status.nodes, self.workload, self.replacing)
        return all(problem.code != "memory" for problem in problems)

    def keeps_pins(self, plan: Plan) -> bool:
        return all(
            any(layer in stage.layers and node in stage.nodes for stage in plan.stages)
            for layer, node in self.pins.items()
        )

    @cached_property
    def _overhead_bytes(self) -> tuple[int, int]:
        """The memory needed apart from layers, on a follower and on a leader."""
        overhead = working_bytes(self.spec, self.workload) + self.spec.other_bytes
        leading = (
            input_bytes(self.spec, self.workload)
            + vision_footprint(self.spec).total_bytes
            + draft_footprint(self.spec, self.workload).total_bytes
        )
        return overhead, overhead + leading
