"""Which layers attend within a sliding window, and its length in tokens. Pure.

Many configs name a window that their model does not use, so one counts only for the architectures
listed here. The KV cache of such a layer drops old tokens.
"""

from collections.abc import Callable

from thunderloom.models.spec.dimensions import ModelDims

_Rule = Callable[[ModelDims, int], bool]

# What transformers assumes of a config without `sliding_window`, by `model_type`.
_DEFAULT_WINDOWS = dict.fromkeys(
    ("dots1", "gemma2", "ministral", "mistral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe"), 4096
)


def sliding_window(dims: ModelDims, layer: int) -> int | None:
    return omitted_window(dims, layer) or _library_window(dims, layer)


def omitted_window(dims: ModelDims, layer: int) -> int | None:
    """A window that mlx-lm leaves out, and that engine/patches/windows.py adds."""
    if dims.architecture == "plamo3":  # it counts only earlier tokens, and mlx-lm keeps too few
        return (window := _library_window(dims, layer)) and window + 1
    has_window = _OMITS_WINDOW.get(dims.architecture)
    if has_window is None or not has_window(dims, layer):
        return None
    window = dims.number("sliding_window")
    if "sliding_window" not in dims.settings:
        window = _DEFAULT_WINDOWS.get(dims.settings.get("model_type", ""), 0)
    # A window that no context fills would only cost the prefix cache its blocks.
    return window if 0 < window < (dims.max_context or window + 1) else None


def _library_window(dims: ModelDims, layer: int) -> int | None:
    has_window = _HAS_WINDOW.get(dims.architecture)
    if has_window is None or not has_window(dims, layer):
        return None
    if dims.architecture == "llama4":
        return dims.number("attention_chunk_size") or None
    if dims.architecture in ("mimo_v2", "mimo_v2_flash"):
        return dims.number("sliding_window_size") or None
    return dims.number("attention_window_size", "sliding_window", "window_size") or None


def _by_kind_or(rule: _Rule) -> _Rule:
    return lambda dims, layer: (_by_kind if dims.layer_type(layer) else rule)(dims, layer)


def _if_enabled(rule: _Rule) -> _Rule:
    return lambda dims, layer: bool(dims.settings.get("use_sliding_window")) and rule(dims, layer)


def _from_layer(default: int) -> _Rule:
    return lambda dims, layer: layer >= dims.settings.get("max_window_layers", default)


def _every(*_: object) -> bool:
    return True


def _even(_: ModelDims, layer: int) -> bool:
    return layer % 2 == 0


def _is_mistral(dims: ModelDims, layer: int) -> bool:
    """Mistral shares Llama's module, which applies a window only by `layer_types`."""
    is_mistral = dims.settings.get("model_type") in ("mistral", "ministral", "ministral3")
    return is_mistral and not dims.layer_type(layer)


def _by_kind(dims: ModelDims, layer: int) -> bool:
    return dims.layer_type(layer) == "sliding_attention"


def _by_period(dims: ModelDims, layer: int) -> bool:
    period = dims.number("sliding_window_pattern")
    return bool(period and (layer + 1) % period)


def _by_letter(dims: ModelDims, layer: int) -> bool:
    letters = dims.settings.get("sliding_window_pattern") or "G"
    return bool(letters[layer % len(letters)] == "L")


_HAS_WINDOW: dict[str, _Rule] = {
    **dict.fromkeys(("afmoe", "exaone_moe", "gear", "gemma3n", "gemma4", "gemma4_text"), _by_kind),
    **dict.fromkeys(("laguna", "llama", "mellum", "ministral3", "olmo3"), _by_kind),
    **dict.fromkeys(("mistral3", "pixtral"), _by_kind),
    **dict.fromkeys(("muse_glimmer", "muse_spark", "spark2_5", "step3p5"), _by_kind),
    **dict.fromkeys(("flint", "kolibri1", "lfm3", "step3p7"), _by_kind),
    "cohere2_moe": lambda dims, layer: (
        layer >= dims.number("first_k_dense_replace") and _by_kind_or(_by_period)(dims, layer)
    ),
    **dict.fromkeys(("cohere2", "gemma3", "gemma3_text", "plamo3"), _by_period),
    "baichuan_m1": lambda dims, layer: layer in dims.settings["sliding_window_layers"],
    "exaone4": _by_letter,
    "gpt_oss": _by_kind_or(_even),
    "llama4": lambda _, layer: (layer + 1) % 4 != 0,
    **dict.fromkeys(
        ("mimo_v2", "mimo_v2_flash"),
        lambda dims, layer: dims.settings["hybrid_layer_pattern"][layer] == 1,
    ),
    "recurrent_gemma": _every,
}

_OMITS_WINDOW: dict[str, _Rule] = {
    **dict.fromkeys(("llama", "ministral3", "mistral3", "pixtral"), _is_mistral),
    **dict.fromkeys(("mixtral", "phi3", "phimoe", "starcoder2"), _every),
    **dict.fromkeys(("mimo", "qwen2", "qwen3"), _if_enabled(_by_kind_or(_from_layer(28)))),
    "dots1": _by_kind_or(_from_layer(62)),
    "gemma2": _by_kind_or(_even),
    "qwen2_moe": _if_enabled(
        _by_kind_or(lambda dims, layer: _even(dims, layer) and not _from_layer(28)(dims, layer))
    ),
    "qwen2_vl": _if_enabled(_by_kind_or(_from_layer(80))),
    "qwen3_moe": _if_enabled(_every),
    "smollm3": _if_enabled(
        _by_kind_or(lambda dims, layer: not dims.settings["no_rope_layers"][layer])
    ),
}
