"""Where a model that was asked for goes, and which others must be unloaded first."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from thunderloom.domain.deployment import DeployRequest, Workload
from thunderloom.domain.embedding import EmbeddingSpec
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import Node
from thunderloom.domain.on_demand import MAX_CONTEXT_TOKENS
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.planner.decision import decide
from thunderloom.planner.memory_model.embedding import embedding_footprint
from thunderloom.planner.search.context_length import candidate_contexts, longest_fitting
from thunderloom.planner.validation import too_little_memory

_SHORTEST_TOKENS = 1024
_SPARE = 0.03  # of free memory, since other apps' use changes between planning and loading


@dataclass(frozen=True)
class Unload:
    ids: tuple[str, ...]  # of deployments and embedding workers


def place_model(
    spec: ModelSpec,
    remembered: DeployRequest | None,
    context_tokens: int | None,
    status: Status,
    unloadable: Sequence[str],
) -> DeployRequest | Unload:
    """The remembered request, or else the best plan with the longest context that fits.

    `unloadable` is in the order of unloading. Models are unloaded for the usual context, or for the
    one asked for, and never for a longer one. Raises if the model would not fit even then.
    """
    is_enough = remembered and (remembered.context_tokens or 0) >= (context_tokens or 0)
    base = (remembered or DeployRequest(model=spec.source.ref)).model_copy(update={"plan": None})
    least = context_tokens and max(context_tokens, 16)
    shortest = min(_SHORTEST_TOKENS, usual := Workload.default_for(spec).context_tokens)
    contexts = dict.fromkeys((max(usual, least or 0), least or shortest))
    searched = [base.model_copy(update={"context_tokens": tokens}) for tokens in contexts]
    error = None
    for request in [remembered, *searched] if remembered and is_enough else searched:
        try:
            ids = fewest_to_unload(partial(decide, request, spec), status, unloadable)
        except ThunderloomError as refusal:
            error = refusal
        else:
            if ids:
                return Unload(ids)
            return (
                request if request is remembered else _with_longest_context(request, spec, status)
            )
    assert error
    raise error


def place_embedding(spec: EmbeddingSpec, status: Status, unloadable: Sequence[str]) -> str | Unload:
    """The name of the Mac with the most room. A laptop is used only if it has to be."""
    ids = fewest_to_unload(partial(_roomiest, spec), status, unloadable)
    return Unload(ids) if ids else _roomiest(spec, status)


def without_models(status: Status, ids: Collection[str]) -> Status:
    def freed(node: Node) -> Node:
        kept = {key: size for key, size in node.reserved_bytes.items() if key not in ids}
        return node.model_copy(update={"reserved_bytes": kept})

    deployments = tuple(each for each in status.deployments if each.id not in ids)
    nodes = tuple(map(freed, status.nodes))
    return status.model_copy(update={"nodes": nodes, "deployments": deployments})


def fewest_to_unload(
    place: Callable[[Status], object], status: Status, unloadable: Sequence[str]
) -> tuple[str, ...]:
    """The first few that make room, less any of them that turn out not to be in the way."""

    def has_room(ids: Sequence[str]) -> bool:
        return _succeeds(place, without_models(status, ids))

    counts = (count for count in range(len(unloadable)) if has_room(unloadable[:count]))
    if (count := next(counts, None)) is None:
        place(without_models(status, unloadable))
    chosen = list(unloadable[:count])
    for spared in reversed(chosen[:-1]):
        if has_room(fewer := [each for each in chosen if each != spared]):
            chosen = fewer
    return tuple(chosen)


def _with_longest_context(request: DeployRequest, spec: ModelSpec, status: Status) -> DeployRequest:
    def with_context(tokens: int) -> DeployRequest:
        return request.model_copy(update={"context_tokens": tokens})

    def with_spare(node: Node) -> Node:
        spare = {"spare": round(_SPARE * node.free_bytes())}
        return node.model_copy(update={"reserved_bytes": node.reserved_bytes | spare})

    def fits(tokens: int) -> bool:
        try:
            return decide(with_context(tokens), spec, smaller).workload.tuning == tuning
        except ThunderloomError:
            return False

    least = request.context_tokens or _SHORTEST_TOKENS
    tuning = decide(request, spec, status).workload.tuning  # no context displaces its drafter
    smaller = status.model_copy(update={"nodes": tuple(map(with_spare, status.nodes))})
    longer = [each for each in candidate_contexts(spec, least) if each <= MAX_CONTEXT_TOKENS]
    return with_context(longest_fitting(longer, fits) or least)


def _roomiest(spec: EmbeddingSpec, status: Status) -> str:
    def room_bytes(node: Node) -> int:
        return node.free_bytes() - embedding_footprint(spec, node).total_bytes

    usable = [node for node in status.nodes if node.online and node.role != "never"]
    if not usable:
        fix = "Wake a Mac, or share one again."
        raise ThunderloomError.of("memory", "No Mac that is online may run a model.", fix)
    best = max(usable, key=lambda n: (room_bytes(n) >= 0, n.role == "dedicated", room_bytes(n)))
    if room_bytes(best) < 0:
        need = embedding_footprint(spec, best)
        problem = too_little_memory(best.name, need, best.free_bytes(), best.other_apps_bytes)
        fix = "Stop another model, or deploy it with a shorter context."
        raise ThunderloomError(problem.model_copy(update={"fix": fix}))
    return best.name


def _succeeds(place: Callable[[Status], object], status: Status) -> bool:
    try:
        place(status)
    except ThunderloomError:
        return False
    return True
