"""A layer's output, flattened to plain arrays on one node and rebuilt on the next.

Most layers return the hidden state alone. Some return a tuple, which may hold further streams, keys
and values to reuse, or an object with arrays as its attributes.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import mlx.core as mx


@dataclass(frozen=True)
class LayerOutput:
    template: Any  # the layer's output with NaN in each array, so that any stray use shows
    is_sent: tuple[bool, ...]  # for each of those arrays, whether the next layer takes it

    def pack(self, result: Any) -> list[mx.array]:
        arrays = zip(arrays_in(result), self.is_sent, strict=True)
        return [array for array, is_sent in arrays if is_sent]

    def unpack(self, received: Sequence[mx.array], widen: bool) -> Any:
        """Floats take the type that the layer would have given them here, whoever sent them."""
        if len(received) != sum(self.is_sent):
            raise ValueError(f"the stage takes {sum(self.is_sent)} arrays, not {len(received)}")
        arrays, is_sent = iter(received), iter(self.is_sent)

        def fill(template: mx.array) -> mx.array:
            if not next(is_sent):
                return template
            return next(arrays).astype(
                mx.float32 if widen and is_float(template) else template.dtype
            )

        return map_arrays(fill, self.template)


def arrays_in(value: Any) -> Iterator[mx.array]:
    """Yield every array in `value`, in the order in which `map_arrays` visits them."""
    if isinstance(value, mx.array):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from arrays_in(item)
    elif hasattr(value, "__dict__"):
        yield from arrays_in(list(vars(value).values()))


def map_arrays(change: Callable[[mx.array], mx.array], value: Any) -> Any:
    """A copy of `value` with each array changed."""
    if isinstance(value, mx.array):
        return change(value)
    if isinstance(value, tuple | list):
        return type(value)(map_arrays(change, item) for item in value)
    if hasattr(value, "__dict__"):
        value = copy.copy(value)
        vars(value).update({name: map_arrays(change, item) for name, item in vars(value).items()})
    return value


def filled(value: float, like: mx.array) -> mx.array:
    """A broadcast constant shaped and typed as `like`, which takes no memory. Integers are 0."""
    return mx.broadcast_to(mx.array(value if is_float(like) else 0, like.dtype), like.shape)


def is_float(array: mx.array) -> bool:
    return mx.issubdtype(array.dtype, mx.floating)
