"""Detects a state folder that was copied from another Mac, and gives it a new identity."""

import hashlib
import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal

from thunderloom.domain.base import Frozen
from thunderloom.domain.node import MAX_NAME_CHARACTERS
from thunderloom.domain.problem import Problem
from thunderloom.node.identity import IDENTITY_FILE
from thunderloom.node.machine import Machine
from thunderloom.node.pairing.roster import ROSTER_FILE, stored_entries
from thunderloom.node.state_folder.journal import JOURNAL_FILE
from thunderloom.protocol.home import Home
from thunderloom.protocol.stored import read_stored, stored_as, write_stored

REMINDER_S = 7 * 24 * 3600

_PER_MAC_FILES = (
    ROSTER_FILE,
    JOURNAL_FILE,
    "deployments.json",
    "setup.json",
    "profiles",
    "history.json",
)


@stored_as("origin.json")
class FolderOrigin(Frozen):
    """Which computer a state folder belongs to."""

    version: Literal[1] = 1
    hardware: str | None = None  # a hash of its hardware id
    copied_from: str | None = None  # the original's name
    copied_s: float = 0

    def reminder(self, name: str, now_s: float) -> Problem | None:
        """The warning for a copied Mac that has not been paired since, shown for a week."""
        if self.copied_from is None or now_s - self.copied_s > REMINDER_S:
            return None
        cause = (
            f"Thunderloom's files were copied here from {self.copied_from}, so this Mac has taken "
            f"an identity of its own, as {name}. Its chats and settings are kept."
        )
        return Problem(code="pairing", node=name, cause=cause, fix="Pair it with your other Macs.")


def claim_state_folder(home: Home, machine: Machine) -> FolderOrigin:
    """Call before the identity is read. If it is interrupted, the next start finishes it."""
    path = home.path / "origin.json"
    stored = read_stored(path, FolderOrigin) or FolderOrigin()
    if (hardware_id := machine.system.hardware_id()) is None:
        return stored
    hardware = hashlib.sha256(f"thunderloom {hardware_id}".encode()).hexdigest()[:32]
    if stored.hardware == hardware:
        return stored
    origin = FolderOrigin(hardware=hardware)
    if stored.hardware:
        origin = FolderOrigin(hardware=hardware, copied_from=machine.name, copied_s=time.time())
        taken = {machine.name, *(entry.name for entry in stored_entries(home))}
        _set_aside(home.path)
        machine.configure(machine.settings, _fresh_name(machine.computer_name, taken))
    write_stored(path, origin)
    return origin


def _set_aside(folder: Path) -> None:
    """Move the original Mac's files aside, and delete its private key."""
    (folder / IDENTITY_FILE).unlink(missing_ok=True)
    aside = folder / "from-original"
    aside.mkdir(mode=0o700, exist_ok=True)
    for name in _PER_MAC_FILES:
        with suppress(FileNotFoundError):
            if (folder / name).is_dir():
                shutil.rmtree(aside / name, ignore_errors=True)
            (folder / name).replace(aside / name)


def _fresh_name(computer_name: str, taken: set[str]) -> str:
    """An unused node name. Migration Assistant may have copied the computer's name too."""
    if computer_name not in taken:
        return computer_name
    numbered = (f"{computer_name[: MAX_NAME_CHARACTERS - 3]} {n}" for n in count(2))
    return next(name for name in numbered if name not in taken)
