"""Translates rotary (RoPE) settings between the forms that the libraries read. Pure.

transformers 5 saves them all in `rope_parameters`, which may be nested by layer type. Older configs
have `rope_theta` and `rope_scaling`. Each of mlx-lm's models reads one form and ignores the other.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from thunderloom.models.spec.config_checks import (
    SettingError,
    UnsupportedSettingError,
    typed,
    wrong_value,
)
from thunderloom.models.spec.config_schema import ConfigSchema, Kind

Settings = Mapping[str, Any]

FULL, SLIDING = "full_attention", "sliding_attention"

_ORIGINAL = "original_max_position_embeddings"
_TYPE = ("rope_type", "type")
_BESIDE_SCALING = ("rope_theta", "partial_rotary_factor")
_OLDER_NAMES = {"rope_theta": "rotary_emb_base", "partial_rotary_factor": "rotary_pct"}
_SLIDING_THETAS = ("rope_local_base_freq", "swa_rope_theta", "rope_local_theta")
_POSITIVE = ("rope_theta", "factor", _ORIGINAL)
_KINDS: dict[str, Kind] = {
    **dict.fromkeys((*_BESIDE_SCALING, "factor", "attention_factor", "alpha"), "number"),
    **dict.fromkeys(("low_freq_factor", "high_freq_factor", "beta_fast", "beta_slow"), "number"),
    **dict.fromkeys(("mscale", "mscale_all_dim", "short_factor", "long_factor"), "number"),
    **dict.fromkeys(_TYPE, "text"),
    _ORIGINAL: "integer",
    "truncate": "flag",
}
_NEEDED = {  # by type of scaling
    "linear": ("factor",),
    "dynamic": ("factor",),
    "yarn": ("factor",),
    "llama3": ("factor",),
    "longrope": ("short_factor", "long_factor"),
}


def rope_settings(settings: Settings, schema: ConfigSchema) -> dict[str, Any]:
    """The rotary settings in both forms, with transformers' defaults."""
    given, defaults = settings.get("rope_parameters") or {}, schema.rope_defaults
    if not (given or any(map(settings.get, ("rope_scaling", "rope_theta", "rotary_emb_base")))):
        given = defaults
        if not given:
            return {}
        if _is_nested(given) and len(given) == 1:  # Step's one default is for every layer type
            (given,) = given.values()
    if "rope_parameters" in schema.read and _is_nested(defaults or given):
        found = _for_each_type(given, defaults)
        return _proportional_as_default(found) if schema.architecture == "lfm3" else found
    if _is_nested(given):
        nested = {
            kind: _complete(settings, rope, defaults.get(kind, {}))
            for kind, rope in given.items()
            if isinstance(rope, dict)
        }
        flatten = _FLATTEN.get(schema.architecture, _by_window)
        return {"rope_parameters": nested} | flatten(settings, nested, schema)
    if isinstance(settings.get("rope_theta"), list):  # Step's, which is read as it is
        return {}
    scaled = _with_scaling(given, settings.get("rope_scaling"))
    rope = _complete(settings, scaled, defaults.get(FULL, defaults))
    is_wanted = given or "rope_parameters" in schema.read
    return _older_form(rope, schema) | ({"rope_parameters": rope} if is_wanted else {})


def _for_each_type(given: Settings, defaults: Settings) -> dict[str, Any]:
    """For a model that reads `rope_parameters` by layer type, and would ignore a flat one."""
    nested = given if _is_nested(given) else dict.fromkeys(defaults or (FULL, SLIDING), given)
    checked = {
        kind: _complete({}, rope, {}) if isinstance(rope, dict) else rope
        for kind, rope in nested.items()
    }
    return {"rope_parameters": checked} if given else {}


def _proportional_as_default(found: Settings) -> dict[str, Any]:
    """What transformers calls `proportional` is the only rotation that mlx-vlm's LFM3 has."""
    return {
        "rope_parameters": {
            kind: rope | dict.fromkeys(_TYPE, "default")
            if _is_unscaled_proportional(rope)
            else rope
            for kind, rope in found["rope_parameters"].items()
        }
    }


def _is_unscaled_proportional(rope: Settings) -> bool:
    return rope["rope_type"] == "proportional" and rope.get("factor") in (None, 1)


def _is_nested(rope: Settings) -> bool:
    return any(isinstance(value, dict) for value in rope.values())


def _with_scaling(rope: Settings, scaling: Settings | None) -> Settings:
    """Model cards say to add `rope_scaling` for long contexts, so it wins over what was saved."""
    if not scaling:
        return rope
    return {**{name: value for name, value in rope.items() if name not in _TYPE}, **scaling}


def _complete(settings: Settings, given: Settings, defaults: Settings) -> dict[str, Any]:
    """One whole `rope_parameters`. What it lacks comes from beside it, as in transformers."""
    rope = {name: typed(name, value, _KINDS.get(name, "any")) for name, value in given.items()}
    for name, older in _OLDER_NAMES.items():
        found = [settings.get(name), settings.get(older), _implied(settings, name)]
        known = [value for value in (*found, defaults.get(name)) if isinstance(value, int | float)]
        if known:
            rope.setdefault(name, known[0])
    kind = rope.get("rope_type") or rope.get("type") or "default"
    kind = "longrope" if kind == "su" or (kind == "yarn" and "long_factor" in rope) else kind
    rope |= dict.fromkeys(_TYPE, kind)
    if "mrope_section" in defaults:
        rope.setdefault("mrope_section", defaults["mrope_section"])
    longest = settings.get("max_position_embeddings")
    if kind in ("llama3", "yarn", "longrope"):
        if original := settings.get(_ORIGINAL) or rope.get(_ORIGINAL) or longest:
            rope[_ORIGINAL] = original
        if kind == "yarn" and rope.get("factor", 1) is None and longest:
            rope["factor"] = longest / original
    _check(rope, kind)
    return rope


def _implied(settings: Settings, name: str) -> float | None:
    """DBRX keeps its base in `attn_config`, and MiniMax gives the rotated part as a size."""
    if name == "rope_theta":
        return (settings.get("attn_config") or {}).get(name)
    rotated, head = settings.get("rotary_dim"), settings.get("head_dim")
    return rotated / head if rotated and head else None


def _check(rope: Settings, kind: str) -> None:
    for name in _NEEDED.get(kind, ()):
        if rope.get(name) is None:
            raise SettingError(f"its {kind} rope_scaling lacks {name}")
    for name in _POSITIVE:
        value = rope.get(name)
        if value is not None and (isinstance(value, list) or not 0 < value < math.inf):
            raise wrong_value(name, value, "a number above 0")


def _older_form(rope: Settings, schema: ConfigSchema) -> dict[str, Any]:
    beside = {name: rope[name] for name in _BESIDE_SCALING if name in rope}
    older = {_OLDER_NAMES[name]: value for name, value in beside.items()}
    older[_ORIGINAL] = rope.get(_ORIGINAL)
    read = {name: value for name, value in older.items() if name in schema.read and value}
    return beside | read | {"rope_scaling": _scaling(rope)}


def _scaling(rope: Settings) -> dict[str, Any] | None:
    """None for plain RoPE, since several models refuse a `rope_scaling` that scales nothing."""
    scaling = {name: value for name, value in rope.items() if name not in _BESIDE_SCALING}
    return None if scaling == dict.fromkeys(_TYPE, "default") else scaling


def _by_window(settings: Settings, nested: Settings, schema: ConfigSchema) -> dict[str, Any]:
    """Models that have a second rotary base for sliding windows never scale it."""
    used = {kind: nested[kind] for kind in settings.get("layer_types") or () if kind in nested}
    used = used or dict(nested)
    full = used.get(FULL) or nested.get(FULL) or next(iter(used.values()))
    full = _complete(settings, _with_scaling(full, settings.get("rope_scaling")), {})
    flat = _older_form(full, schema)
    plain = {name: full[name] for name in _BESIDE_SCALING if name in full}
    if SLIDING in nested and (names := [name for name in _SLIDING_THETAS if name in schema.read]):
        plain["rope_theta"] = flat[names[0]] = nested[SLIDING].get("rope_theta")
    unscaled = plain | dict.fromkeys(_TYPE, "default")
    for kind, rope in used.items():
        has_own = kind == SLIDING and SLIDING in schema.rope_defaults
        if kind != FULL and rope != (unscaled if has_own else full):
            raise UnsupportedSettingError(f"rope_parameters of its own for {kind:.40} layers")
    return flat


def _by_layer(settings: Settings, nested: Settings, _: ConfigSchema) -> dict[str, Any]:
    """Step lists a base and a rotated part for each layer, and the layer types that are scaled."""
    layers = [nested[kind] for kind in settings["layer_types"]]
    scaled = {kind: scaling for kind, rope in nested.items() if (scaling := _scaling(rope))}
    scaling = next(iter(scaled.values()), None)
    if any(other != scaling for other in scaled.values()):
        raise UnsupportedSettingError("rope_parameters that scale each layer type differently")
    return {
        "rope_theta": [rope["rope_theta"] for rope in layers],
        "partial_rotary_factors": [rope.get("partial_rotary_factor", 1.0) for rope in layers],
        "rope_scaling": scaling,
        "yarn_only_types": list(scaled),
    }


def _by_compression(_: Settings, nested: Settings, __: ConfigSchema) -> dict[str, Any]:
    """DeepSeek V4 scales only its compressed layers, which have a base of their own."""
    if _scaling(nested["main"]):
        raise UnsupportedSettingError("rope_parameters that scale its uncompressed layers")
    return {
        "rope_theta": nested["main"]["rope_theta"],
        "compress_rope_theta": nested["compress"]["rope_theta"],
        "rope_scaling": _scaling(nested["compress"]),
    }


_FLATTEN: dict[str, Callable[[Settings, Settings, ConfigSchema], dict[str, Any]]] = {
    **dict.fromkeys(("step3p5", "step3p7"), _by_layer),
    **dict.fromkeys(("deepseek_v4", "deepseek_v41"), _by_compression),
}
