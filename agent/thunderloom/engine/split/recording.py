"""Records a step's calls to its recurrent modules, to compute their state after fewer tokens.

MLX is lazy and a replay's output is dropped, so it costs only what the state depends on: the input
projections and the recurrence. Running the accepted tokens through the model again costs a step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx

from thunderloom.engine.split.cache_kinds import Kind, kind_of
from thunderloom.engine.split.cache_layout import copy_leaf
from thunderloom.engine.split.layer_output import map_arrays


class RecurrentCall:
    """Made just before the call, which changes `leaf`."""

    def __init__(
        self, call: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self._call, self._args = call, list(map(_as_now, args))
        self._kwargs = {name: _as_now(value) for name, value in kwargs.items()}
        self.leaf = next(a for a in (*args, *kwargs.values()) if kind_of(a) is Kind.RECURRENT)
        self._before = copy_leaf(self.leaf)

    def replay(self, kept: Sequence[int]) -> Any:
        """The leaf as it would be after only this many of each row's tokens."""
        groups = {count: [row for row, n in enumerate(kept) if n == count] for count in set(kept)}
        if len(groups) == 1:
            return self._after(kept[0], slice(None))
        parts = [self._after(count, mx.array(rows)) for count, rows in groups.items()]
        order = mx.argsort(mx.array([row for rows in groups.values() for row in rows]))
        parts[0].cache = [
            None if entries[0] is None else mx.concatenate(list(entries))[order]
            for entries in zip(*(part.cache for part in parts), strict=True)
        ]
        return parts[0]

    def _after(self, count: int, rows: mx.array | slice) -> Any:
        shape = self._args[0].shape[:2]
        leaf = map_arrays(
            lambda array: array[rows], self.leaf if count == shape[1] else self._before
        )

        def cut(value: Any) -> Any:
            if not isinstance(value, mx.array) or value.shape[:1] != shape[:1]:
                return leaf if value is self.leaf else value
            return value[rows][:, :count] if value.shape[:2] == shape else value[rows]

        if count < shape[1]:
            self._call(*map(cut, self._args), **{k: cut(v) for k, v in self._kwargs.items()})
        return leaf


def _as_now(value: Any) -> Any:
    """A batch's positions are an array that a later layer advances in place."""
    return value.__copy__() if isinstance(value, mx.array) else value


@dataclass
class Recording:
    tokens: int = 0  # in each row of the step; 0 until it has run
    calls: list[RecurrentCall] = field(default_factory=list)
