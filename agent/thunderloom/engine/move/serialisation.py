"""Serialises cache leaves: their attributes as JSON, and then their arrays. Nothing is pickled.

No function here is a recursive closure: that is a reference cycle, and would keep arrays alive.
"""

import json
import struct
from collections.abc import Iterable, Mapping
from math import prod
from typing import Any

import mlx.core as mx

from thunderloom.engine.loop.frame import ITEM_BYTES, FrameError, Tensor
from thunderloom.engine.placeholder import dtype_of, to_array
from thunderloom.engine.split.cache_kinds import batched_class

_LENGTH = struct.Struct("<Q")
_DECODE_ERRORS = ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError


def serialise(value: Any) -> bytes:
    return b"".join(serialise_each({"": value})[""])


def serialise_each(values: Mapping[str, Any]) -> dict[str, list[bytes | memoryview]]:
    """Each value in pieces, which any thread may read. It waits for the device only once."""
    outlines: dict[str, bytes] = {}
    flat: dict[str, list[Any]] = {}
    for name, value in values.items():
        arrays: list[mx.array] = []
        outlines[name] = json.dumps(_describe(value, arrays)).encode()
        flat[name] = [array.reshape(-1).view(mx.uint8) for array in arrays if array.size]
    mx.eval(flat)
    return {
        name: [_LENGTH.pack(len(outline)), outline, *(memoryview(a) for a in flat[name])]
        for name, outline in outlines.items()
    }


def deserialise(payload: bytes, templates: Iterable[Any]) -> Any:
    """Only the classes of these `templates`, and their batched forms, can be instantiated."""
    classes = (kind for leaf in templates for kind in (type(leaf), batched_class(leaf)) if kind)
    reader = _Reader(payload, classes)
    try:
        (size,) = _LENGTH.unpack(reader.take(_LENGTH.size))
        return reader.build(json.loads(bytes(reader.take(size))))
    except _DECODE_ERRORS as error:
        raise FrameError(f"a cache arrived damaged: {error}") from error


def _describe(item: Any, arrays: list[mx.array]) -> Any:
    if isinstance(item, mx.array):
        arrays.append(mx.contiguous(item))
        return {"dtype": str(item.dtype).rpartition(".")[2], "shape": item.shape}
    if isinstance(item, tuple | list):
        return {type(item).__name__: [_describe(each, arrays) for each in item]}
    if hasattr(item, "__dict__"):
        attributes = {name: _describe(each, arrays) for name, each in vars(item).items()}
        return {"leaf": _name(type(item)), "attributes": attributes}
    return item


def _name(kind: type) -> str:
    """With its module, since the two libraries use the same names."""
    return f"{kind.__module__}.{kind.__name__}"


class _Reader:
    def __init__(self, payload: bytes, kinds: Iterable[type]) -> None:
        self._rest = memoryview(payload)
        self._kinds = {_name(kind): kind for kind in kinds}

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self._rest):
            raise ValueError(f"{size} bytes are asked of {len(self._rest)}")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def build(self, item: Any) -> Any:
        match item:
            case {"dtype": dtype, "shape": shape}:
                # `prod` would repeat a string or a list, without any bound on its memory.
                if not all(isinstance(size, int) for size in shape):
                    raise ValueError("a shape must hold only integers")
                data = self.take(prod(shape) * ITEM_BYTES[dtype])
                tensor = Tensor(dtype, tuple(shape), data)
                return to_array(tensor) if data else mx.zeros(shape, dtype_of(tensor))
            case {"list": items}:
                return list(map(self.build, items))
            case {"tuple": items}:
                return tuple(map(self.build, items))
            case {"leaf": name, "attributes": attributes}:
                leaf: object = object.__new__(self._kinds[name])
                vars(leaf).update({key: self.build(each) for key, each in attributes.items()})
                return leaf
        return item
