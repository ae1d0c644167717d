"""The routes by which clients and coordinators use the model store."""

from typing import Annotated

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.inventory import (
    Inventory,
    ModelUpdate,
    Transfer,
    TransferAction,
    UnusedFiles,
)
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.model_check import ModelCheck
from thunderloom.domain.plan import Plan, Replica
from thunderloom.protocol.route import Call, Empty, Stream


class CheckModel(Frozen):
    model: str


class DownloadModel(Frozen):
    """With neither nodes nor a plan, the whole model goes to the Mac with the most free space."""

    model: str
    nodes: tuple[str, ...] = ()  # each gets the whole model
    plan: Plan | None = None  # each of its nodes gets its share


class UpdateModel(Frozen):
    model: str


class ControlTransfer(Frozen):
    node: str
    transfer: str
    action: TransferAction


class DeleteModel(Frozen):
    ref: str
    revision: str | None = None  # None: every revision
    node: str | None = None  # None: on every Mac
    stored_before_s: float | None = None  # for one that arrives late: spare what came since


class PendingDeletion(Frozen):
    """A deletion for a Mac that was offline."""

    node_id: str
    deletion: DeleteModel


class Prune(Frozen):
    confirmed: tuple[UnusedFiles, ...] | None = None  # None: delete nothing, and list the unused


class DeleteFiles(Frozen):
    source: ModelSource
    names: frozenset[str]
    epochs: frozenset[tuple[str, int]]  # of the live deployments, when these were found unused
    is_preview: bool


class SetToken(Frozen):
    token: Annotated[str | None, Field(max_length=1024, repr=False)]  # None deletes it


class MoveStore(Frozen):
    node: str
    folder: Annotated[str, Field(max_length=4096)] | None  # None: back to the state folder


class KeepWhole(Frozen):
    enabled: bool
    node: str | None = None  # None: on every Mac that is online


class ProvideFiles(Frozen):
    """Asks for the files that `node` needs for its share of `replica`, and for any draft model."""

    spec: ModelSpec
    replica: Replica
    node: str
    internet: bool = True


# From the window and the command line.
WATCH_INVENTORY = Stream[Empty, Inventory]("watch-library", Empty, Inventory)
CHECK = Call[CheckModel, ModelCheck]("check-model", CheckModel, ModelCheck)
DOWNLOAD = Call[DownloadModel, tuple[Transfer, ...]](
    "download", DownloadModel, tuple[Transfer, ...]
)
UPDATE = Call[UpdateModel, ModelUpdate]("update-model", UpdateModel, ModelUpdate)
SET_TOKEN = Call[SetToken, None]("set-token", SetToken, None)

# An agent forwards this to the online Mac with the lowest id, which takes one at a time.
PRUNE = Call[Prune, tuple[UnusedFiles, ...]]("prune", Prune, tuple[UnusedFiles, ...])

# An agent forwards these to the Macs that they name.
CONTROL_TRANSFER = Call[ControlTransfer, None]("steer-transfer", ControlTransfer, None)
DELETE = Call[DeleteModel, int]("delete-model", DeleteModel, int)  # returns the bytes freed
DELETE_LATER = Call[PendingDeletion, None]("delete-later", PendingDeletion, None)  # between agents
MOVE_STORE = Call[MoveStore, None]("move-store", MoveStore, None)
KEEP_WHOLE = Call[KeepWhole, None]("keep-whole", KeepWhole, None)

# Between agents. It yields the fraction done, and ends at once if the files are there.
PROVIDE_FILES = Stream[ProvideFiles, float]("provide", ProvideFiles, float)
# Between agents. It returns the bytes freed, or None if the files are not in the store.
DELETE_FILES = Call[DeleteFiles, int | None]("delete-files", DeleteFiles, int | None)
