"""The state of the HTTP API server on this Mac, and changes to its settings."""

from __future__ import annotations

import asyncio
import secrets
from typing import TYPE_CHECKING

from pydantic import ValidationError
from PySide6.QtCore import QObject, Signal

from thunderloom.domain.api import ApiExposure, ApiSettings, ApiState
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import format_bytes
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import Problems, ignore
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.state.models.on_demand import OnDemandModels

if TYPE_CHECKING:
    from thunderloom.protocol.client import Client

_PORTS = range(1024, 65536)


class ApiController(QObject):
    changed = Signal()

    def __init__(
        self, agent: AgentState, deployments: DeploymentList, on_demand: OnDemandModels
    ) -> None:
        super().__init__()
        self.state: ApiState | None = None  # None until the agent has answered
        self.problems: Problems = ()  # from the last call
        self._agent = agent
        self._deployments = deployments
        self._on_demand = on_demand
        self._loaded: list[tuple[str, str]] = []
        self._lock = asyncio.Lock()
        self._exposure: ApiExposure | None = None
        agent.connected.connect(self.refresh)
        agent.changed.connect(self._follow_agent)
        deployments.changed.connect(self.changed)

    @property
    def deployments(self) -> tuple[Deployment, ...]:
        return self._deployments.live

    @property
    def default(self) -> Deployment | None:
        """The default model's deployment, or else the first."""
        wanted = self.state.settings.default_model if self.state else None
        return min(self.deployments, key=lambda item: item.model != wanted, default=None)

    @property
    def models(self) -> list[str]:
        """The chat models that would answer a request."""
        may_load = self.state is not None and self.state.settings.on_demand
        stored = self._on_demand.chat_models if may_load else ()
        return list(dict.fromkeys([*(item.model for item in self.deployments), *stored]))

    @property
    def loaded_on_demand(self) -> list[tuple[str, str]]:
        """Each such model, and the memory that it has."""
        status = self._agent.status
        ids = {each.model: each.id for each in self.deployments if each.on_demand}
        ids |= {w.model: w.id for w in status.embedding_workers}

        def where(key: str) -> str:
            sizes = {n.name: n.reserved_bytes[key] for n in status.nodes if key in n.reserved_bytes}
            total = format_bytes(sum(sizes.values()))
            return f"{total} on {', '.join(sizes)}" if sizes else "no memory yet"

        return [(model, where(key)) for model, key in ids.items()]

    def unload(self, model: str) -> None:
        self._agent.call(lambda client: client.unload(model), ignore, self._fail)

    def refresh(self) -> None:
        """Reread the settings: the CLI may have changed them, and the status omits them."""
        if self._agent.phase == "connected":
            self.change()

    def poll(self) -> None:
        """Fetch the latest requests, and leave any problem on show."""
        if self._agent.phase == "connected" and self.state and self.state.urls:
            self._agent.call(lambda client: self._apply(client, {}), self._show_if_new, ignore)

    def change(self, **changes: object) -> None:
        self._agent.call(lambda client: self._apply(client, changes), self._show, self._fail)

    def renew_key(self) -> None:
        self.change(key=_new_key())

    def set_port(self, typed: str) -> None:
        if not (typed.isdecimal() and len(typed) <= 5 and int(typed) in _PORTS):
            fix = f"Give a whole number from {_PORTS[0]} to {_PORTS[-1]}."
            raise ThunderloomError.of("input", f"{typed!r} cannot be the API's port.", fix)
        self.change(port=int(typed))

    def set_origins(self, typed: str) -> None:
        origins = [origin.rstrip("/") for origin in typed.replace(",", " ").split()]
        try:
            ApiSettings(allowed_origins=origins)
        except ValidationError as error:
            cause = "An origin is a scheme and a host, with no path."
            fix = "Write it as https://chat.example.com or app://obsidian.md."
            raise ThunderloomError.of("input", cause, fix) from error
        self.change(allowed_origins=origins)

    async def _apply(self, client: Client, changes: dict[str, object]) -> ApiState:
        async with self._lock:
            state = await client.api()
            if not changes:
                return state
            values = state.settings.model_dump() | changes
            if values["on_network"] and not values["key"]:
                values["key"] = _new_key()
            try:
                settings = ApiSettings.model_validate(values)
            except ValidationError as error:
                raise ThunderloomError.invalid(error) from error
            return await client.configure_api(settings)

    def _show(self, state: ApiState) -> None:
        self.state, self.problems = state, ()
        self.changed.emit()

    def _show_if_new(self, state: ApiState) -> None:
        if state != self.state:
            self.state = state
            self.changed.emit()

    def _fail(self, problems: Problems) -> None:
        self.problems = problems
        self.changed.emit()

    def _follow_agent(self) -> None:
        exposure = next((node.api for node in self._agent.status.nodes if node.this_mac), None)
        if self._agent.phase != "connected":
            self.state, self.problems = None, ()
            self.changed.emit()
        elif exposure != self._exposure:  # such as when `serve` starts or ends
            self._agent.call(lambda client: self._apply(client, {}), self._show_if_new, ignore)
        self._exposure = exposure
        if self._loaded != (loaded := self.loaded_on_demand):
            self._loaded = loaded
            self.changed.emit()


def masked(key: str) -> str:
    return "•" * 12 + key[-4:] * (len(key) >= 24)


def _new_key() -> str:
    return f"tl-{secrets.token_hex(16)}"
