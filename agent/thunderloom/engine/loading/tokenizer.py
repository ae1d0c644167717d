"""Opening a checkpoint's tokenizer and its generation settings."""

from pathlib import Path
from typing import Any

from mlx_lm.tokenizer_utils import TokenizerWrapper
from mlx_lm.utils import load_config, load_tokenizer

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.checkpoint import read_json

_AGAIN = "Download or copy the model again."


def open_tokenizer(view: Path, name: str) -> TokenizerWrapper:
    ends = load_config(view).get("eos_token_id")
    try:
        tokenizer: TokenizerWrapper = load_tokenizer(view, {"trust_remote_code": False}, ends)
    except Exception as error:  # tokenizers raises a bare Exception for a damaged file
        reason = str(error).strip().partition("\n")[0].replace(str(view), name)
        cause = f"The tokenizer of {name} cannot be read: {reason}"
        raise ThunderloomError.of("model", cause, _AGAIN) from error
    return tokenizer


def generation_config(view: Path) -> dict[str, Any]:
    path = view / "generation_config.json"
    return read_json(path) if path.exists() else {}
