"""The files in which sentence-transformers says how a model's token vectors become one. Pure.

One of them is in a subfolder, and the store keeps only a model's top folder. So what they say is
added to the config, which a manifest carries to every Mac.
"""

from collections.abc import Collection, Mapping
from typing import Any

MODULES = "modules.json"
POOLING = "1_Pooling/config.json"
SECTION = "sentence_transformers"
FAMILIES = ("bert", "xlm-roberta", "modernbert", "qwen3")

_LIMITS = "sentence_bert_config.json"
_PROMPTS = "config_sentence_transformers.json"
_TOKENIZER = "tokenizer_config.json"


def embedding_documents(names: Collection[str]) -> list[str]:
    """Those of these files that `with_embedding_settings` needs."""
    wanted = (MODULES, POOLING, _LIMITS, _PROMPTS, _TOKENIZER) if MODULES in names else ()
    return [name for name in wanted if name in names]


def as_document(name: str, value: Any) -> Any:
    """modules.json holds a list, and every other document an object."""
    return {"modules": value} if name == MODULES and isinstance(value, list) else value


def with_embedding_settings(
    config: dict[str, Any], documents: Mapping[str, dict[str, Any]]
) -> dict[str, Any]:
    if MODULES not in documents or config.get("model_type") not in FAMILIES:
        return config
    settings = {
        "modules": documents[MODULES].get("modules"),
        "pooling": documents.get(POOLING),
        "limits": documents.get(_LIMITS, {}),
        "prompts": documents.get(_PROMPTS, {}),
        "model_max_length": documents.get(_TOKENIZER, {}).get("model_max_length"),
    }
    return config | {SECTION: settings}


def is_embedding_model(config: Mapping[str, Any]) -> bool:
    return SECTION in config
