"""This Mac's copy of every model's record, and deployments.json, which keeps them."""

from collections.abc import Callable
from typing import Literal

from thunderloom.deploy.agreement import calls_for
from thunderloom.domain.base import Frozen
from thunderloom.domain.record import DeploymentRecord
from thunderloom.node.pairing.roster import Roster
from thunderloom.protocol.home import Home
from thunderloom.protocol.stored import StoredFile, stored_as

MAX_STOPPED = 64  # a stop is kept for a Mac that was away, however long that lasts


@stored_as("deployments.json")
class _Stored(Frozen):
    version: Literal[2] = 2
    records: tuple[DeploymentRecord, ...] = ()


class Records:
    def __init__(self, home: Home, roster: Roster, on_change: Callable[[], None]) -> None:
        self.file = StoredFile(home.path / "deployments.json", _Stored())
        self._roster = roster
        self._on_change = on_change
        own = dict.fromkeys(("author", "coordinator"), roster.own_id)
        ids = {name: node_id for node_id, name in roster.names().items()}
        self._by_model = {  # release 0.1.0 stored only its own deployments, and no ids
            record.model: record
            if record.author
            else record.model_copy(update=own | {"nodes": ids})
            for record in self.file.value.records
        }

    @property
    def all(self) -> tuple[DeploymentRecord, ...]:
        names = self._roster.names()
        return tuple(record.with_names(names) for record in self._by_model.values())

    def of(self, model: str) -> DeploymentRecord | None:
        record = self._by_model.get(model)
        return record and record.with_names(self._roster.names())

    def calls_for(self, deployment_id: str, coordinator: str) -> bool:
        return any(calls_for(r, deployment_id, coordinator) for r in self._by_model.values())

    def put(self, record: DeploymentRecord) -> None:
        """Keep the record, unless a later one is here already."""
        known = self._by_model.get(record.model)
        if known is None or record.order > known.order:
            self._save(self._by_model | {record.model: record})

    def forget(self, model: str) -> None:
        self._save({key: record for key, record in self._by_model.items() if key != model})

    def _save(self, records: dict[str, DeploymentRecord]) -> None:
        stopped = sorted((r for r in records.values() if not r.spec), key=lambda r: r.order)
        for record in stopped[:-MAX_STOPPED]:
            del records[record.model]
        if records != self._by_model:
            self._by_model = records
            self.file.set(_Stored(records=tuple(records.values())))
            self._on_change()
