"""Finds the pipeline cuts that are forbidden because layers share state.

Whatever a layer returns to the next is carried between stages, so it needs no rule here. These
architectures also reach back to an earlier layer's whole cache, or run their layers in a loop.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from thunderloom.domain.model import SplitRules
from thunderloom.models.spec.config_checks import MAX_LAYERS
from thunderloom.models.spec.dimensions import ModelDims

_LayerPairs = Iterator[tuple[int, int]]  # an earlier and a later layer that must be in one stage


def safe_splitting(architecture: str, config: Mapping[str, Any], layer_count: int) -> SplitRules:
    if architecture not in _RULES:
        return SplitRules()
    find_pairs, reason = _RULES[architecture]
    cuts = frozenset(
        cut
        for earlier, later in find_pairs(ModelDims(architecture, config), layer_count)
        for cut in range(earlier + 1, later + 1)
    )
    return SplitRules(forbidden_cuts=cuts, cut_reason=reason if cuts else "")


def shared_indexers(dims: ModelDims) -> list[int]:
    """The layers of GLM's sparse attention that reuse an earlier layer's selection of tokens."""
    kinds = dims.settings.get("indexer_types") or dims.settings.get("index_topk_pattern")
    if isinstance(kinds, str | list):
        return [layer for layer, kind in enumerate(kinds[: dims.layers]) if kind in ("shared", "S")]
    period, first = dims.number("index_topk_freq") or 1, dims.settings.get("index_skip_topk_offset")
    first = first if isinstance(first, int) else 2
    layers = range(min(dims.layers, MAX_LAYERS))
    return [layer for layer in layers if max(layer - first + 1, 0) % period]


def _glm_moe_dsa(dims: ModelDims, _: int) -> _LayerPairs:
    """A short sequence has no selection, so what would cross the cut has no fixed form."""
    return ((layer - 1, layer) for layer in shared_indexers(dims) if layer)


def _afm7(dims: ModelDims, count: int) -> _LayerPairs:
    yield count - dims.kv_shared_layers - 1, count - 1


def _gemma(dims: ModelDims, count: int) -> _LayerPairs:
    """The last layers have no KV cache. Each reads the last cache of its type, sliding or full."""
    period = dims.number("sliding_window_pattern")
    kinds = [dims.layer_type(layer) or (layer + 1) % period == 0 for layer in range(count)]
    first_reader = count - dims.kv_shared_layers
    writers = {kinds[layer]: layer for layer in range(first_reader)}
    for reader in range(first_reader, count):
        yield writers[kinds[reader]], reader


def _deepseek_v41(dims: ModelDims, count: int) -> _LayerPairs:
    """A layer that compresses reads the latest compressed cache, index keys and selection."""
    ratios = dims.settings.get("compress_ratios") or ()
    compressors = dims.settings.get("kv_source_layer_ids") or ()
    indexers = dims.settings.get("index_source_layer_ids") or ()
    writers: dict[str, int] = {}
    for layer in (layer for layer, ratio in enumerate(ratios[:count]) if ratio):
        if layer in compressors:
            writers["cache"] = layer
        if layer in indexers:
            writers["selection"] = layer
            if layer in compressors:
                writers["keys"] = layer
            if layer == dims.settings.get("candidate_source_layer_id"):
                writers["candidates"] = layer
        reads = ("cache", "keys", "candidates") if layer in indexers else ("cache", "selection")
        yield from ((writers[name], layer) for name in reads if name in writers)


def _iquestloopcoder(_: ModelDims, count: int) -> _LayerPairs:
    yield 0, count - 1


def _nanbeige(dims: ModelDims, count: int) -> _LayerPairs:
    if dims.passes > 1:
        yield 0, count - 1


_SHARED_CACHE = "Layers that read an earlier layer's KV cache must be in the same stage as it."
_SHARED_INDEXER = "Layers that share an indexer must be in the same stage."
_LOOPED = "The model runs all its layers more than once for each token, so they must stay together."

_RULES: dict[str, tuple[Callable[[ModelDims, int], _LayerPairs], str]] = {
    "afm7": (_afm7, _SHARED_CACHE),
    "deepseek_v41": (_deepseek_v41, _SHARED_CACHE),
    "deepseek_v41_engram": (_deepseek_v41, _SHARED_CACHE),
    "gemma3n": (_gemma, _SHARED_CACHE),
    "gemma4": (_gemma, _SHARED_CACHE),
    "gemma4_text": (_gemma, _SHARED_CACHE),
    "glm_moe_dsa_shared": (_glm_moe_dsa, _SHARED_INDEXER),
    "iquestloopcoder": (_iquestloopcoder, _LOOPED),
    "nanbeige": (_nanbeige, _LOOPED),
}
