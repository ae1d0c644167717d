"""Searches Hugging Face for MLX models. Blocks."""

import re
from collections.abc import Iterable

from thunderloom.domain.base import Frozen
from thunderloom.domain.catalogue import ModelListing, ModelVariant
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import format_duration
from thunderloom.models.hub.errors import proxy_error
from thunderloom.models.references import SeveralModelsError, resolve_reference

MAX_QUERY_CHARACTERS = 200
MAX_REPOSITORIES = 100
MAX_LISTINGS = 30

_TIMEOUT_S = 10.0
_MAX_RESPONSE_BYTES = 1 << 20
_USUAL_OWNER = "mlx-community"
_TEXT_GENERATION_TASKS = (None, "text-generation", "image-text-to-text", "any-to-any")
_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_PRECISION = re.compile(  # the words that a conversion adds to the end of a model's name
    r"(?:[-_.](?:mlx|\d(?:[._]\d+)?-?bits?|(?:b?f|fp|mxfp|nvfp|int|o?q)\d+|[da]wq|qat|optiq))+$",
    re.IGNORECASE,
)


class _Repository(Frozen):
    id: str
    gated: bool | str = False  # or how access is granted
    task: str | None = None


def find_models(text: str) -> tuple[ModelListing, ...]:
    """The model that an id, a URL or a folder names, those in a folder, or a search's results."""
    if "/" in text or text.lstrip().startswith("~"):
        return group_variants(map(variant_of, _references(text)))
    return search_hub(text)


def _references(text: str) -> list[str]:
    try:
        return [resolve_reference(text)]
    except SeveralModelsError as error:
        return list(map(str, error.folders))


def search_hub(query: str) -> tuple[ModelListing, ...]:
    """Models by number of downloads, each with its quantisations grouped under it."""
    query = " ".join(query.split())
    if not (0 < len(query) <= MAX_QUERY_CHARACTERS and query.isprintable()):
        cause = f"A search takes from 1 to {MAX_QUERY_CHARACTERS} characters of text."
        raise ThunderloomError.of("input", cause, "Give part of a model's name, such as qwen 8b.")
    found = _list_models(query)
    usable = (
        each for each in found if each.task in _TEXT_GENERATION_TASKS and _ID.fullmatch(each.id)
    )
    variants = (variant_of(each.id, bool(each.gated)) for each in usable)
    return group_variants(variants)[:MAX_LISTINGS]


def variant_of(ref: str, gated: bool = False) -> ModelVariant:
    """A variant labelled with the precision in its name, and with its owner or parent folder."""
    *_, owner, name = ref.split("/")
    ending = re.sub(r"(?i)[-_.]mlx", "", name.removeprefix(_title(ref)))[1:]
    precision = re.sub(r"(?i)(\d)-?bits?", r"\1_bit", ending).replace("-", " ").replace("_b", "-b")
    parts = precision, None if owner == _USUAL_OWNER else owner
    return ModelVariant(
        ref=ref, label=" · ".join(filter(None, parts)) or "As released", gated=gated
    )


def group_variants(variants: Iterable[ModelVariant]) -> tuple[ModelListing, ...]:
    """Group variants by model, in order of first appearance."""
    groups: dict[str, dict[str, ModelVariant]] = {}
    for variant in variants:
        groups.setdefault(_title(variant.ref).casefold(), {})[variant.ref] = variant
    return tuple(
        ModelListing(title=_title(next(iter(group))), variants=tuple(group.values()))
        for group in groups.values()
    )


def _title(ref: str) -> str:
    return _PRECISION.sub("", ref.rpartition("/")[2])


def _list_models(query: str) -> list[_Repository]:
    """Searches are anonymous: the token is not sent."""
    from huggingface_hub import constants  # slow to import

    from thunderloom.models.hub.bounded_api import HubConnectionError, HubStatusError, bounded_api

    limits = {"connect_s": _TIMEOUT_S, "read_s": _TIMEOUT_S}
    try:
        with bounded_api(
            constants.ENDPOINT, None, max_page_bytes=_MAX_RESPONSE_BYTES, **limits
        ) as api:
            models = api.list_models(
                search=query,
                filter="mlx",
                sort="downloads",
                limit=MAX_REPOSITORIES,
                expand=["gated", "pipeline_tag"],
            )
            return [
                _Repository(id=model.id, gated=model.gated or False, task=model.pipeline_tag)
                for model in models
            ]
    except HubConnectionError as error:
        cause = "Hugging Face cannot be reached, so it cannot be searched."
        fix = "Check this Mac's connection. The catalogue and stored models work without one."
        raise ThunderloomError.of("model", cause, fix) from error
    except HubStatusError as error:
        refusal = error.refusal
        if refusal.status == 407:
            raise proxy_error(refusal.status) from error
        cause = refusal.explain(f"Hugging Face refused the search (HTTP {refusal.status}).")
        fix = f"Try again in {format_duration(refusal.wait_s or 60)}, or give the model's id."
        raise ThunderloomError.of("model", cause, fix) from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = "Hugging Face's answer was not a list of models."
        fix = "If this network has a sign-in page, sign in and search again."
        raise ThunderloomError.of("model", cause, fix) from error
