"""The models that each Mac stores, and the transfers of model files to it."""

from typing import Literal

from thunderloom.domain.base import Frozen
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import Problem

ModelLocation = Literal["store", "hugging-face", "lm-studio", "folder"]
LOCATION_TITLES: dict[ModelLocation, str] = {
    "store": "Thunderloom's store",
    "hugging-face": "Hugging Face cache",
    "lm-studio": "LM Studio",
    "folder": "Folder",
}

TransferPurpose = Literal[
    "deployment",  # a plan that is loading or changing waits for it
    "download",  # the user asked for it
    "whole",  # second copies of a running model's files: all of them, or some
]
TransferState = Literal[
    "running",
    "yielding",  # throttled while a model is generating
    "waiting",  # for a source to come back; `problem` says which
    "paused",
    "failed",  # until it is resumed or cancelled
]
TransferAction = Literal["pause", "resume", "cancel"]


class StoredModel(Frozen):
    """One revision of a model, or some of its files, in one place on one Mac."""

    source: ModelSource
    place: ModelLocation
    folder: str
    held_bytes: int  # unfinished files included
    total_bytes: int
    held_files: int  # complete, with a verified checksum
    total_files: int
    in_use: bool = False  # by a deployment on this Mac

    @property
    def whole(self) -> bool:
        return self.held_files == self.total_files

    @property
    def deletable(self) -> bool:
        """Only an unused copy in the store can be deleted. Other folders are never changed."""
        return self.place == "store" and not self.in_use


class Transfer(Frozen):
    """A transfer of one model's files to one Mac. It is no longer listed once it finishes."""

    id: str
    node: str
    source: ModelSource
    purpose: TransferPurpose
    state: TransferState = "running"
    done_bytes: int = 0
    total_bytes: int = 0
    bytes_per_s: float | None = None
    origins: tuple[str, ...] = ()  # where bytes come from now: Macs' names, or "Hugging Face"
    problem: Problem | None = None
    retry_in_s: int | None = None  # while it is waiting

    @property
    def fraction(self) -> float:
        return self.done_bytes / self.total_bytes if self.total_bytes else 0.0

    @property
    def left_s(self) -> float | None:
        return (self.total_bytes - self.done_bytes) / self.bytes_per_s if self.bytes_per_s else None


class ModelUpdate(Frozen):
    """The result of asking Hugging Face for a model's latest revision."""

    ref: str
    revisions: tuple[ModelSource, ...]  # the newer ones, of the model or of an adapter's base
    transfers: tuple[Transfer, ...]

    def __str__(self) -> str:
        found = (
            f"{each.ref} has a newer revision, {each.short_revision}." for each in self.revisions
        )
        return " ".join(found) or f"{self.ref} is up to date."


class UnusedFiles(Frozen):
    """Files of one revision in one Mac's store that no deployment and no second copy needs."""

    node: str
    source: ModelSource
    names: frozenset[str]
    is_old: bool = False  # a newer revision has replaced it; otherwise there are other copies
    size_bytes: int = 0  # that deleting them frees

    @property
    def reason(self) -> str:
        return "old revision" if self.is_old else "spare copy"


class NodeInventory(Frozen):
    """One Mac's model store. For a Mac that is offline, only the name is known."""

    node: str
    online: bool = True
    folder: str | None = None  # of its store
    is_default_folder: bool = True
    moving: float | None = None  # the fraction done, while the store moves to another folder
    used_bytes: int = 0  # by its store
    free_bytes: int | None = None  # on the store's disk
    keeps_whole: bool = True  # whether it may keep files that its own layers do not read
    has_token: bool = False  # for Hugging Face
    problem: Problem | None = None  # such as a store whose disk is not connected
    models: tuple[StoredModel, ...] = ()
    transfers: tuple[Transfer, ...] = ()


class Inventory(Frozen):
    shelves: tuple[NodeInventory, ...] = ()  # in the order of `Status.nodes`

    @property
    def transfers(self) -> tuple[Transfer, ...]:
        return tuple(transfer for shelf in self.shelves for transfer in shelf.transfers)

    def of_node(self, node: str) -> NodeInventory | None:
        return next((shelf for shelf in self.shelves if shelf.node == node), None)
