"""Finds every reason why a plan cannot run, before anything loads."""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import MAX_NAME_CHARACTERS, Node
from thunderloom.domain.plan import Plan, Replica, Stage, format_layers
from thunderloom.domain.problem import Problem
from thunderloom.domain.ring import Ring
from thunderloom.domain.units import format_bytes
from thunderloom.planner.draft_model import draft_problems
from thunderloom.planner.interleaving import lap_problems
from thunderloom.planner.memory_model.footprint import Footprint, footprints


def find_problems(
    spec: ModelSpec,
    plan: Plan,
    nodes: Sequence[Node],
    workload: Workload,
    replacing: str | None = None,
) -> tuple[Problem, ...]:
    """Empty if the plan can run. `replacing` is a deployment whose memory will be freed first."""
    problems = [*_context(spec, workload), *_kv_bits(spec, workload), *_repeated_nodes(plan)]
    for replica in plan.replicas:
        problems += [*coverage_problems(spec, replica), *_cuts(spec, replica), *_order(replica)]
        for stage in replica.stages:
            problems += tensor_parallel_problems(spec, stage)
    if workload.tuning.schedule == "interleaved" and not problems:
        free_bytes = {node.name: node.free_bytes(replacing) for node in nodes}
        problems += lap_problems(spec, plan, workload, free_bytes)
    problems += draft_problems(spec, workload.tuning)
    known = {node.name: node for node in nodes}
    for name, footprint in footprints(spec, plan, workload).items():
        if problem := why_unusable(name, nodes):
            problems.append(problem)
        elif footprint.total_bytes > (free := known[name].free_bytes(replacing)):
            problems.append(too_little_memory(name, footprint, free, known[name].other_apps_bytes))
    return tuple(dict.fromkeys(problems))


def why_unusable(name: str, nodes: Sequence[Node]) -> Problem | None:
    node = next((node for node in nodes if node.name == name), None)
    if node is None:
        return unknown_node(name, [node.name for node in nodes])
    if not node.online:
        fix = "Wake it and open Thunderloom on it, or leave it out of the plan."
        return _problem(f"{name} is offline.", fix, name)
    if node.settings.paused:
        fix = f"Leave it out of the plan, or share it again: thunderloom share '{name}'."
        return _problem(f"{name} has been freed.", fix, name)
    if node.role == "never":
        fix = f"Leave it out of the plan, or change that: thunderloom role '{name}' dedicated."
        return _problem(f"{name} is set never to run a model.", fix, name)
    return None


def unknown_node(name: str, known: Sequence[str]) -> Problem:
    name = name[: 2 * MAX_NAME_CHARACTERS]
    by_folded = {other.casefold(): other for other in known}
    close = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.9)
    hint = f"Did you mean {by_folded[close[0]]}? " if close else ""
    fix = f"{hint}Use one of {', '.join(known)}, or pair it first."
    return _problem(f"No paired node is called {name}.", fix, name)


def too_little_memory(
    name: str, need: Footprint, free_bytes: int, other_apps_bytes: int
) -> Problem:
    """`crowded_bytes` would be free too, if other apps did not hold it."""
    draft = (
        f" The draft model takes {format_bytes(need.draft.total_bytes)} of that."
        if need.draft
        else ""
    )
    smaller = "a smaller model or draft model" if need.draft else "a smaller model"
    apps = f" Other apps hold {format_bytes(other_apps_bytes)} more." if other_apps_bytes else ""
    apps_are_why = need.total_bytes <= free_bytes + other_apps_bytes
    start = f"Close apps on {name}, move" if apps_are_why else "Move"
    override = " To make macOS compress those apps, turn off its Leave Memory to Other Apps."
    return Problem(
        code="memory",
        node=name,
        cause=f"{name} is {format_bytes(need.total_bytes - free_bytes)} short: it has "
        f"{format_bytes(free_bytes)} free for {format_bytes(need.weight_bytes)} of weights, "
        f"{format_bytes(need.kv_bytes)} of KV cache and {format_bytes(need.working_bytes)} "
        f"of working memory.{draft}{apps}",
        fix=f"{start} layers to another Mac, shorten the context, or choose {smaller}."
        + override * apps_are_why,
    )


def _context(spec: ModelSpec, workload: Workload) -> Iterator[Problem]:
    if spec.max_context and workload.context_tokens > max(16, spec.max_context):
        asked = workload.context_tokens
        cause = f"A context of {asked:,} tokens is more than {spec.name} supports."
        fix = f"Use {spec.max_context:,} or fewer."
        yield Problem(code="plan", cause=cause, fix=fix, field="context_tokens")


def _kv_bits(spec: ModelSpec, workload: Workload) -> Iterator[Problem]:
    if (bits := workload.tuning.kv_bits) and not spec.caching.quantises:
        cause = f"{spec.architecture} models cannot keep their KV cache in {bits} bits."
        yield _problem(cause, "Leave the KV bits unset, and shorten the context to save memory.")


def _repeated_nodes(plan: Plan) -> Iterator[Problem]:
    counts = Counter(node for replica in plan.replicas for node in replica.nodes)
    for node, count in counts.items():
        if count > 1:
            yield _problem(f"{node} is in {count} replicas.", "Keep it in one.", node)


def coverage_problems(spec: ModelSpec, replica: Replica) -> Iterator[Problem]:
    count = spec.layer_count
    covered, holder = 0, replica.stages[0]
    for stage in replica.stages:
        if gap := range(covered, min(stage.first, count)):
            yield _gap(gap, stage, f"Start {_names(stage)} at layer {covered}.")
        if overlap := range(stage.first, min(covered, stage.last + 1)):
            fix = f"Start {_names(stage)} at layer {covered}."
            yield _problem(
                f"Both {_names(holder)} and {_names(stage)} hold {format_layers(overlap)}.",
                fix if stage.last >= covered else "Give each layer to one stage.",
                stage.nodes[0],
            )
        if stage.last >= count:
            yield _problem(
                f"{_names(stage)} is given layer {stage.last}, but {spec.name} has only "
                f"{format_layers(range(count))}.",
                f"End the plan at layer {count - 1}.",
                stage.nodes[0],
            )
        if stage.last >= covered:
            covered, holder = stage.last + 1, stage
    if gap := range(covered, count):
        yield _gap(gap, holder, f"End {_names(holder)} at layer {count - 1}.")


def _gap(layers: range, neighbour: Stage, fix: str) -> Problem:
    return _problem(f"No node holds {format_layers(layers)}.", fix, neighbour.nodes[0])


def _cuts(spec: ModelSpec, replica: Replica) -> Iterator[Problem]:
    forbidden = spec.splitting.forbidden_cuts
    safe = [cut for cut in range(1, spec.layer_count) if cut not in forbidden]
    for stage in replica.stages:
        if stage.first in forbidden:
            nearest = min(safe, key=lambda cut: abs(cut - stage.first), default=None)
            yield _problem(
                f"{_names(stage)} cannot start at layer {stage.first}. {spec.splitting.cut_reason}",
                f"Start it at layer {nearest}." if nearest else "Keep all layers in one stage.",
                stage.nodes[0],
            )


def _order(replica: Replica) -> Iterator[Problem]:
    doubled = any(len(set(stage.nodes)) < len(stage.nodes) for stage in replica.stages)
    if not doubled and Ring.of(replica) is None:
        yield _problem(
            f"The layers visit {' → '.join(map(_names, replica.stages))}, which is not a ring.",
            "Visit the Macs in the same order, with the same partners, on every lap.",
        )


def tensor_parallel_problems(spec: ModelSpec, stage: Stage) -> Iterator[Problem]:
    width = len(stage.members)
    if width == 1:
        return
    node, splitting = stage.nodes[0], spec.splitting
    family = f"{spec.architecture} models"
    if len(set(stage.nodes)) < width:
        fix = f"Name it once, with a share such as {node}*2."
        yield _problem(f"The stage {stage} names a node twice.", fix, node)
    elif splitting.shares == "none":
        fix = "Give each Mac its own layers."
        reason = splitting.shares_reason or f"Sharding has not been checked for {family}."
        yield _problem(f"Macs cannot share a layer of {spec.name}. {reason}", fix, node)
    elif splitting.shares == "equal":
        if len(set(stage.shares)) > 1:
            yield _problem(f"{family} divide only into equal shares.", "Make them equal.", node)
        if splitting.equal_parts % width:
            widths = [str(n) for n in range(2, 17) if splitting.equal_parts % n == 0]
            fix = f"Use {' or '.join(widths)} Macs." if widths else "Give each Mac its own layers."
            yield _problem(f"{spec.name} does not divide into {width} equal shares.", fix, node)


def _names(stage: Stage) -> str:
    return " + ".join(stage.nodes)


def _problem(cause: str, fix: str, node: str | None = None) -> Problem:
    return Problem(code="plan", cause=cause, fix=fix, node=node)
