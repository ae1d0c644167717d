"""Opening a checkpoint with mlx-lm, lazily and strictly."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlx_lm.tokenizer_utils import TokenizerWrapper
from mlx_lm.utils import load_config, load_model, load_tokenizer

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.weight_stubs import add_weight_stubs, stubs_at_full_size
from thunderloom.models.spec.checkpoint import read_json

_AGAIN = "Download or copy the model again."
_MISMATCH = re.compile(
    r"(Missing|Received) (\d+) parameters.*?:\s*([\w.]+?)[,.]?(?:\s|$)", re.DOTALL
)


@contextmanager
def checkpoint_view(folder: Path, *, with_tokenizer: bool = True) -> Iterator[Path]:
    """A temporary view of a checkpoint folder, in the form that mlx-lm can read.

    The view has no code, no byte-order marks, and no characters that a glob would misread. Weights
    are symlinks, and a weight file that this Mac does not store is replaced by a stub.
    Without `with_tokenizer` only the configs are decoded, since a tokenizer's files are large.
    """
    text_files = (".json", ".jinja") if with_tokenizer else ("config.json",)
    with tempfile.TemporaryDirectory(prefix="thunderloom-") as view:
        for file in folder.iterdir():
            if file.name.startswith(".") or file.suffix == ".py" or not file.is_file():
                continue
            if file.name.endswith(text_files):
                Path(view, file.name).write_bytes(_read_text(file).encode())
            else:
                Path(view, file.name).symlink_to(file)
        add_weight_stubs(folder, Path(view))
        yield Path(view)


def open_model(view: Path, name: str) -> Any:
    """Open the model lazily. Refuse a checkpoint that would leave a weight uninitialised."""
    try:
        with stubs_at_full_size(view):
            return load_model(view, lazy=True, strict=True)[0]
    except (ValueError, TypeError, KeyError) as error:
        cause = f"mlx-lm cannot read {name}: {error}"
        if match := _MISMATCH.match(str(error)):
            fault = "lacks the" if match[1] == "Missing" else "has the unexpected"
            more = f" and {int(match[2]) - 1} more" if int(match[2]) > 1 else ""
            cause = f"{name} {fault} weight {match[3]}{more}."
        raise ThunderloomError.of("model", cause, _AGAIN) from error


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


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        cause = f"{file} is not UTF-8 text: {error.reason} at position {error.start}."
        fix = "Save it as UTF-8, or download or copy the model again."
        raise ThunderloomError.of("model", cause, fix) from error
