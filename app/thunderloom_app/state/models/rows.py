"""The contents of the model list: a heading for each model, and a row for each quantisation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from thunderloom.domain.catalogue import (
    CatalogueEntry,
    CatalogueVariant,
    ModelListing,
    ModelVariant,
)
from thunderloom.domain.deployment import DEFAULT_CONTEXT_TOKENS
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import Problem
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes
from thunderloom.models.catalogue import matches_query
from thunderloom.models.hub.search import group_variants, variant_of
from thunderloom.planner.comparison import plan_title
from thunderloom.planner.fit import Fit
from thunderloom_app.state.formatting import UNKNOWN, context_size
from thunderloom_app.state.models.fits import ModelFits
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.state.placement.prediction_text import decode_rate

COLUMNS = ("Model", "Size", "Fit", "Context", "Est. speed", "Stored on")

_PROBLEM_TITLES = {
    "no_agent": "Not connected",
    "token": "Needs a token",
    "plan": "No Mac to use",
}


@dataclass(frozen=True)
class ModelHeading:
    title: str
    note: str = ""


@dataclass(frozen=True)
class ModelRow:
    ref: str
    title: str  # of its model
    cells: tuple[str, ...]
    fit_state: Literal["fits", "short", "blocked", "pending"]

    @property
    def accessible_text(self) -> str:
        label, *others = self.cells
        labelled = (
            f"{name}: {cell}" for name, cell in zip(COLUMNS[1:], others, strict=True) if cell
        )
        return ". ".join((f"{self.title}, {label}", *labelled)).replace(UNKNOWN, "unknown")


def stored_listings(model_store: ModelStoreState, status: Status) -> tuple[ModelListing, ...]:
    """The downloaded models, and the folders that are running or have run."""
    deployed = [*(item.model for item in status.deployments), *status.history.deployments]
    folders = (ref for ref in deployed if ModelSource(ref=ref).is_folder)
    return group_variants(map(variant_of, dict.fromkeys([*model_store.copies, *folders])))


def rows_of(
    models: Iterable[CatalogueEntry | ModelListing],
    query: str,
    fits: ModelFits,
    model_store: ModelStoreState,
    only_fitting: bool = False,
) -> Iterator[ModelHeading | ModelRow]:
    for model in models:
        shown = [each for each in model.variants if matches_query(query, model.title, each.ref)]
        shown = [each for each in shown if not only_fitting or fits.may_fit(each)]
        if shown:
            yield ModelHeading(model.title, model.note if isinstance(model, CatalogueEntry) else "")
            yield from (_row(model.title, variant, fits, model_store) for variant in shown)


def explain_fit(fit: Fit) -> str:
    if not fit.fits:
        usual = context_size(DEFAULT_CONTEXT_TOKENS)
        short = f"Your Macs are {fit.verdict} of it, with a context of up to {usual}."
        if fit.longest_context:
            return f"{short} It fits with {context_size(fit.longest_context)}."
        more = f" It needs about {fit.macs_wanted} Macs like your largest."
        return short + more * bool(fit.macs_wanted)
    held = f"{fit.verdict}: {', '.join(fit.macs)}." if len(fit.macs) > 1 else f"{fit.verdict}."
    if fit.plan and fit.prediction:
        return (
            f"{held} Estimated at about {decode_rate(fit.prediction)}, with {plan_title(fit.plan)}."
        )
    return f"{held} Its speed is unknown until you measure your Macs, on Placement."


def _row(
    title: str, variant: ModelVariant, fits: ModelFits, model_store: ModelStoreState
) -> ModelRow:
    ref, result = variant.ref, fits.results.get(variant.ref)
    start = variant.label + " · gated" * variant.gated, _size(variant, result, model_store)
    stored = _stored(ref, model_store)
    if result is None:
        return ModelRow(ref, title, (*start, "Checking…", "", "", stored), "pending")
    if isinstance(result, Problem) and result.code == "embedding":
        return ModelRow(ref, title, (*start, "For embeddings", "", "", stored), "fits")
    if isinstance(result, Problem):
        verdict = _PROBLEM_TITLES.get(result.code, "Cannot be used")
        return ModelRow(ref, title, (*start, verdict, "", "", stored), "blocked")
    context = context_size(result.longest_context) if result.longest_context else ""
    speed = decode_rate(result.prediction) if result.prediction else UNKNOWN * result.fits
    cells = *start, result.verdict, context, speed, stored
    return ModelRow(ref, title, cells, "fits" if result.fits else "short")


def _size(variant: ModelVariant, result: Fit | Problem | None, model_store: ModelStoreState) -> str:
    if copies := model_store.copies.get(variant.ref):
        return format_bytes(copies.total_bytes)
    if isinstance(variant, CatalogueVariant):
        return format_bytes(variant.about_bytes)
    return format_bytes(result.weight_bytes) if isinstance(result, Fit) else UNKNOWN


def _stored(ref: str, model_store: ModelStoreState) -> str:
    if (fraction := model_store.progress(ref)) is not None:
        return f"{int(100 * fraction)}%"
    if ref in model_store.requested:
        return "Starting…"
    if copies := model_store.copies.get(ref):
        return copies.where
    return "A folder" if ModelSource(ref=ref).is_folder else ""
