"""Checks the types and ranges of a config's values, and names the field that is wrong. Pure."""

import math
import re
from collections.abc import Mapping
from typing import Any

from thunderloom.models.spec.config_schema import ConfigSchema, Kind

MAX_LAYERS = 1024
_MAX_SIZE = 1 << 40

_LAYER_COUNTS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_transformer_layers")
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
_SIZES = (
    *_LAYER_COUNTS,
    *("hidden_size", "n_embd", "d_model", "vocab_size", "num_attention_heads", "n_head"),
    *("num_key_value_heads", "max_position_embeddings"),
)
_ALWAYS_READ: dict[str, Kind] = {  # by the planner, whatever the architecture
    **dict.fromkeys((*_SIZES, "head_dim", "original_max_position_embeddings"), "integer"),
    **dict.fromkeys(("rope_theta", "partial_rotary_factor"), "number"),
    **dict.fromkeys(("rope_scaling", "rope_parameters", "per_layer_config"), "object"),
    **dict.fromkeys(("text_config", "attn_config", "quantization"), "object"),
    **dict.fromkeys(("layer_types", "mlp_layer_types"), "list"),
    "tie_word_embeddings": "flag",
}
_EXPECTED: dict[Kind, tuple[type | tuple[type, ...], str]] = {
    "integer": ((int, float), "a whole number"),
    "number": ((int, float), "a number"),
    "flag": (bool, "true or false"),
    "text": (str, "text in quotes"),
    "list": (list, "a list"),
    "object": (dict, "an object"),
    "any": (object, ""),
}
_CHOOSES_NORM = "cohere2_moe", "rms_norm_eps"  # null stands for LayerNorm
_QUOTED = re.compile(r"\s*(?:true|false|[-+]?[\d.][\d,_.]*(?:e[-+]?\d+)?)\s*", re.IGNORECASE)


class SettingError(ValueError):
    """A field that is missing, or whose value makes no sense."""


class UnsupportedSettingError(ValueError):
    """A setting that is valid, but that the library has no way to be told. Its text is a noun."""


def wrong_value(name: str, value: object, expected: str) -> SettingError:
    return SettingError(f"{name:.80} is {value!r:.40}, and should be {expected}")


def untagged(value: Any) -> Any:
    """A deep copy, with transformers' `{"__float__": "Infinity"}` as the number."""
    if isinstance(value, Mapping):
        if len(value) == 1 and value.get("__float__") in ("Infinity", "-Infinity", "NaN"):
            return float(value["__float__"])
        return {name: untagged(item) for name, item in value.items()}
    return [untagged(item) for item in value] if isinstance(value, list | tuple) else value


def typed_settings(settings: Mapping[str, Any], schema: ConfigSchema) -> dict[str, Any]:
    """The settings with 8.0 as 8 and 1 as true, where that is their type. Raises for others."""
    kinds = {**schema.unread, **schema.read, **_ALWAYS_READ}
    kinds |= {other: kinds[name] for name, others in schema.synonyms.items() for other in others}
    return {name: typed(name, value, kinds.get(name, "any")) for name, value in settings.items()}


def typed(name: str, value: Any, kind: Kind) -> Any:
    if value is None or kind == "any":
        return value
    if kind == "flag" and value in (0, 1):
        return bool(value)
    is_numeric = kind in ("integer", "number")
    if is_numeric and isinstance(value, list) and name not in _SIZES:  # one for each layer
        return [typed(name, item, kind) for item in value]
    types, expected = _EXPECTED[kind]
    if isinstance(value, str) and kind != "text" and _QUOTED.fullmatch(value):
        raise SettingError(f"{name:.80} is in quotes, and should be {expected}")
    fits = isinstance(value, types) and (not is_numeric or _is_number(value))
    if not fits:
        raise wrong_value(name, value, expected)
    if kind in ("list", "object") and name != "text_config":
        _refuse_quoted(name, value)
    # The libraries declare some fractions as integers, so only sizes are held to being whole.
    if kind == "integer" and value % 1 == 0:
        value = int(value)
    if name in _SIZES and not (isinstance(value, int) and value > 0):
        raise wrong_value(name, value, "a whole number above 0")
    if name in _SIZES and value > (limit := MAX_LAYERS if name in _LAYER_COUNTS else _MAX_SIZE):
        raise SettingError(f"{name} is {value!r:.40}, and the limit is {limit}")
    return value


def require_complete(settings: Mapping[str, Any], schema: ConfigSchema) -> None:
    """Raises if the library could not build a model from these settings."""
    if missing := [name for name in schema.required if name not in settings]:
        raise SettingError(f"it lacks {', '.join(missing)}")
    for name in schema.read.keys() & settings.keys():
        is_needed = name in schema.required and name in _SIZES
        is_eps = (
            name.endswith(("_eps", "_epsilon")) and (schema.architecture, name) != _CHOOSES_NORM
        )
        if settings[name] is None and (is_needed or is_eps):
            raise wrong_value(name, None, "a number")
    heads, groups = settings.get("num_attention_heads"), settings.get("num_key_value_heads")
    is_grouped = "num_key_value_heads" in schema.read and "kv_lora_rank" not in schema.read
    if is_grouped and heads and groups and heads % groups:
        raise wrong_value("num_key_value_heads", groups, f"a divisor of its {heads} heads")
    chosen = settings.get("num_experts_per_tok")
    experts = next(filter(None, map(settings.get, _EXPERT_COUNTS)), None)
    if isinstance(chosen, int) and isinstance(experts, int) and chosen > experts > 1:
        raise wrong_value("num_experts_per_tok", chosen, f"at most its {experts} experts")
    kinds, layers = settings.get("layer_types"), settings.get("num_hidden_layers") or 0
    if "layer_types" in schema.read and kinds and len(kinds) < layers:
        raise SettingError(f"it has {len(kinds)} layer_types for its {layers} layers")


def _is_number(value: object) -> bool:
    """Infinity is a number, as in Nemotron's `time_step_limit`. NaN is not."""
    return not (isinstance(value, bool) or (isinstance(value, float) and math.isnan(value)))


def _refuse_quoted(name: str, value: object) -> None:
    """No schema describes what a list or an object holds, but a quoted number is never meant."""
    if isinstance(value, str) and _QUOTED.fullmatch(value):
        raise SettingError(f"{name:.80} is in quotes, and should not be")
    if isinstance(value, dict):
        for key, item in value.items():
            _refuse_quoted(f"{name}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            _refuse_quoted(name, item)
