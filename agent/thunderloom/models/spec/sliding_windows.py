"""Which layers have a sliding-window KV cache, and its length in tokens.

Many configs name a sliding window that mlx-lm ignores, or applies as a mask over a full cache. So
a window counts only for the architectures listed here, whose caches really drop old tokens.
"""

from collections.abc import Callable

from thunderloom.models.spec.dimensions import ModelDims


def sliding_window(dims: ModelDims, layer: int) -> int | None:
    has_window = _HAS_WINDOW.get(dims.architecture)
    if has_window is None or not has_window(dims, layer):
        return None
    if dims.architecture == "llama4":
        return dims.number("attention_chunk_size") or None
    if dims.architecture == "mimo_v2_flash":
        return dims.number("sliding_window_size") or None
    return dims.number("attention_window_size", "sliding_window", "window_size") or None


def _by_kind(dims: ModelDims, layer: int) -> bool:
    return dims.layer_type(layer) == "sliding_attention"


def _by_period(dims: ModelDims, layer: int) -> bool:
    period = dims.number("sliding_window_pattern")
    return bool(period and (layer + 1) % period)


def _by_letter(dims: ModelDims, layer: int) -> bool:
    letters = dims.settings.get("sliding_window_pattern") or "G"
    return bool(letters[layer % len(letters)] == "L")


_HAS_WINDOW: dict[str, Callable[[ModelDims, int], bool]] = {
    **dict.fromkeys(("afmoe", "exaone_moe", "gear", "gemma3n", "gemma4", "gemma4_text"), _by_kind),
    **dict.fromkeys(("laguna", "llama", "mellum", "ministral3", "olmo3"), _by_kind),
    **dict.fromkeys(("muse_glimmer", "muse_spark", "spark2_5", "step3p5"), _by_kind),
    **dict.fromkeys(("cohere2", "gemma3", "gemma3_text", "plamo3"), _by_period),
    "baichuan_m1": lambda dims, layer: layer in dims.settings["sliding_window_layers"],
    "exaone4": _by_letter,
    "gpt_oss": lambda dims, layer: (
        _by_kind(dims, layer) if dims.layer_type(layer) else layer % 2 == 0
    ),
    "llama4": lambda _, layer: (layer + 1) % 4 != 0,
    "mimo_v2_flash": lambda dims, layer: dims.settings["hybrid_layer_pattern"][layer] == 1,
    "recurrent_gemma": lambda *_: True,
}
