"""The events of the Activity screen, which are also marked on the plots."""

from time import strftime, struct_time
from typing import Literal

from thunderloom.domain.base import Frozen

MAX_EVENTS = 1000  # in a Mac's journal, and in the merged view

Level = Literal["info", "warning", "error"]


class ActivityEvent(Frozen):
    """Something that happened in the cluster. It never holds a prompt, a reply or a key."""

    time_s: float  # Unix time on the Mac that recorded it
    level: Level = "info"
    title: str  # a few words, short enough for a plot
    cause: str = ""
    fix: str = ""
    node: str | None = None  # the Mac that it is about
    deployment: str | None = None

    @property
    def is_problem(self) -> bool:
        return self.level != "info"


def diagnostics_name(now: struct_time) -> str:
    return strftime("thunderloom-diagnostics-%Y%m%d-%H%M%S.zip", now)
