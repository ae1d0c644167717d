"""Where a running model's files get second copies, so that losing one Mac loses none. Pure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from thunderloom.domain.inventory import NodeInventory
from thunderloom.domain.manifest import Manifest, ModelFile
from thunderloom.domain.problem import Problem
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes

Holdings = Mapping[str, frozenset[str]]  # the names of one revision's files, by Mac

_ROLES = ("never", "if-needed", "dedicated")


@dataclass(frozen=True)
class CopyPlan:
    additions: Holdings  # the files that each Mac is to fetch
    whole_on: str | None  # the Mac among those that will then have every file
    unplaced: tuple[ModelFile, ...]  # those that are left with one copy


def room_for_copies(
    status: Status, shelves: Collection[NodeInventory], held: Holdings, busy: Collection[str]
) -> dict[str, int]:
    """The free bytes of each Mac that allows copies, the best Mac first.

    That is a desktop, and one that is not `busy` with layers, since it can back up all the others.
    """

    def rank(shelf: NodeInventory) -> tuple[int, bool, int, int]:
        node = status.node(shelf.node)
        role = _ROLES.index(node.role) if node else 0
        return role, shelf.node not in busy, len(held.get(shelf.node, ())), room[shelf.node]

    willing = [shelf for shelf in shelves if shelf.online and shelf.keeps_whole]
    room = {shelf.node: _room_after_transfers(shelf) for shelf in willing}
    return {shelf.node: room[shelf.node] for shelf in sorted(willing, key=rank, reverse=True)}


def plan_copies(
    manifest: Manifest, held: Holdings, room_bytes: Mapping[str, int], wants_whole: bool
) -> CopyPlan:
    """Give one Mac the whole model if it fits, and then place the rest, the largest file first."""
    room, planned = dict(room_bytes), {node: frozenset[str]() for node in room_bytes} | dict(held)
    whole_on = None
    if wants_whole and manifest.names not in held.values():
        for node in room:
            lacking = sum(f.size_bytes for f in manifest.files if f.name not in planned[node])
            if lacking <= room[node]:
                whole_on, planned[node] = node, manifest.names
                room[node] -= lacking
                break
    unplaced = []
    # A file that has yet to come from the Hub is copied in a later round.
    on_disk = frozenset[str]().union(*held.values())
    singles = [file for file in single_copies(manifest, planned) if file.name in on_disk]
    for file in sorted(singles, key=lambda file: -file.size_bytes):
        fitting = (n for n in room if file.name not in planned[n] and file.size_bytes <= room[n])
        if (target := next(fitting, None)) is None:
            unplaced.append(file)
        else:
            planned[target] |= {file.name}
            room[target] -= file.size_bytes
    additions = {node: planned[node] - held.get(node, frozenset()) for node in room}
    return CopyPlan({n: names for n, names in additions.items() if names}, whole_on, (*unplaced,))


def single_copies(manifest: Manifest, held: Holdings) -> list[ModelFile]:
    return [f for f in manifest.files if sum(f.name in names for names in held.values()) == 1]


def no_room_warning(manifest: Manifest, files: Collection[ModelFile], held: Holdings) -> Problem:
    fix = "Prune a Mac's model store, move it to a larger disk, or let more Macs keep copies."
    return _warning(manifest, files, held, "no other Mac that keeps copies has room", fix)


def stopped_warning(manifest: Manifest, files: Collection[ModelFile], held: Holdings) -> Problem:
    fix = "Resume the transfer if it is listed, or download the model to another Mac."
    return _warning(manifest, files, held, "its second copy was stopped or deleted", fix)


def _warning(
    manifest: Manifest, files: Collection[ModelFile], held: Holdings, reason: str, fix: str
) -> Problem:
    macs = sorted(node for node in held if any(file.name in held[node] for file in files))
    size = format_bytes(sum(file.size_bytes for file in files))
    cause = (
        f"{size} of {manifest.source.name} has only one copy, on {' and '.join(macs)}: {reason}."
    )
    return Problem(code="disk", cause=cause, fix=fix, node=macs[0])


def _room_after_transfers(shelf: NodeInventory) -> int:
    pending_bytes = sum(each.total_bytes - each.done_bytes for each in shelf.transfers)
    return max(0, (shelf.free_bytes or 0) - pending_bytes)
