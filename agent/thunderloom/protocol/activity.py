"""The routes for the cluster's events, and for the diagnostics export."""

from pydantic import ConfigDict

from thunderloom.domain.activity import Event
from thunderloom.domain.base import Frozen
from thunderloom.domain.status import Status
from thunderloom.protocol.route import Call, Empty, Stream


class Records(Frozen):
    """One Mac's part of the export."""

    status: Status
    events: tuple[Event, ...]
    logs: dict[str, str]  # the tail of each log, by file name
    home_folder: str  # to be redacted, in the other Macs' parts too


class Archive(Frozen):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    zip: bytes


# From the window and the command line
ACTIVITY = Stream[Empty, tuple[Event, ...]]("activity", Empty, tuple[Event, ...])
DIAGNOSTICS = Call[Empty, Archive]("diagnostics", Empty, Archive)

# Between agents
JOURNAL = Stream[Empty, tuple[Event, ...]]("journal", Empty, tuple[Event, ...])
RECORDS = Call[Empty, Records]("node-diagnostics", Empty, Records)
