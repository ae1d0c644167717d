"""Labelled moments on the plots' time axis."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime

from thunderloom.domain.activity import ActivityEvent, Level


@dataclass(frozen=True)
class PlotMark:
    time_s: float
    label: str
    detail: str = ""
    level: Level | None = None  # None for a moment in a reply, as opposed to a cluster event

    def __str__(self) -> str:
        return (
            f"{datetime.fromtimestamp(self.time_s):%H:%M:%S}  {self.label}\n{self.detail}".strip()
        )


def event_marks(
    events: Iterable[ActivityEvent], deployment_id: str, nodes: Collection[str]
) -> list[PlotMark]:
    """Marks for this deployment's events, and for those of any Mac that it has used."""
    return [
        PlotMark(event.time_s, event.title, f"{event.cause} {event.fix}".strip(), event.level)
        for event in events
        if event.deployment == deployment_id or (event.deployment is None and event.node in nodes)
    ]
