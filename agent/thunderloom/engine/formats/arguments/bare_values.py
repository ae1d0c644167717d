"""Values that are written with no quotes, so that only the tool's schema gives their type."""

import re
from contextlib import suppress

from pydantic_core import from_json

from thunderloom.engine.formats.arguments.base import escaping, quoted
from thunderloom.engine.formats.arguments.json_values import CONSTANTS, NUMBER
from thunderloom.engine.formats.scanner import Sink

# The start of something that may yet turn out not to be a string.
_UNDECIDED = re.compile(r"\s*(?:[\w.+-]{0,64}\s*\Z|(?P<bracket>[\[{]))")
_BRACKETS = {"[": "array", "{": "object"}


class BareValue:
    """Streams a value as a JSON string as soon as it can be nothing else."""

    def __init__(self, types: frozenset[str], out: Sink) -> None:
        self._types = types
        self._out = out
        self._held: str | None = ""  # None once it is known to be a string
        if types == {"string"}:
            self._release()

    def add(self, text: str) -> None:
        if self._held is None:
            escaping(self._out)(text)
            return
        self._held += text
        start = _UNDECIDED.match(self._held)
        if not start or (start["bracket"] and not self._allows(_BRACKETS[start["bracket"]])):
            self._release()

    def finish(self) -> None:
        """A value that fits none of its types stays a string, for the tool to report."""
        if self._held is not None and (typed := self._typed(self._held.strip())):
            self._out(typed)
            return
        self._release()
        self._out('"')

    def _release(self) -> None:
        if self._held is not None:
            self._out(quoted(self._held)[:-1])
            self._held = None

    def _allows(self, *kinds: str) -> bool:
        return not self._types or not self._types.isdisjoint(kinds)

    def _typed(self, text: str) -> str | None:
        may_be_string = self._allows("string")
        if may_be_string and text != self._held and text[:1] not in _BRACKETS:
            return None
        if constant := CONSTANTS.get(text) or (not may_be_string and CONSTANTS.get(text.lower())):
            kind = "null" if constant == "null" else "boolean"
            return constant if self._allows(kind) or not may_be_string else None
        if number := NUMBER.fullmatch(text):
            kinds = ("number",) if number[2] or number[3] else ("number", "integer")
            return text if self._allows(*kinds) or not may_be_string else None
        if text[:1] in _BRACKETS:
            with suppress(ValueError):
                from_json(text, allow_inf_nan=False)
                return text
        return None if text or may_be_string else _empty(self._types)


def _empty(types: frozenset[str]) -> str | None:
    empties = {"array": "[]", "object": "{}", "null": "null"}
    return next((text for kind, text in empties.items() if kind in types), None)
