"""Choosing the model for a request's `model` field. Pure.

A name is only ever compared with the running and the stored models. It is never opened as a path,
and never looked up on the Hub.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.model import ModelSource
from thunderloom.domain.on_demand import MAX_CONTEXT_TOKENS, AvailableModel, ModelKind
from thunderloom.models.catalogue import find_variant, model_title

# Coding agents ask for these by themselves, for small jobs. No open model has such a name.
_HOSTED_MODEL = re.compile(
    r"(?:\w+/)?(?:(?:claude|gemini|chatgpt|codex|davinci|babbage)-|gpt-[3-9]|o[1-9](?:-|$))"
    r"|(?:default|opus|sonnet|haiku)?$",
    re.IGNORECASE,
)
_LISTED_NAMES = 12


@dataclass(frozen=True)
class ServedModel:
    """A model that is deployed, or that a request may load."""

    model: str  # its Hub id or folder
    deployment: Deployment | None = None
    stored: AvailableModel | None = None

    @property
    def is_by_hand(self) -> bool:
        return self.deployment is not None and not self.deployment.on_demand

    @property
    def id(self) -> str:
        """Its name in the API. A folder that a request can load is not named by its path."""
        source = ModelSource(ref=self.model)
        return source.name if source.is_folder and not self.is_by_hand else self.model

    @property
    def kind(self) -> ModelKind:
        return self.stored.kind if self.stored else "chat"

    @property
    def sees_pictures(self) -> bool:
        return any(each and each.sees_pictures for each in (self.deployment, self.stored))

    @property
    def context_tokens(self) -> int:
        """For a model that is not loaded: what it gets if there is room."""
        if self.deployment:
            return self.deployment.workload.context_tokens
        longest = self.stored.max_context if self.stored else None
        return min(longest or MAX_CONTEXT_TOKENS, MAX_CONTEXT_TOKENS)


def served_models(
    deployments: Sequence[Deployment], loadable: Sequence[AvailableModel]
) -> list[ServedModel]:
    """The deployed ones first. A model that can be loaded replaces its failed deployment."""
    stored = {each.model: each for each in loadable}
    kept = [each for each in deployments if each.is_live or each.model not in stored]
    running = [ServedModel(each.model, each, stored.pop(each.model, None)) for each in kept]
    return running + [ServedModel(model, None, each) for model, each in stored.items()]


def choose_model(
    models: Sequence[ServedModel], name: str, default: str | None, on_demand: bool
) -> ServedModel:
    """It may still be loading, in which case the request waits for it."""
    chosen = find_named(models, name)
    if chosen is None and name != default and not _HOSTED_MODEL.match(name):
        raise _unknown(models, name, on_demand)
    if chosen is None and default:
        chosen = next((each for each in models if each.model == default), None)
        chosen = chosen or find_named(models, default)
    elif chosen is None:
        chosen = max((each for each in models if each.deployment), key=_readiness, default=None)
    if chosen is None and on_demand and not default:
        raise _unknown(models, name, on_demand)
    if chosen is None:
        cause = f"The default model, {default}, is not" if default else "No model is"
        raise ApiError(503, f"{cause} deployed. Deploy it in the app or with `thunderloom serve`.")
    deployment = chosen.deployment
    if deployment and deployment.state == "failed":
        raise ApiError(503, " ".join([f"{chosen.id} failed.", *map(str, deployment.problems)]))
    if deployment and deployment.state == "waiting" and not (on_demand and deployment.on_demand):
        raise ApiError(503, " ".join(map(str, deployment.problems)))
    return chosen


def find_named(models: Sequence[ServedModel], name: str) -> ServedModel | None:
    """Of several with the same short name, the one that is deployed."""
    name = name.removesuffix(":latest")  # Ollama's clients add it
    exact = [each for each in models if each.id == name]
    similar = exact or [each for each in models if name.casefold() in _other_names(each)]
    found = [each for each in similar if each.deployment] or similar
    if len(found) > 1:
        names = " or ".join(dict.fromkeys(each.id for each in found))
        which = "running" if found[0].deployment else "stored"
        raise ApiError(400, f"Several {which} models have this name. Use {names}.", "model")
    return next(iter(found), None)


def describe_model(served: ServedModel) -> Json:
    """Both vendors list models at one path, so this has the fields of both."""
    return {
        "id": served.id,
        "object": "model",
        "created": 0,
        "owned_by": "thunderloom",
        "context_length": served.context_tokens,
        "type": "model",
        "display_name": model_title(served.model),
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": served.context_tokens,
    }


def list_models(served: Sequence[ServedModel]) -> Json:
    models = [describe_model(each) for each in served]
    first, last = (models[0]["id"], models[-1]["id"]) if models else (None, None)
    return {"object": "list", "data": models, "has_more": False, "first_id": first, "last_id": last}


def _unknown(models: Sequence[ServedModel], name: str, on_demand: bool) -> ApiError:
    live = [each for each in models if each.deployment is None or each.deployment.is_live]
    offered = ", ".join(ModelSource(ref=each.model).name for each in live[:_LISTED_NAMES])
    more = " and more" * (len(live) > _LISTED_NAMES)
    others = f"These are: {offered}{more}." if offered else "None is."
    if on_demand:
        fix = "Download one in the app, or with `thunderloom models download`."
        cause = f"The model {name[:200]!r} was not found among those that are stored."
        return ApiError(404, f"{cause} {others} {fix}", "model")
    return ApiError(404, f"No model named {name[:200]!r} is running. {others}", "model")


def _readiness(served: ServedModel) -> tuple[bool, bool, bool, bool]:
    """A sort key. A deployment that is changing or recovering ranks with the ready ones."""
    deployment = served.deployment
    assert deployment, "only deployments are ranked"
    has_served = deployment.takes_requests
    is_first_load = deployment.is_starting and not has_served
    return has_served, is_first_load, deployment.is_live, served.is_by_hand


def _other_names(served: ServedModel) -> set[str]:
    names = [served.id, ModelSource(ref=served.model).name, model_title(served.model)]
    if found := find_variant(served.model):
        names += [found[0].name, found[0].title]
    return {name.casefold() for name in names}
