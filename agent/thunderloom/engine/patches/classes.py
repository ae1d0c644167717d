"""Finds a library's modules by the name of their class, so that a table needs no import of it."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

_Entry = TypeVar("_Entry")


def entry_for(module: Any, table: Mapping[str, _Entry]) -> _Entry | None:
    """The entry for the module's class, or else for its nearest base class."""
    names = (f"{kind.__module__}.{kind.__name__}" for kind in type(module).__mro__)
    return next((table[name] for name in names if name in table), None)


def modules_in(model: Any, table: Mapping[str, _Entry]) -> Iterator[tuple[Any, _Entry]]:
    for module in model.modules():
        if (entry := entry_for(module, table)) is not None:
            yield module, entry
