"""The contents of the model list: a heading for each model, and a row for each quantisation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from thunderloom.domain.catalogue import CatalogueEntry, CatalogueVariant, Listing, Variant
from thunderloom.domain.deployment import DEFAULT_CONTEXT_TOKENS
from thunderloom.domain.problem import Problem
from thunderloom.domain.units import format_bytes
from thunderloom.models.catalogue import matches
from thunderloom.models.search import grouped, variant_of
from thunderloom.planner.fit import Fit
from thunderloom_app.state.fits import Fits
from thunderloom_app.state.forecast import about, decode_rate, plan_title
from thunderloom_app.state.library import Library
from thunderloom_app.state.wording import UNKNOWN, context_size

COLUMNS = ("Model", "Size", "Fit", "Context", "Est. speed", "Stored on")

_PROBLEM_TITLES = {"no_agent": "Not connected", "token": "Needs a token", "plan": "No Mac to use"}


@dataclass(frozen=True)
class Heading:
    title: str
    note: str = ""


@dataclass(frozen=True)
class Row:
    ref: str
    title: str  # of its model
    cells: tuple[str, ...]
    outlook: Literal["fits", "short", "blocked", "pending"]

    @property
    def spoken(self) -> str:
        label, *others = self.cells
        labelled = (
            f"{name}: {cell}" for name, cell in zip(COLUMNS[1:], others, strict=True) if cell
        )
        return ". ".join((f"{self.title}, {label}", *labelled)).replace(UNKNOWN, "unknown")


def stored_listings(library: Library) -> tuple[Listing, ...]:
    return grouped(map(variant_of, library.holdings))


def rows_of(
    models: Iterable[CatalogueEntry | Listing], query: str, fits: Fits, library: Library
) -> Iterator[Heading | Row]:
    for model in models:
        shown = [each for each in model.variants if matches(query, model.title, each.ref)]
        if shown:
            yield Heading(model.title, model.note if isinstance(model, CatalogueEntry) else "")
            yield from (_row(model.title, variant, fits, library) for variant in shown)


def explain(fit: Fit) -> str:
    if not fit.fits:
        usual = context_size(DEFAULT_CONTEXT_TOKENS)
        short = f"Your Macs are {fit.verdict} of it, with a context of up to {usual}."
        if fit.longest_context:
            return f"{short} It fits with {context_size(fit.longest_context)}."
        more = f" It needs about {fit.macs_wanted} Macs like your largest."
        return short + more * bool(fit.macs_wanted)
    held = f"{fit.verdict}: {', '.join(fit.macs)}." if len(fit.macs) > 1 else f"{fit.verdict}."
    if fit.plan and fit.prediction:
        return f"{held} Estimated at {about(fit.prediction)}, with {plan_title(fit.plan)}."
    return f"{held} Its speed is unknown until you measure your Macs, on Placement."


def _row(title: str, variant: Variant, fits: Fits, library: Library) -> Row:
    ref, result = variant.ref, fits.found.get(variant.ref)
    start = variant.label + " · gated" * variant.gated, _size(variant, result, library)
    stored = _stored(ref, library)
    if result is None:
        return Row(ref, title, (*start, "Checking…", "", "", stored), "pending")
    if isinstance(result, Problem):
        verdict = _PROBLEM_TITLES.get(result.code, "Cannot be used")
        return Row(ref, title, (*start, verdict, "", "", stored), "blocked")
    context = context_size(result.longest_context) if result.longest_context else ""
    speed = decode_rate(result.prediction) if result.prediction else UNKNOWN * result.fits
    cells = *start, result.verdict, context, speed, stored
    return Row(ref, title, cells, "fits" if result.fits else "short")


def _size(variant: Variant, result: Fit | Problem | None, library: Library) -> str:
    if copies := library.holdings.get(variant.ref):
        return format_bytes(copies.total_bytes)
    if isinstance(variant, CatalogueVariant):
        return format_bytes(variant.about_bytes)
    return format_bytes(result.weight_bytes) if isinstance(result, Fit) else UNKNOWN


def _stored(ref: str, library: Library) -> str:
    if (fraction := library.progress(ref)) is not None:
        return f"{int(100 * fraction)}%"
    if ref in library.asked:
        return "Starting…"
    return copies.where if (copies := library.holdings.get(ref)) else ""
