"""Choosing the deployment for a request's `model` field. A name never causes a model to load."""

import re
from collections.abc import Sequence

from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.deployment import Deployment
from thunderloom.models.catalogue import find_variant, model_title

# Coding agents ask for these by themselves, for small jobs. No open model has such a name.
_HOSTED_MODEL = re.compile(
    r"(?:\w+/)?(?:(?:claude|gemini|chatgpt|codex|davinci|babbage)-|gpt-[3-9]|o[1-9](?:-|$))"
    r"|(?:default|opus|sonnet|haiku)?$",
    re.IGNORECASE,
)


def choose_deployment(
    deployments: Sequence[Deployment], name: str, default: str | None
) -> Deployment:
    """The deployment may still be loading, in which case the request waits for it."""
    chosen = _named(deployments, name)
    if chosen is None and not _HOSTED_MODEL.match(name):
        offered = ", ".join(item.name for item in deployments if item.is_live)
        others = f"These are: {offered}." if offered else "None is."
        raise ApiError(404, f"No model named {name[:200]!r} is running. {others}", "model")
    if chosen is None and default:
        chosen = _named(deployments, default)
    elif chosen is None:
        chosen = max(deployments, key=_readiness, default=None)
    if chosen is None:
        cause = f"The default model, {default}, is not" if default else "No model is"
        raise ApiError(503, f"{cause} deployed. Deploy it in the app or with `thunderloom serve`.")
    if chosen.state == "failed":
        raise ApiError(503, " ".join([f"{chosen.model} failed.", *map(str, chosen.problems)]))
    if chosen.state == "waiting":
        raise ApiError(503, " ".join(map(str, chosen.problems)))
    return chosen


def describe_model(deployment: Deployment) -> Json:
    """Both vendors list models at one path, so this has the fields of both."""
    context_tokens = deployment.workload.context_tokens
    return {
        "id": deployment.model,
        "object": "model",
        "created": 0,
        "owned_by": "thunderloom",
        "context_length": context_tokens,
        "type": "model",
        "display_name": model_title(deployment.model),
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": context_tokens,
    }


def list_models(deployments: Sequence[Deployment]) -> Json:
    models = [describe_model(item) for item in deployments if item.state != "failed"]
    first, last = (models[0]["id"], models[-1]["id"]) if models else (None, None)
    return {"object": "list", "data": models, "has_more": False, "first_id": first, "last_id": last}


def _readiness(deployment: Deployment) -> tuple[bool, bool, bool]:
    """A sort key. A deployment that is changing or recovering ranks with the ready ones."""
    has_served = deployment.state in ("ready", "changing", "recovering")
    return has_served, deployment.is_starting and not has_served, deployment.is_live


def _named(deployments: Sequence[Deployment], name: str) -> Deployment | None:
    exact = (item for item in deployments if item.model == name)
    similar = [item for item in deployments if name.casefold() in _other_names(item)]
    if (found := next(exact, None)) is None and len(similar) > 1:
        models = " or ".join(item.model for item in similar)
        raise ApiError(400, f"Several running models have this name. Use {models}.", "model")
    return found or next(iter(similar), None)


def _other_names(deployment: Deployment) -> set[str]:
    names = [deployment.model, deployment.name, model_title(deployment.model)]
    if found := find_variant(deployment.model):
        names += [found[0].name, found[0].title]
    return {name.casefold() for name in names}
