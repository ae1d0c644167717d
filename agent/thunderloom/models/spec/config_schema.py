"""The fields of each model type's config, as the library that runs it and transformers know them.

The table is written by `make architectures`. The agent reads it because it may not import MLX, and
because importing transformers takes seconds.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from pydantic import TypeAdapter

from thunderloom.domain.base import Frozen

Kind = Literal["integer", "number", "flag", "text", "list", "object", "any"]

# These wrap whichever language model `text_config` names, and take any other for a Llama.
_TEXT_MODELS = {"mistral3": ("mistral", "ministral3", "mistral4"), "pixtral": ("mistral",)}


class ConfigSchema(Frozen):
    """Describes the language model's settings, whether or not they are under `text_config`."""

    architecture: str = ""
    nested: bool = False  # whether the library looks for them under `text_config`
    read: Mapping[str, Kind] = {}  # the fields that the library reads
    unread: Mapping[str, Kind] = {}  # those that only transformers reads
    required: tuple[str, ...] = ()
    synonyms: Mapping[str, tuple[str, ...]] = {}  # transformers' other names for a field
    defaults: Mapping[str, Any] = {}  # transformers', and the library's own for sizes
    nested_defaults: Mapping[str, Any] = {}  # sizes, which only a `text_config` may omit
    rope_defaults: Mapping[str, Any] = {}  # transformers' `rope_parameters`


SCHEMAS = TypeAdapter(dict[str, ConfigSchema])  # by model type


@cache
def config_schemas() -> dict[str, ConfigSchema]:
    table = files("thunderloom_resources").joinpath("config_schemas.json")
    return SCHEMAS.validate_json(table.read_bytes())


def schema_of(architecture: str, config: Mapping[str, Any]) -> ConfigSchema:
    schemas = config_schemas()
    if architecture in _TEXT_MODELS:
        named = (config.get("text_config") or {}).get("model_type")
        text = schemas[named if named in _TEXT_MODELS[architecture] else "llama"]
        return text.model_copy(update={"nested": True})
    own = schemas.get(config["model_type"])
    if own and own.architecture == architecture:
        return own
    return schemas.get(architecture, ConfigSchema(architecture=architecture))
