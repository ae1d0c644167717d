"""The prefix cache on disk, as its owner sees it."""

from typing import Annotated

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.units import GB, format_bytes

DEFAULT_LIMIT_BYTES = 20 * GB


class PrefixCacheChange(Frozen):
    """With neither field, it only asks."""

    limit_bytes: Annotated[int, Field(ge=0)] | None = None  # on each Mac; 0 turns it off
    clear: bool = False


class PrefixCacheUse(Frozen):
    node: str
    used_bytes: int
    limit_bytes: int

    def __str__(self) -> str:
        if not self.limit_bytes:
            return "off"
        return f"{format_bytes(self.used_bytes)} of {format_bytes(self.limit_bytes)}"
