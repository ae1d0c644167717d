"""Writes config_schemas.json from the libraries' config classes: `python -m` this module."""

import dataclasses
import importlib
import json
import re
from importlib.resources import files

import mlx_lm.utils
from transformers import CONFIG_MAPPING, PreTrainedConfig

from tests.support.architectures.configs import NAMES
from tests.support.architectures.overrides import TEXT_MODELS
from tests.support.architectures.vlm_configs import VLM_NAMES, module_of
from thunderloom.models.spec.config_schema import ConfigSchema

# Where transformers' class of the same name describes another model, or none.
COUNTERPARTS = {
    "bailing_hybrid": None,
    "minimax": "minimax_m2",
    "olmo": None,
    "kimi_k2": "deepseek_v3",
}
WRAPPERS = {"mistral3", "pixtral", "llava"}  # which take the schema of the model that they wrap
NOT_IMPORTABLE = {"olmo"}
ARCHITECTURES = {
    model_type: model_type
    if model_type in VLM_NAMES
    else mlx_lm.utils.MODEL_REMAPPING.get(model_type, model_type)
    for model_type in sorted({*NAMES, *mlx_lm.utils.MODEL_REMAPPING, *VLM_NAMES})
    if model_type not in WRAPPERS | NOT_IMPORTABLE
}

KINDS = {"int": "integer", "float": "number", "bool": "flag", "str": "text", "dict": "object"}
KINDS |= dict.fromkeys(("list", "tuple", "sequence"), "list")
# The library's annotation is narrower than what it reads and real configs hold.
MISDECLARED = {
    "hybrid_override_pattern",
    "moe_layers_enum",
    "sliding_window_pattern",
    "attn_temperature_tuning",
}
NO_ARITHMETIC = re.compile(r"token_id|token_index|drop|initializer|_coef$|use_cache|^output_")
ROPE = {"rope_theta", "rope_scaling", "rope_parameters", "partial_rotary_factor"}
# A wrong guess at one of these gives weights of another shape, or a context that is too short.
SIZE = re.compile(
    r"(?<!window)_size$|_size_|heads?$|layers?$|experts|_rank$|_groups$|^first_k|^n_(embd|pos)"
    r"|^d_model|^max_(pos|seq)|^moe_(k|top_?k)$|^mamba_d_"
)
CONTEXT = re.compile(r"^max_(pos|seq)")
MAIN_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
UNREAD_DEFAULTS = ("sliding_window", "use_sliding_window", "max_window_layers")  # patches read them


def args_class(architecture):
    """The dataclass in which the library keeps the language model's settings."""
    if architecture in VLM_NAMES:
        module = _vlm_module(architecture)
        return module.TextConfig if is_nested(architecture) else module.ModelConfig
    module, _, name = TEXT_MODELS.get(architecture, f"{architecture}.ModelArgs").partition(".")
    return getattr(importlib.import_module(f"mlx_lm.models.{module}"), name)


def is_nested(architecture):
    if architecture in VLM_NAMES:
        return "text_config" in _fields(_vlm_module(architecture).ModelConfig)
    return architecture in TEXT_MODELS


def _vlm_module(architecture):
    return importlib.import_module(f"mlx_vlm.models.{module_of(architecture)}")


def counterpart(model_type):
    """transformers' default config for this model type, or None."""
    name = COUNTERPARTS.get(model_type, module_of(model_type))
    return CONFIG_MAPPING[name]() if name and name in CONFIG_MAPPING else None


def survey(model_type):
    architecture = ARCHITECTURES[model_type]
    ours = _fields(args_class(architecture))
    whole = counterpart(model_type)
    text = whole.get_text_config() if whole else None
    theirs = _fields(text) if text else {}
    for name in _fields(PreTrainedConfig):
        theirs.pop(name, None)
    saved = json.loads(text.to_json_string(use_diff=False)) if text else {}
    synonyms = _synonyms(text.attribute_map if text else {}, ours)
    needed = [name for name, field in ours.items() if _default(field) is dataclasses.MISSING]
    needed += [name for name in MAIN_SIZES if name in ours and isinstance(ours[name].default, int)]
    own_sizes = {
        name: field.default
        for name, field in ours.items()
        if type(field.default) is int and field.default > 0 and name not in ROPE
        if not CONTEXT.search(name) and not NO_ARITHMETIC.search(name)
    }
    stated = _their_defaults(ours, theirs, saved, synonyms)
    sizes = {name: value for name, value in stated.items() if SIZE.search(name)}
    sizes = {name: value for name, value in sizes.items() if not isinstance(value, bool)}
    if "tie_word_embeddings" in needed and whole:
        stated["tie_word_embeddings"] = whole.tie_word_embeddings
    return ConfigSchema(
        architecture=architecture,
        nested=is_nested(architecture),
        read={name: _kind(name, field, theirs.get(name)) for name, field in ours.items()},
        unread={
            name: _kind(name, field)
            for name, field in theirs.items()
            if name not in ours and not NO_ARITHMETIC.search(name)
        },
        required=tuple(needed),
        synonyms=synonyms,
        defaults={name: value for name, value in own_sizes.items() if name not in needed}
        | {name: value for name, value in stated.items() if name not in sizes},
        nested_defaults={name: own_sizes[name] for name in needed if name in own_sizes} | sizes,
        rope_defaults=_rope_defaults(ours, saved),
    )


def _rope_defaults(ours, saved):
    """transformers has the default `mrope_section` in its models, and the library in its config."""
    theirs = saved.get("rope_parameters") or {}
    own = _default(ours["rope_parameters"]) if "rope_parameters" in ours else None
    has_sections = theirs and isinstance(own, dict) and "mrope_section" in own
    return theirs | ({"mrope_section": own["mrope_section"]} if has_sections else {})


def _their_defaults(ours, theirs, saved, synonyms):
    """Declared defaults only: a default config's other values follow from its default sizes.

    Whether an unstated head is tied is left to the weights, since transformers 4 omitted `true`.
    """
    found = {}
    for name in (*ours, *UNREAD_DEFAULTS):
        source = next((n for n in (name, *synonyms.get(name, ())) if n in theirs), None)
        if source is None or name in ROPE | {"tie_word_embeddings"} or NO_ARITHMETIC.search(name):
            continue
        value = json.loads(json.dumps(_default(theirs[source]), default=lambda _: None))
        own = _default(ours[name]) if name in ours else None
        is_derived = value is None and saved.get(source) is not None
        if not is_derived and (value != own or SIZE.search(name)) and (value, own) != (None, None):
            found[name] = value
    return found


def _synonyms(attribute_map, ours):
    pairs = [*attribute_map.items(), *((b, a) for a, b in attribute_map.items())]
    found = {name: tuple(b for a, b in pairs if a == name and b not in ours) for name in ours}
    return {name: others for name, others in found.items() if others}


def _fields(config):
    return {field.name: field for field in dataclasses.fields(config) if field.name != "model_type"}


def _default(field):
    return (
        field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    )


def _kind(name, *fields):
    """The one kind that both libraries' annotations allow."""
    kinds = {kind for field in fields if field for kind in _kinds(str(field.type))}
    if kinds & {"integer", "number"}:
        kinds -= {"list", "integer"} if "number" in kinds else {"list"}
    return kinds.pop() if len(kinds) == 1 and name not in MISDECLARED else "any"


def _kinds(annotation):
    outermost = re.sub(r"(list|tuple|dict|sequence)\[.*\]", r"\1", annotation.lower())
    words = set(re.findall(r"\w+", outermost))
    words -= {"typing", "collections", "abc", "class", "optional", "union", "none", "nonetype"}
    return {KINDS.get(word, "any") for word in words}


def table_text():
    """One model type a line."""
    lines = (
        f"{json.dumps(name)}: {json.dumps(survey(name).model_dump(exclude_defaults=True))}"
        for name in ARCHITECTURES
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    files("thunderloom_resources").joinpath("config_schemas.json").write_text(table_text())
