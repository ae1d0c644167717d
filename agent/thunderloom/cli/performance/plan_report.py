"""Formats the output of `thunderloom plan`, as text and as JSON."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.speed import Goal, Prediction
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes
from thunderloom.planner.memory_model.footprint import Footprint, footprints
from thunderloom.planner.search import AssessedPlan, Strategy

_BASES = {
    "presets": "the chips' presets",
    "profiles": "the Macs' profiles",
    "running": "other plans' measurements",
    "measured": "these plans' measurements",
}


@dataclass(frozen=True)
class PlanReport:
    spec: ModelSpec
    status: Status
    workload: Workload
    goal: Goal
    prompt_tokens: int
    replacing: str | None
    options: tuple[AssessedPlan, ...]

    def as_json(self) -> dict[str, Any]:
        return {
            "model": self.spec.source.ref,
            "weight_bytes": self.spec.weight_bytes,
            "goal": self.goal,
            "context_tokens": self.workload.context_tokens,
            "concurrency": self.workload.concurrency,
            "prompt_tokens": self.prompt_tokens,
            "plans": [self._option_as_json(option) for option in self.options],
        }

    def as_text(self) -> str:
        spec = self.spec
        bits = f"{spec.quantisation.bits}-bit" if spec.quantisation else spec.dtype
        blocks = [
            f"{spec.name}: {spec.layer_count} layers, {format_bytes(spec.weight_bytes)} of {bits} "
            f"weights, with room for a context of {self.workload.context_tokens:,} tokens"
        ]
        for rank, option in enumerate(self.options, 1):
            blocks.append("\n   ".join([f"{rank}. {option.plan}", *self._lines(option)]))
        if bases := {
            option.prediction.basis for option in self.options if option.prediction and option.fits
        }:
            blocks.append(
                f"Speeds are estimates, for a prompt of {self.prompt_tokens:,} tokens, "
                f"from {' and '.join(_BASES[basis] for basis in sorted(bases))}."
            )
        return "\n\n".join(blocks)

    def _option_as_json(self, option: AssessedPlan) -> dict[str, Any]:
        unknown = dict.fromkeys(Prediction.model_fields)
        return {
            "plan": str(option.plan),
            "strategy": Strategy.of(option.plan),
            "fits": option.fits,
            "problems": [problem.model_dump(exclude={"field"}) for problem in option.problems],
            **(option.prediction.model_dump() if option.prediction else unknown),
            "longest_context_tokens": option.longest_context,
            "memory": [
                {
                    "node": node,
                    "weight_bytes": need.weight_bytes,
                    "kv_bytes": need.kv_bytes,
                    "working_bytes": need.working_bytes,
                    "total_bytes": need.total_bytes,
                    "free_bytes": free_bytes,
                }
                for node, need, free_bytes in self._memory(option)
            ],
            "reason": option.reason,
        }

    def _lines(self, option: AssessedPlan) -> Iterator[str]:
        yield option.reason
        if option.fits and (speed := option.prediction):
            fast_sync = speed.hopeful_decode_tokens_per_second
            fast = f", or up to {_rate(fast_sync)} with fast synchronisation" if fast_sync else ""
            yield f"Decode      {_rate(speed.decode_tokens_per_second)}{fast}"
            if drafted := speed.drafted:
                yield f"With drafts {_rate(drafted.decode_tokens_per_second)}, {drafted.condition}"
            first = f"first token after {speed.first_token_ms / 1e3:,.2f} s"
            yield f"Prefill     {_rate(speed.prefill_tokens_per_second)}; {first}"
            yield f"Throughput  {_rate(speed.throughput_tokens_per_second)}"
        used = (
            f"{node} {format_bytes(need.total_bytes)} of {format_bytes(free_bytes)}"
            for node, need, free_bytes in self._memory(option)
        )
        yield f"Memory      {', '.join(used)}"
        if option.longest_context:
            yield f"Context     up to {option.longest_context:,} tokens"
        yield from (f"Does not fit: {problem}" for problem in option.problems)

    def _memory(self, option: AssessedPlan) -> Iterator[tuple[str, Footprint, int]]:
        for name, need in footprints(self.spec, option.plan, self.workload).items():
            if node := self.status.node(name):
                yield name, need, node.free_bytes(self.replacing)


def _rate(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.{0 if tokens_per_second >= 100 else 1}f} tokens/s"
