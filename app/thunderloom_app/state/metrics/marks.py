"""Labelled moments on the plots' time axis."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime

from thunderloom.domain.activity import ActivityEvent, Level

_SAME_TROUBLE_S = 15.0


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
    events: Iterable[ActivityEvent], deployment_ids: Collection[str], nodes: Collection[str]
) -> list[PlotMark]:
    """Marks for these deployments' events, and for those of any Mac that they have used.

    A Mac's agent and a deployment each report the loss of that Mac, so those share one mark.
    """
    marks: list[PlotMark] = []
    troubles: dict[str, tuple[int, ActivityEvent]] = {}  # by node: its latest, and that one's mark
    for event in events:
        if event.deployment not in deployment_ids and (event.deployment or event.node not in nodes):
            continue
        mark = PlotMark(
            event.time_s, event.title, f"{event.cause} {event.fix}".strip(), event.level
        )
        if event.node and event.is_problem:
            at, earlier = troubles.pop(event.node, (0, None))
            if earlier and _is_same_trouble(earlier, event):
                named, other = (mark, marks[at]) if earlier.deployment else (marks[at], mark)
                detail = f"{named.detail}\n{other.label}: {other.detail}"
                marks[at] = PlotMark(earlier.time_s, named.label, detail, "error")
                continue
            troubles[event.node] = len(marks), event
        marks.append(mark)
    return marks


def _is_same_trouble(earlier: ActivityEvent, later: ActivityEvent) -> bool:
    is_soon = later.time_s - earlier.time_s < _SAME_TROUBLE_S
    return is_soon and (earlier.deployment is None) != (later.deployment is None)
