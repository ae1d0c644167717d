"""GLM's shared indexers: a layer's selection of tokens, which later layers may reuse."""

from collections.abc import Callable
from typing import Any

from thunderloom.engine.intercept import intercept


def drop_unread_selections(model: Any) -> None:
    """Every layer returns the latest selection, so 8 kB a token would cross every cut."""
    is_read = False
    for layer in reversed(model.layers):
        if not is_read:
            intercept(layer, _without_selection)
        if not getattr(layer, "is_linear", False):
            is_read = layer.self_attn.indexer is None


def _without_selection(layer: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return layer(*args, **kwargs)[0], None
