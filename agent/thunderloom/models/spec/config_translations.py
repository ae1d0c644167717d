"""Derives the fields that the library reads from those that transformers saves instead. Pure.

Plain renames and defaults are in the generated schemas. These are the ones that need arithmetic, or
that transformers has as constants in its code.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from thunderloom.models.spec.config_checks import UnsupportedSettingError
from thunderloom.models.spec.config_rope import FULL, SLIDING
from thunderloom.models.spec.config_schema import ConfigSchema

Settings = Mapping[str, Any]

_LINEAR = "linear_attention"


def translated(settings: Settings, schema: ConfigSchema) -> dict[str, Any]:
    """Fields that restate what the config says of each layer, and win over any older field."""
    found: dict[str, Any] = {}
    for (source, target), usual in _BY_LAYER.items():
        translate = _EXCEPTIONS.get((schema.architecture, target), usual)
        if settings.get(source) and target in schema.read and source not in schema.read:
            layers = settings[source][: settings.get("num_hidden_layers")]
            if (value := translate(layers, settings.get(target))) is _IRREGULAR:
                raise UnsupportedSettingError(f"{source} in an irregular order")
            found[target] = value
    kinds = settings.get("layer_types") or ()
    if kinds and (names := _LAYER_TYPE_NAMES.get(schema.architecture)):
        found["layer_types"] = [names.get(kind, kind) for kind in kinds]
    if schema.architecture in _NEED_A_FULL_LAYER and set(kinds) == {SLIDING}:
        found["layer_types"] = None
    # For the last layer, transformers has -1 and the library None.
    if settings.get("moe_layer_end_index", schema.defaults.get("moe_layer_end_index")) == -1:
        found["moe_layer_end_index"] = None
    if settings.get("per_layer_config") is not None:
        found |= _per_layer(settings, schema.architecture)
    return found


def derived(settings: Settings, schema: ConfigSchema) -> dict[str, Any]:
    """Values for fields that the config lacks. One whose source is missing too is left out."""
    wanted = {name: _ANY_MODEL[name] for name in schema.required if name in _ANY_MODEL}
    # transformers' default groups suit the full-sized model, and it cannot run with fewer experts.
    if (settings.get("n_routed_experts") or math.inf) < 2 * schema.defaults.get("n_group", 0):
        wanted |= {"n_group": 1, "topk_group": 1}
    found: dict[str, Any] = {}
    for name, value in (wanted | _BY_ARCHITECTURE.get(schema.architecture, {})).items():
        if settings.get(name) is None:
            try:
                found[name] = value({**settings, **found}) if callable(value) else value
            except KeyError:
                continue
    return found


# From a list with an entry for each layer, and the older field's value if there is one.

_IRREGULAR = object()


def _period(kinds: Sequence[str], stated: object) -> object:
    """Every nth layer has full attention."""
    period = kinds.index(FULL) + 1 if FULL in kinds else len(kinds) + 1
    if FULL not in kinds and isinstance(stated, int):
        period = max(period, stated)
    fits = all((kind == FULL) == (layer % period == 0) for layer, kind in enumerate(kinds, 1))
    return period if fits else _IRREGULAR


def _letters(kinds: Sequence[str], _: object) -> object:
    """L for a local window, and G for global attention."""
    return "".join("G" if kind == FULL else "L" for kind in kinds) if SLIDING in kinds else None


def _dense_layers(kinds: Sequence[str], _: object) -> object:
    count = kinds.count("dense")
    return _IRREGULAR if "dense" in kinds[count:] else count


_BY_LAYER: dict[tuple[str, str], Callable[[Sequence[str], object], object]] = {
    ("layer_types", "full_attention_interval"): _period,
    ("layer_types", "sliding_window_pattern"): _period,
    ("layer_types", "hybrid_layer_pattern"): lambda kinds, _: [int(k == SLIDING) for k in kinds],
    ("mlp_layer_types", "first_k_dense_replace"): _dense_layers,
    ("mlp_layer_types", "is_moe_layer"): lambda kinds, _: [kind == "sparse" for kind in kinds],
    ("mlp_layer_types", "num_hash_layers"): lambda kinds, _: kinds.count("hash_moe"),
    ("mlp_layer_types", "moe_layers_enum"): lambda kinds, _: ",".join(
        str(layer) for layer, kind in enumerate(kinds) if kind == "sparse"
    ),
}

_EXCEPTIONS = {("exaone4", "sliding_window_pattern"): _letters}

# Without the list, they take every layer for a full one, and the engine's patch adds the windows.
_NEED_A_FULL_LAYER = ("llama", "ministral3")

_LAYER_TYPE_NAMES = {
    "glm5_next": {"indexed_attention": "deepseek_sparse_attention"},
    "granitemoehybrid": {_LINEAR: "mamba", FULL: "attention"},
}

# The type of layer that may differ from the rest, and the library's names for its fields.
_GEMMA4 = FULL, {"head_dim": "global_head_dim", "num_key_value_heads": "num_global_key_value_heads"}
_STEP = SLIDING, {"num_attention_heads": "num_sliding_attention_heads"}
_PER_LAYER = {"gemma4": _GEMMA4, "gemma4_text": _GEMMA4, "step3p5": _STEP, "step3p7": _STEP}


def _per_layer(settings: Settings, architecture: str) -> dict[str, Any]:
    special, names = _PER_LAYER.get(architecture, (None, {}))
    given = {int(layer): own for layer, own in settings["per_layer_config"].items() if own}
    shared: Settings = next(iter(given.values()), {})
    kinds = (settings.get("layer_types") or [])[: settings.get("num_hidden_layers")]
    expected = {layer: shared for layer, kind in enumerate(kinds) if kind == special and shared}
    if given != expected or shared.keys() - names.keys():
        raise UnsupportedSettingError("layers of their own sizes in per_layer_config")
    return {name: shared.get(field, settings.get(field)) for field, name in names.items()}


def _head_dim(settings: Settings) -> int:
    return int(settings["hidden_size"] // settings["num_attention_heads"])


def _same_as(name: str) -> Callable[[Settings], Any]:
    return lambda settings: settings[name]


def _within(group: str, name: str) -> Callable[[Settings], Any]:
    return lambda settings: (settings[group] or {})[name]


def _kimi_linear_layers(settings: Settings) -> dict[str, Any]:
    numbered = list(enumerate(settings["layer_types"], 1))
    return {
        "kda_layers": [layer for layer, kind in numbered if kind == _LINEAR],
        "full_attn_layers": [layer for layer, kind in numbered if kind != _LINEAR],
        "num_heads": settings["linear_num_heads"],
        "head_dim": settings["linear_head_dim"],
        "short_conv_kernel_size": settings["linear_conv_kernel_dim"],
    }


def _compress_ratios(settings: Settings) -> list[int]:
    return [settings["compress_rates"].get(kind, 0) for kind in settings["layer_types"]]


_ANY_MODEL: dict[str, Any] = {
    "head_dim": _head_dim,
    "num_key_value_heads": _same_as("num_attention_heads"),
    "partial_rotary_factor": 1.0,
    "rope_scaling": None,
    "mlp_only_layers": lambda _: [],
}
_ROUTED_AS_DEEPSEEK = {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
_STEP_FIELDS = {
    "attention_other_setting": lambda settings: {
        "num_attention_heads": settings["num_sliding_attention_heads"],
        "num_attention_groups": settings["num_attention_groups"],
    },
    "moe_num_experts": _same_as("num_experts"),
    "moe_layers_enum": lambda own: ",".join(
        map(str, range(own["first_k_dense_replace"], own["num_hidden_layers"]))
    ),
}
_BY_ARCHITECTURE: dict[str, dict[str, Any]] = {
    "apertus": {"mlp_bias": False, "post_norm": False, "qk_norm": True},
    "cohere2": {"head_dim": _head_dim},
    "deepseek_v4": {
        "compress_ratios": _compress_ratios,
        "qk_rope_head_dim": lambda own: int(own["head_dim"] * own["partial_rotary_factor"]),
    },
    "falcon_h1": {"head_dim": _head_dim},
    "flint": {
        "no_rope_layer_indices": lambda own: [
            layer for layer, kind in enumerate(own["layer_types"] or ()) if kind == FULL
        ]
    },
    "glm_moe_dsa": _ROUTED_AS_DEEPSEEK | {"moe_layer_freq": 1},
    "glm_moe_dsa_shared": _ROUTED_AS_DEEPSEEK | {"moe_layer_freq": 1},
    "gpt2": {"n_ctx": _same_as("n_positions")},
    "granitemoehybrid": {"position_embedding_type": "nope"},
    "kimi_linear": {"linear_attn_config": _kimi_linear_layers, "rope_theta": 10_000.0},
    "lfm2": {"block_dim": _same_as("hidden_size")},
    "longcat_flash": {
        "attention_method": "MLA",
        "zero_expert_type": "identity",
        "mla_scale_q_lora": True,
        "mla_scale_kv_lora": True,
    },
    "mamba2": {"intermediate_size": lambda own: own["num_heads"] * own["head_dim"]},
    "mimo_v2_flash": _ROUTED_AS_DEEPSEEK
    | {
        "add_full_attention_sink_bias": False,
        "add_swa_attention_sink_bias": True,
        "layernorm_epsilon": _same_as("rms_norm_eps"),
        "moe_layer_freq": lambda own: [int(kind == "sparse") for kind in own["mlp_layer_types"]],
        "n_shared_experts": None,
        "sliding_window_size": _same_as("sliding_window"),
        "swa_head_dim": _same_as("head_dim"),
        "swa_num_attention_heads": _same_as("num_attention_heads"),
        "swa_num_key_value_heads": lambda own: 2 * own["num_key_value_heads"],
        "swa_v_head_dim": _same_as("v_head_dim"),
    },
    "minicpm5_moe": {"use_gated_attention": True},
    "minimax": {
        "rotary_dim": lambda own: int(own["head_dim"] * own.get("partial_rotary_factor", 1)),
        "shared_intermediate_size": 0,
    },
    "nemotron_h": {"head_dim": _same_as("attention_head_dim")},
    "omoikane": {  # for the planner, under the names that other families use
        "num_attention_heads": _within("mla_config", "num_heads"),
        "kv_lora_rank": _within("mla_config", "kv_lora_rank"),
        "qk_rope_head_dim": _within("mla_config", "qk_rope_head_dim"),
        "linear_num_value_heads": _within("gdn_config", "num_heads"),
        "linear_key_head_dim": _within("gdn_config", "head_dim_k"),
        "linear_value_head_dim": _within("gdn_config", "head_dim_v"),
        "num_experts_per_tok": _within("moe_config", "num_experts_per_tok"),
    },
    "qwen3_vl_moe": {"norm_topk_prob": True},
    "qwen4_exp": {"output_gate_type": _same_as("hidden_act")},
    "solar_open": {
        "first_k_dense_replace": 0,
        "intermediate_size": _same_as("moe_intermediate_size"),
    },
    "step3p5": _STEP_FIELDS,
    "step3p7": _STEP_FIELDS
    | {
        "moe_router_activation": lambda own: own.get("scoring_func", "sigmoid"),
        "use_head_wise_attn_gate": True,
        "use_moe_router_bias": True,
    },
}
