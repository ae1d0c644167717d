"""Applies and undoes the set-up assistant's changes. Peers cannot call this."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Literal

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.setup import Remedy, SetupSnapshot, Undo
from thunderloom.domain.status import Status
from thunderloom.node.machine import Machine
from thunderloom.planner.setup.commands import describe_change, undo_commands
from thunderloom.planner.setup.findings import setup_findings
from thunderloom.protocol.home import Home
from thunderloom.protocol.stored import read_stored, stored_as, write_stored

_MAX_RECORDS = 64


class _Record(Frozen):
    id: str
    remedy: Remedy
    before: SetupSnapshot

    def undo(self, now: SetupSnapshot) -> Undo:
        title = ", ".join(map(describe_change, self.remedy.changes))
        return Undo(id=self.id, title=title, commands=undo_commands(self.remedy, self.before, now))


@stored_as("setup.json")
class _Stored(Frozen):
    version: Literal[1] = 1
    records: tuple[_Record, ...] = ()


class SetupAssistant:
    """Runs only commands that this Mac builds itself. A request merely selects among them."""

    def __init__(self, home: Home, machine: Machine, status: Callable[[], Status]) -> None:
        self._path = home.settings_folder / "setup.json"
        self._machine = machine
        self._status = status
        self._prompting = asyncio.Lock()

    async def review(self) -> tuple[Undo, ...]:
        """Probe the Mac again, and list what can be undone, the latest first."""
        now = await self._machine.snapshot()
        undos = (record.undo(now) for record in reversed(self._records()))
        return tuple(undo for undo in undos if undo.commands)

    async def apply(self, agreed: Remedy) -> tuple[Undo, ...]:
        async with self._exclusive_prompt():
            before, status = await self._machine.snapshot(), self._status()
            own = (
                item for item in setup_findings(status.nodes) if item.node == status.this_mac.name
            )
            remedy = next((each for item in own for each in item.remedies if each == agreed), None)
            if remedy is None:
                raise _outdated()
            # Written first, so that even a change that fails half-way can be undone.
            record = _Record(id=secrets.token_hex(8), remedy=remedy, before=before)
            earlier = [item for item in self._records() if _is_still_relevant(item, remedy, before)]
            self._save([*earlier, record])
            try:
                await self._machine.run_as_administrator(remedy.commands)
            except ThunderloomError:
                if await self._machine.snapshot() == before:
                    self._forget(record.id)
                raise
        return await self.review()

    async def undo(self, agreed: Undo) -> tuple[Undo, ...]:
        async with self._exclusive_prompt():
            undo = next((each for each in await self.review() if each == agreed), None)
            if undo is None:
                raise _outdated()
            await self._machine.run_as_administrator(undo.commands)
            self._forget(undo.id)
        return await self.review()

    @asynccontextmanager
    async def _exclusive_prompt(self) -> AsyncIterator[None]:
        if self._prompting.locked():
            cause = f"Another change is waiting for an administrator on {self._machine.name}."
            raise ThunderloomError.of("busy", cause, "Answer or cancel that prompt first.")
        async with self._prompting:
            yield

    def _records(self) -> tuple[_Record, ...]:
        return (read_stored(self._path, _Stored) or _Stored()).records

    def _forget(self, key: str) -> None:
        self._save([record for record in self._records() if record.id != key])

    def _save(self, records: Sequence[_Record]) -> None:
        write_stored(self._path, _Stored(records=tuple(records[-_MAX_RECORDS:])))


def _is_still_relevant(record: _Record, remedy: Remedy, now: SetupSnapshot) -> bool:
    """Whether to keep a record. One with nothing left to undo must not be revived later."""
    may_be_covered = record.remedy.lasting and record.remedy.changes != remedy.changes
    return may_be_covered or bool(record.undo(now).commands)


def _outdated() -> ThunderloomError:
    cause = "This Mac does not need that change now, so nothing was run."
    return ThunderloomError.of("input", cause, "Check again, and read the new commands.")
