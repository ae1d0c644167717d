"""The model store grouped by model, and the text that the window and the terminal show for it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from thunderloom.domain.inventory import (
    LOCATION_TITLES,
    Inventory,
    StoredModel,
    Transfer,
    UnusedFiles,
)
from thunderloom.domain.units import format_bytes, format_duration

_STATE_WORDS = {
    "yielding": "slowed while a model is generating",
    "waiting": "waiting",
    "paused": "paused",
    "failed": "failed",
}


class NodeCopy(NamedTuple):
    node: str
    model: StoredModel
    shows_revision: bool = False  # since the cluster holds more than one

    @property
    def extent(self) -> str:
        model = self.model
        held = "whole" if model.whole else f"{model.held_files} of {model.total_files} files"
        return f"{held}, revision {model.source.short_revision}" if self.shows_revision else held

    def __str__(self) -> str:
        size, place = format_bytes(self.model.held_bytes), LOCATION_TITLES[self.model.place]
        return f"{self.node}: {self.extent}, {size}, in {place}"


@dataclass(frozen=True)
class ModelCopies:
    """Every copy of one model in the cluster, complete or partial."""

    ref: str
    copies: tuple[NodeCopy, ...]

    @property
    def total_bytes(self) -> int:
        return max(copy.model.total_bytes for copy in self.copies)

    @property
    def whole_on(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(copy.node for copy in self.copies if copy.model.whole))

    @property
    def deletable(self) -> tuple[NodeCopy, ...]:
        return tuple(copy for copy in self.copies if copy.model.deletable)

    @property
    def where(self) -> str:
        macs = self.whole_on
        return "In parts" if not macs else macs[0] if len(macs) == 1 else f"{len(macs)} Macs"


def copies_by_model(inventory: Inventory) -> dict[str, ModelCopies]:
    """The copies of each model, keyed by its reference, the smallest model first."""
    copies: dict[str, list[NodeCopy]] = {}
    sources = {model.source for shelf in inventory.shelves for model in shelf.models}
    revision_counts = Counter(source.ref for source in sources)
    for shelf in inventory.shelves:
        for model in shelf.models:
            ref = model.source.ref
            copies.setdefault(ref, []).append(NodeCopy(shelf.node, model, revision_counts[ref] > 1))
    found = (ModelCopies(ref, tuple(each)) for ref, each in copies.items())
    return {each.ref: each for each in sorted(found, key=lambda h: (h.total_bytes, h.ref))}


def freed_by(unused: Iterable[UnusedFiles]) -> str:
    return format_bytes(sum(each.size_bytes for each in unused))


def describe_progress(transfer: Transfer) -> list[str]:
    done, total = format_bytes(transfer.done_bytes), format_bytes(transfer.total_bytes)
    parts = [f"{done} of {total}" if transfer.total_bytes else "starting"]
    if transfer.state in ("running", "yielding"):
        if transfer.bytes_per_s and (left_s := transfer.left_s) is not None:
            parts += [f"{format_bytes(transfer.bytes_per_s)}/s", f"{format_duration(left_s)} left"]
        if transfer.origins:
            parts.append(f"from {', '.join(transfer.origins)}")
        elif not transfer.bytes_per_s and transfer.total_bytes:
            parts.append("waiting for its next file")
    if transfer.state == "waiting" and transfer.retry_in_s:
        return [*parts, f"trying again in {format_duration(transfer.retry_in_s)}"]
    return parts + [words for state, words in _STATE_WORDS.items() if state == transfer.state]
