"""Short summaries of tuning and engine statistics, for the terminal and the window."""

from collections.abc import Sequence
from statistics import fmean

from thunderloom.domain.metrics import EngineStats
from thunderloom.domain.model import ModelSource
from thunderloom.domain.tuning import SPARSE_KINDS, Tuning

_DRAFTS = {"mtp": "drafts from the MTP head", "lookup": "prompt lookup only", "off": "no drafts"}


def describe_tuning(tuning: Tuning) -> list[str]:
    """A phrase for each setting that differs from its default."""
    usual, compression = Tuning(), tuning.compression
    amount = f" at {compression.amount:g}" if compression.kind in SPARSE_KINDS else ""
    drafter = ModelSource(ref=tuning.draft_model).name if tuning.draft_model else None
    phrases = {
        "schedule": f"{tuning.schedule} schedule",
        "depth": f"depth {tuning.depth}",
        "chunk_tokens": f"{tuning.chunk_tokens}-token chunks",
        "batch_limit": f"batch limit {tuning.batch_limit}",
        "block_tokens": f"{tuning.block_tokens}-token blocks",
        "kv_bits": f"{tuning.kv_bits}-bit KV cache",
        "speculation": f"drafts from {drafter}" if drafter else _DRAFTS.get(tuning.speculation, ""),
    }
    unusual = [
        phrase for name, phrase in phrases.items() if getattr(tuning, name) != getattr(usual, name)
    ]
    lossy = [] if compression.kind == "none" else [f"{compression.kind} compression{amount}"]
    return unusual + lossy


def describe_engine_stats(stats: Sequence[EngineStats], with_bubbles: bool = True) -> list[str]:
    """Phrases for these replicas combined. What has not been measured is left out."""
    if not stats:
        return []
    running, waiting = sum(t.running for t in stats), sum(t.waiting for t in stats)
    in_use, cached = fmean(t.running_kv for t in stats), fmean(t.cached_kv for t in stats)
    phrases = [
        f"{running} running, {waiting} waiting",
        f"KV {in_use:.0%} used, {cached:.0%} cached",
    ]
    if with_bubbles and (bubbles := bubble_ratio(stats)) is not None:
        phrases.append(f"bubble ratio {bubbles:.0%}")
    if drafted := sum(t.drafted_tokens for t in stats):
        phrases.append(f"{sum(t.accepted_tokens for t in stats) / drafted:.0%} of drafts accepted")
    return phrases


def bubble_ratio(stats: Sequence[EngineStats]) -> float | None:
    known = [ratio for ratio in map(_bubble_ratio, stats) if ratio is not None]
    return fmean(known) if known else None


def _bubble_ratio(replica: EngineStats) -> float | None:
    """The recent bubble ratio while the replica is busy, and the overall one while it is idle."""
    recent = replica.recent_bubble_ratio if replica.running else None
    return replica.bubble_ratio_since(None) if recent is None else recent
