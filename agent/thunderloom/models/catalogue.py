"""Well-known models, smallest first. Their dimensions ship with the app, and need no network."""

import re
from functools import cache
from importlib.resources import files

from pydantic import TypeAdapter

from thunderloom.domain.catalogue import CatalogueEntry, CatalogueVariant
from thunderloom.domain.model import ModelSource

STARTER_MODEL = "smollm2-135m"

_SIZE = re.compile(r"\d+(?:\.\d+)?[bm]", re.IGNORECASE)
_HEADROOM = 1.25  # for the KV cache and activations, where a full plan search is too slow


@cache
def planning_models() -> tuple[CatalogueEntry, ...]:
    """Every built-in model, including those that can only be planned for."""
    text = files("thunderloom_resources").joinpath("catalogue.json").read_bytes()
    return TypeAdapter(tuple[CatalogueEntry, ...]).validate_json(text)


@cache
def catalogue() -> tuple[CatalogueEntry, ...]:
    """The built-in models that can be downloaded."""
    return tuple(entry for entry in planning_models() if entry.variants)


def find_planning_model(text: str) -> CatalogueEntry | None:
    for model in planning_models():
        if _normalised(text) in map(_normalised, (model.name, model.title, *model.aliases)):
            return model
    return None


def find_variant(ref: str) -> tuple[CatalogueEntry, CatalogueVariant] | None:
    found = ((e, variant) for e in catalogue() for variant in e.variants if variant.ref == ref)
    return next(found, None)


def model_title(model: str) -> str:
    if found := find_variant(model):
        return found[0].title_of(found[1])
    titles = (entry.title for entry in planning_models() if model == entry.name)
    return next(titles, ModelSource(ref=model).name)


def matches_query(query: str, *names: str) -> bool:
    """Whether each word of the query is in one of the names, ignoring case and punctuation."""
    return all(any(_has_word(name, word) for name in names) for word in query.split())


def _has_word(name: str, word: str) -> bool:
    """A size such as 8B must be whole: it is not the start of 8bit, nor the end of 0.8B."""
    if _SIZE.fullmatch(word):
        return bool(re.search(rf"(?<![\d.]){re.escape(word)}(?![a-z])", name, re.IGNORECASE))
    return _normalised(word) in _normalised(name)


def likely_to_fit(weight_bytes: int, free_bytes: int) -> bool:
    return weight_bytes * _HEADROOM <= free_bytes


def _normalised(name: str) -> str:
    return re.sub(r"[\s._-]", "", name.casefold())
