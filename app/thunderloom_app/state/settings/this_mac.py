"""This Mac's status, pairing code and memory limit, for the menu bar and Settings."""

import time

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.node import Node
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import ignore
from thunderloom_app.state.settings.this_mac_summary import (
    ThisMacSummary,
    TokenRateMeter,
    limit_choices,
    summarise_this_mac,
)


class ThisMac(QObject):
    changed = Signal()
    failed = Signal(object)

    def __init__(self, agent: AgentState) -> None:
        super().__init__()
        self._agent = agent
        self._token_rate = TokenRateMeter()
        agent.changed.connect(self._observe)

    @property
    def node(self) -> Node | None:
        return self._agent.status.this_mac if self._agent.status.nodes else None

    @property
    def summary(self) -> ThisMacSummary:
        if self.node:
            return summarise_this_mac(self._agent.status, self._token_rate.tokens_per_s)
        is_starting = self._agent.phase == "starting"
        return (
            ThisMacSummary("idle", "Starting…")
            if is_starting
            else ThisMacSummary("trouble", "Stopped")
        )

    @property
    def limits(self) -> list[int]:
        return limit_choices(self._agent.status) if self.node else []

    @property
    def code(self) -> str | None:
        """The pairing code, in two groups of three digits."""
        code = self._agent.status.pairing_code
        return code and f"{code[:3]} {code[3:]}"

    def renew_code(self) -> None:
        self._agent.call(lambda client: client.new_code(), ignore, self.failed.emit)

    def limit_memory(self, size_bytes: int | None) -> None:
        if node := self.node:
            limited = node.settings.model_copy(update={"memory_limit_bytes": size_bytes})
            failed = self.failed.emit
            self._agent.call(lambda client: client.configure(node.name, limited), ignore, failed)

    def _observe(self) -> None:
        if self.node:
            self._token_rate.observe(self._agent.status, time.monotonic())
        self.changed.emit()
