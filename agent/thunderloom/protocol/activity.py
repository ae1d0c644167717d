"""The routes for the cluster's events, and for the diagnostics export."""

from pydantic import ConfigDict

from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.base import Frozen
from thunderloom.domain.status import Status
from thunderloom.protocol.route import Call, Empty, Stream


class NodeDiagnostics(Frozen):
    """One Mac's part of the export."""

    status: Status
    events: tuple[ActivityEvent, ...]
    logs: dict[str, str]  # the tail of each log, by file name
    home_folder: str  # to be redacted, in the other Macs' parts too


class DiagnosticsArchive(Frozen):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    zip: bytes


# From the window and the command line
ACTIVITY = Stream[Empty, tuple[ActivityEvent, ...]]("activity", Empty, tuple[ActivityEvent, ...])
DIAGNOSTICS = Call[Empty, DiagnosticsArchive]("diagnostics", Empty, DiagnosticsArchive)

# Between agents
JOURNAL = Stream[Empty, tuple[ActivityEvent, ...]]("journal", Empty, tuple[ActivityEvent, ...])
NODE_DIAGNOSTICS = Call[Empty, NodeDiagnostics]("node-diagnostics", Empty, NodeDiagnostics)
