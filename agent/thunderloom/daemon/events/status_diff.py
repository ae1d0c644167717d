"""Turns the difference between two statuses of the cluster into activity events. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.node import REASONS_TO_FREE, ReasonToFree
from thunderloom.domain.problem import Problem, ProblemCode
from thunderloom.domain.status import Status
from thunderloom.node.identity import node_id
from thunderloom.protocol.peer import RosterEntry

_WARNING_TITLES: dict[ProblemCode, str] = {
    "memory": "{} is short of memory",
    "link": "{} has a slow link",
    "disk": "{} has the only copy of a model's files",
    "worker": "{} cannot run models",
    "unreachable": "{} has a network fault",
    "pairing": "{} needs pairing",
}


@dataclass(frozen=True)
class StatusSummary:
    """The parts of the status whose changes this Mac records."""

    own_id: str
    names: Mapping[str, str]  # of the members by id, in order of joining
    entries: Mapping[str, RosterEntry]
    warnings: tuple[Problem, ...] = ()  # each Mac records only those about itself
    reason_to_free: ReasonToFree | None = None

    @classmethod
    def of(cls, status: Status, roster: tuple[RosterEntry, ...]) -> Self:
        own = status.this_mac
        return cls(
            own.id,
            {node.id: node.name for node in status.nodes},
            {node_id(entry.certificate): entry for entry in roster},
            tuple(warning for warning in status.warnings if warning.node in (None, own.name)),
            own.reason_to_free,
        )


def events_between(
    before: StatusSummary, after: StatusSummary, now_s: float
) -> Iterator[ActivityEvent]:
    yield from _paired_events(before, after)
    yield from _unpaired_events(before, after)
    name = after.names[after.own_id]
    for warning in (item for item in after.warnings if item not in before.warnings):
        title = _WARNING_TITLES.get(warning.code, "{} needs attention").format(name)
        cause, fix = warning.cause, warning.fix
        yield ActivityEvent(
            time_s=now_s, level="warning", title=title, cause=cause, fix=fix, node=name
        )
    if after.reason_to_free and after.reason_to_free != before.reason_to_free:
        yield ActivityEvent(
            time_s=now_s,
            level="warning",
            title=f"{name} could be freed",
            cause=REASONS_TO_FREE[after.reason_to_free].format(name),
            fix="Choose Free this Mac to move its layers to the others.",
            node=name,
        )


def _paired_events(before: StatusSummary, after: StatusSummary) -> Iterator[ActivityEvent]:
    """The times come from the roster, so a Mac that learns of a pairing late agrees on them."""
    order = list(after.names)
    new = [key for key in order if key not in before.names]
    later = [key for key in new if order.index(key) > order.index(after.own_id)]
    joined_itself = len(before.names) == 1 and new != later
    for key in [after.own_id] * joined_itself + later:
        name, time_s = after.names[key], after.entries[key].joined_ms / 1000
        cause = f"{name} joined the cluster, and can now hold layers."
        yield ActivityEvent(time_s=time_s, title=f"{name} was paired", cause=cause, node=name)


def _unpaired_events(before: StatusSummary, after: StatusSummary) -> Iterator[ActivityEvent]:
    gone = [key for key in before.names if key not in after.names]
    left_itself = any(key not in after.entries for key in gone)  # leaving clears its roster
    for key in [after.own_id] if left_itself else gone:
        name = before.names[key]
        yield ActivityEvent(
            time_s=after.entries[key].changed_ms / 1000,
            title=f"{name} was unpaired",
            cause=f"Someone removed {name} from the cluster.",
            fix="To use it again, pair it with a new code.",
            node=name,
        )
