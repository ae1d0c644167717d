"""The one reading of a model's config.json, for the planner and the engine alike. Pure.

A config means what transformers takes it to mean. mlx-lm's models silently ignore fields that they
do not know and have defaults of their own, so each is given its fields under its own names.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.architectures import architecture_of, under_known_type
from thunderloom.models.spec.config_checks import (
    UnsupportedSettingError,
    require_complete,
    typed,
    typed_settings,
    untagged,
)
from thunderloom.models.spec.config_rope import rope_settings
from thunderloom.models.spec.config_schema import ConfigSchema, schema_of
from thunderloom.models.spec.config_translations import derived, translated
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.quantisation import require_known_format
from thunderloom.models.spec.unsupported import require_supported_settings

_TIED = "tie_word_embeddings"
_CORRECT = "Correct it, or use the config.json that the model was published with."
_CHOOSE_ANOTHER = "Choose another model: see docs/reference/supported-models.md."

# What a value of an unforeseen shape raises, in code that reads a config.
MISREAD = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)


@dataclass(frozen=True)
class ModelConfig:
    architecture: str  # the name of the library's module
    values: dict[str, Any]  # what the library is given in place of config.json
    dims: ModelDims
    context_tokens: int = 0  # of the deployment that runs it, which chooses LongRoPE's factors


def read_config(published: Mapping[str, Any], model_name: str) -> ModelConfig:
    """Raises if the model cannot run as its config describes it."""
    published = under_known_type(published)
    architecture = _architecture(published, model_name)
    try:
        values = _values(architecture, untagged(published))
        config = ModelConfig(architecture, values, ModelDims(architecture, values))
        require_supported_settings(config.dims, schema_of(architecture, published))
        require_known_format(model_name, config.dims)
    except MISREAD as error:
        raise config_refusal(model_name, architecture, error) from error
    return config


def config_refusal(model_name: str, architecture: str, error: Exception) -> ThunderloomError:
    if isinstance(error, UnsupportedSettingError):
        cause = f"{model_name}'s config.json has {error}, which MLX's {architecture} cannot apply."
        return ThunderloomError.of("model", cause, _CHOOSE_ANOTHER)
    detail = f"it lacks {error}" if isinstance(error, KeyError) else error
    cause = f"{model_name}'s config.json does not describe a {architecture} model: {detail}."
    return ThunderloomError.of("model", cause, _CORRECT)


def _architecture(published: Mapping[str, Any], model_name: str) -> str:
    """`auto_map` names code for transformers, which matters only if MLX has none of its own."""
    try:
        return architecture_of(published, model_name)
    except ThunderloomError as error:
        if "auto_map" not in published or published.get("model_file"):
            raise
        (problem,) = error.problems
        cause = f"{problem.cause} It needs to run its own code, which Thunderloom never does."
        raise ThunderloomError.of("model", cause, problem.fix) from error


def _values(architecture: str, published: dict[str, Any]) -> dict[str, Any]:
    nested = typed("text_config", published.get("text_config"), "object")
    schema = schema_of(architecture, published)
    outer = typed_settings(published, ConfigSchema() if nested else schema)
    if dtype := outer.get("dtype") or outer.get("torch_dtype"):
        outer |= {"dtype": dtype, "torch_dtype": dtype}
    if not nested:
        text = _language_model(outer, schema, schema.defaults)
        return text | {"text_config": dict(text)} if schema.nested else text
    text = _inherited(outer, typed_settings(nested, schema), schema)
    text = _language_model(text, schema, {**schema.defaults, **schema.nested_defaults})
    # Gemma's wrappers put their own vocabulary size, or a default, in place of the text model's.
    shared = {name: text[name] for name in ("vocab_size", _TIED) if name in text}
    return outer | shared | {"text_config": text}


def _inherited(
    outer: Mapping[str, Any], text: Mapping[str, Any], schema: ConfigSchema
) -> dict[str, Any]:
    """The library reads only `text_config`, while transformers reads some fields beside it."""
    names = (*schema.required, "vocab_size", _TIED)
    found = {name: outer[name] for name in names if outer.get(name) is not None} | dict(text)
    if outer.get(_TIED):  # either may say so, and a stored head overrules both
        found[_TIED] = True
    if schema.architecture.startswith("gemma") and outer.get("vocab_size"):
        found["vocab_size"] = outer["vocab_size"]
    return found


def _language_model(
    given: Mapping[str, Any], schema: ConfigSchema, defaults: Mapping[str, Any]
) -> dict[str, Any]:
    settings = {
        name: given[other]
        for name, others in schema.synonyms.items()
        for other in others
        if other in given
    } | dict(given)
    for name in ("max_position_embeddings", "head_dim"):  # rotary settings depend on these
        if name in defaults and name not in derived(settings, schema):
            settings.setdefault(name, defaults[name])
    settings |= translated(settings, schema)
    settings |= rope_settings(settings, schema)
    settings |= derived(settings, schema)
    settings = {**untagged(defaults), **settings}
    require_complete(settings, schema)
    return settings
