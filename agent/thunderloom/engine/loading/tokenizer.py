"""Opening a checkpoint's tokenizer and its generation settings.

mlx-lm is given a folder of the tokenizer's files alone, rewritten so that transformers loads the
published vocabulary as it is, whatever class or code the model names.
"""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlx_lm.tokenizer_utils import TokenizerWrapper
from mlx_lm.utils import load_tokenizer

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.patches.tokenizer_json import with_matching_spaces
from thunderloom.models.local.tokenizer_settings import read_tokenizer_settings
from thunderloom.models.spec.chat_features import tool_family
from thunderloom.models.spec.checkpoint import read_json
from thunderloom.models.spec.tokenizer_files import (
    KIMI_VOCABULARY,
    TOKENIZER_JSON,
    TokenizerSettings,
    vocabulary_files,
)

CHAT_ENCODER = "chat_encoder"  # the key in `init_kwargs` of `TokenizerSettings.encoder_family`

TOOL_FAMILY = "tool_family"
_LINKED_FILES = ("config.json", "special_tokens_map.json", "added_tokens.json")
_AS_PUBLISHED = "PreTrainedTokenizerFast"  # other classes replace the pre-tokenizer and decoder
_MLX_LM_CLASS = "NewlineTokenizer"


def open_tokenizer(view: Path, name: str) -> TokenizerWrapper:
    try:
        settings = read_tokenizer_settings(view)
        with tempfile.TemporaryDirectory(prefix="thunderloom-") as folder:
            _write_files(view, Path(folder), settings, name)
            tokenizer = _load(Path(folder), name)
    except ThunderloomError as error:  # the view's path means nothing to the reader
        problem = error.problems[0]
        cause = problem.cause.replace(str(view), name)
        raise ThunderloomError.of("model", cause, problem.fix) from error
    templates = settings.templates
    if templates.keys() - {"default"}:  # only now, since mlx-lm finds a tool parser in one text
        tokenizer.chat_template = templates
    tokenizer.eos_token_ids |= _end_tokens(settings, tokenizer.get_vocab())
    return tokenizer


def generation_config(view: Path) -> dict[str, Any]:
    path = view / "generation_config.json"
    return read_json(path) if path.exists() else {}


def _write_files(view: Path, folder: Path, settings: TokenizerSettings, name: str) -> None:
    names = {path.name for path in view.iterdir()}
    vocabulary = vocabulary_files(name, names, settings.tokenizer_config)
    options = {**settings.tokenizer_config, "chat_template": settings.tool_template}
    options[CHAT_ENCODER] = settings.encoder_family
    options[TOOL_FAMILY] = tool_family(settings)
    options.pop("auto_map", None)
    if vocabulary == (KIMI_VOCABULARY,):
        options |= _convert_tiktoken(view, folder, options.pop("added_tokens_decoder", None))
    else:
        _link(view, folder, *names.intersection(_LINKED_FILES))
        if vocabulary == (TOKENIZER_JSON,):
            options |= _copy_tokenizer_json(view, folder, settings, name)
        else:
            _link(view, folder, *vocabulary)
            options["tokenizer_class"] = _converting_class(settings)
    (folder / "tokenizer_config.json").write_text(json.dumps(options))


def _link(view: Path, folder: Path, *names: str) -> None:
    for name in names:
        (folder / name).symlink_to((view / name).absolute())


def _convert_tiktoken(view: Path, folder: Path, added_tokens: object) -> dict[str, Any]:
    from thunderloom.engine.loading.kimi_vocabulary import convert  # needs the real transformers

    convert(view / KIMI_VOCABULARY, added_tokens).save(str(folder / TOKENIZER_JSON), pretty=False)
    return {"tokenizer_class": _AS_PUBLISHED}


def _copy_tokenizer_json(
    view: Path, folder: Path, settings: TokenizerSettings, name: str
) -> dict[str, Any]:
    """Return the options that stand in for the class that tokenizer_config.json names."""
    published = read_json(view / TOKENIZER_JSON)
    try:
        repaired = with_matching_spaces(published, name)
        added = {token["id"]: token["content"] for token in published.get("added_tokens", ())}
    except (LookupError, TypeError, AttributeError) as error:
        cause = f"{view / TOKENIZER_JSON} does not describe a tokenizer."
        raise ThunderloomError.of("model", cause, "Download or copy the model again.") from error
    if repaired is published:
        _link(view, folder, TOKENIZER_JSON)
    else:
        (folder / TOKENIZER_JSON).write_text(json.dumps(repaired))
    is_mlx_lms = settings.tokenizer_config.get("tokenizer_class") == _MLX_LM_CLASS
    options = {"tokenizer_class": _MLX_LM_CLASS if is_mlx_lms else _AS_PUBLISHED}
    for key in {"bos_token", "eos_token"} - settings.tokenizer_config.keys():  # the class's default
        by_id = (added[token] for token in settings.token_ids(f"{key}_id") if token in added)
        if texts := [*settings.token_texts(key), *by_id]:
            options[key] = texts[0]
    return options


def _converting_class(settings: TokenizerSettings) -> str:
    """With no tokenizer.json, only the family's class in transformers knows how text is split."""
    from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

    named = settings.tokenizer_config.get("tokenizer_class")
    usual = TOKENIZER_MAPPING_NAMES.get(settings.config.get("model_type", ""))
    return named or usual or _AS_PUBLISHED


def _load(folder: Path, name: str) -> TokenizerWrapper:
    from transformers import PreTrainedConfig  # a follower's stub lacks it

    # Without a config, transformers validates config.json, and rejects some that run.
    options = {"trust_remote_code": False, "config": PreTrainedConfig()}
    try:
        tokenizer: TokenizerWrapper = load_tokenizer(folder, options)
    except Exception as error:  # tokenizers raises a bare Exception
        reason = str(error).strip().partition("\n")[0].replace(str(folder), name).rstrip(".")
        cause = f"The tokenizer of {name} cannot be read: {reason}."
        fix = "Copy the tokenizer's files from the original model, or use another conversion."
        raise ThunderloomError.of("model", cause, fix) from error
    return tokenizer


def _end_tokens(settings: TokenizerSettings, vocabulary: Mapping[str, int]) -> set[int]:
    """The union over all files, since each is often the only one to name the end of a turn."""
    texts = (*settings.token_texts("eos_token"), *settings.token_texts("eot_token"))
    named = (vocabulary[text] for text in texts if text in vocabulary)
    return {*settings.token_ids("eos_token_id"), *named}
