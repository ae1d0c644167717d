"""The stored models that can be loaded on demand, and the loads that this window asked for."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.on_demand import AvailableModel, Loaded, LoadEvent, LoadRequest
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, Problems, ignore
from thunderloom_app.state.models.store import ModelStoreState

if TYPE_CHECKING:
    from thunderloom.protocol.client import Client

_HOLD_S = 2.0  # for a waiting message to be sent, before another model may take the room


class OnDemandModels(QObject):
    changed = Signal()

    def __init__(self, agent: AgentState, store: ModelStoreState) -> None:
        super().__init__()
        self.chat_models: dict[str, AvailableModel] = {}
        self.progress: dict[str, str] = {}  # by model, while it loads
        self.refusals: dict[str, Problems] = {}  # by model, from its latest load
        self._agent = agent
        self._store = store
        self._listed_for: object = None
        self._listing = BackgroundJob()
        store.changed.connect(self._list_if_changed)
        agent.changed.connect(self._list_if_changed)

    def load(self, model: str | None) -> None:
        """Do nothing if it is not stored, or is deployed or loading already."""
        deployment = self._agent.status.deployment_of(model or "")
        is_up = deployment is not None and deployment.is_live
        if model not in self.chat_models or model in self.progress or is_up:
            return
        self.refusals.pop(model, None)
        self.progress[model] = f"Loading {model_title(model)}."
        self._agent.stream(
            partial(_load, model), partial(self._on_event, model), partial(self._on_end, model)
        )
        self.changed.emit()

    def _on_event(self, model: str, event: LoadEvent) -> None:
        if isinstance(event, Loaded):
            self.progress.pop(model, None)
        else:
            self.progress[model] = event.problem.cause
        self.changed.emit()

    def _on_end(self, model: str, problems: Problems) -> None:
        if problems:
            self.progress.pop(model, None)
            self.refusals[model] = problems
            self.changed.emit()

    def _list_if_changed(self) -> None:
        status, is_connected = self._agent.status, self._agent.phase == "connected"
        stored = {ref: copies.where for ref, copies in self._store.copies.items()}
        key = is_connected, stored, set(status.history.deployments), bool(self._store.transfers)
        if key != self._listed_for:
            self._listed_for = key
            self._listing.cancel()
            if is_connected:
                self._listing = self._agent.call(lambda c: c.available_models(), self._show, ignore)
            else:
                self._show(())

    def _show(self, models: tuple[AvailableModel, ...]) -> None:
        self.chat_models = {each.model: each for each in models if each.kind == "chat"}
        self.changed.emit()


async def _load(model: str, client: Client) -> AsyncGenerator[LoadEvent, None]:
    async with aclosing(client.load(LoadRequest(model=model))) as events:
        while not isinstance(event := await anext(events), Loaded):
            yield event
        yield event
        await asyncio.sleep(_HOLD_S)
