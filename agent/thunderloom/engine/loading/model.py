"""Opening a checkpoint with mlx-lm, lazily and strictly."""

import re
from pathlib import Path
from typing import Any

from mlx_lm.utils import load_model

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.loading.weight_stubs import stubs_at_full_size

_AGAIN = "Download or copy the model again."
_MISMATCH = re.compile(
    r"(Missing|Received) (\d+) parameters.*?:\s*([\w.]+?)[,.]?(?:\s|$)", re.DOTALL
)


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
