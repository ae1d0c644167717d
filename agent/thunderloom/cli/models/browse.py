"""`models catalogue` and `models search`: list models, and how each would fit."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from thunderloom.cli.output import note, show_table
from thunderloom.cli.performance.plan import cluster_status
from thunderloom.domain.catalogue import CatalogueEntry, ModelListing, ModelVariant
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.units import format_bytes
from thunderloom.launch.connect import connect
from thunderloom.models.catalogue import catalogue, find_variant, matches_query
from thunderloom.models.hub.search import find_models
from thunderloom.models.planner_inputs.config_only import describe_variant
from thunderloom.planner.fit import Fit, fit_of
from thunderloom.protocol.home import Home


@dataclass(frozen=True)
class _ModelFit:
    model: CatalogueEntry | ModelListing
    variant: ModelVariant
    fit: Fit | Problem

    def cells(self) -> Sequence[str]:
        if isinstance(fit := self.fit, Problem):
            return f"  {self.variant.ref}", "?", "Cannot be used"
        return (
            f"  {self.variant.ref}",
            format_bytes(fit.weight_bytes),
            fit.verdict,
            f"{fit.longest_context:,}" if fit.longest_context else "",
            _rate(fit) if fit.fits else "",
        )

    def as_json(self) -> dict[str, object]:
        named = self.variant.model_dump(include={"ref", "label", "gated"})
        if isinstance(fit := self.fit, Problem):
            return named | {"problem": fit.model_dump()}
        return named | {
            "weight_bytes": fit.weight_bytes,
            "fits": fit.fits,
            "verdict": fit.verdict,
            "macs": fit.macs,
            "short_bytes": fit.short_bytes,
            "macs_wanted": fit.macs_wanted,
            "longest_context": fit.longest_context,
            "plan": fit.plan and str(fit.plan),
            "decode_tokens_per_second": fit.prediction and fit.prediction.decode_tokens_per_second,
        }


def show_catalogue(query: str, cluster: str | None, as_json: bool) -> None:
    status = cluster_status(cluster)
    fits = [
        _ModelFit(entry, variant, fit_of(describe_variant(entry, variant), status))
        for entry in catalogue()
        for variant in entry.variants
        if matches_query(query, entry.title, variant.ref)
    ]
    _show(fits, as_json, "Nothing in the catalogue matches. Try `thunderloom models search`.")


async def show_search(text: str, limit: int, cluster: str | None, as_json: bool) -> None:
    listings = await asyncio.to_thread(find_models, text)
    found = ((listing, variant) for listing in listings for variant in listing.variants)
    async with connect(Home.default()) as connection:
        status = await asyncio.to_thread(cluster_status, cluster)

        async def assess(ref: str) -> Fit | Problem:
            try:
                if listed := find_variant(ref):
                    return fit_of(describe_variant(*listed), status)
                return fit_of(await connection.client.describe(ref), status)
            except ThunderloomError as error:
                if "/" in text:  # the one model that was named
                    raise
                return error.problems[0]

        fits = [
            _ModelFit(model, each, await assess(each.ref)) for model, each in islice(found, limit)
        ]
    _show(fits, as_json, "No MLX model matches. Try fewer words.")


def _show(fits: Sequence[_ModelFit], as_json: bool, if_none: str) -> None:
    groups: dict[str, list[_ModelFit]] = {}
    for item in fits:
        groups.setdefault(item.model.title, []).append(item)
    if as_json:
        print(json.dumps({"models": list(map(_model_json, groups.values()))}, indent=2))
        return
    rows: list[Sequence[str]] = []
    for title, group in groups.items():
        name = f" ({model.name})" if isinstance(model := group[0].model, CatalogueEntry) else ""
        rows += [(title + name,), *(item.cells() for item in group)]
    show_table(("Model", "Size", "Fit", "Context", "Tok/s"), rows)
    for item in fits:
        if isinstance(item.fit, Problem):
            note(str(item.fit), style="yellow")
    note("Speeds are estimates. Where one is ?, run `thunderloom profile`." if fits else if_none)


def _model_json(group: Sequence[_ModelFit]) -> dict[str, object]:
    model = group[0].model.model_dump(include={"name", "title", "note"})
    return model | {"variants": [item.as_json() for item in group]}


def _rate(fit: Fit) -> str:
    if fit.prediction is None:
        return "?"
    return f"~{float(f'{fit.prediction.decode_tokens_per_second:.2g}'):g}"
