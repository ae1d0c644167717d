"""The prefix cache on the Macs' disks: its size, its limit, and deleting a chat's part of it."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.prefix_cache import PrefixCacheUse
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import Problems, ignore

if TYPE_CHECKING:
    from thunderloom.protocol.client import Client


class PrefixCacheState(QObject):
    changed = Signal()

    def __init__(self, agent: AgentState) -> None:
        super().__init__()
        self.uses: tuple[PrefixCacheUse, ...] = ()  # this Mac's first
        self.problems: Problems = ()  # from the last call
        self._agent = agent
        self._lock = asyncio.Lock()
        self._deleted_chats: set[str] = set()  # of which the agent has not yet been told
        agent.connected.connect(self._tell_deletions)

    def change(self, limit_bytes: int | None = None, *, clear: bool = False) -> None:
        """With no arguments, it only reads the sizes again."""

        async def in_turn(client: Client) -> tuple[PrefixCacheUse, ...]:
            async with self._lock:  # or an earlier call's sizes could be shown last
                return await client.prefix_cache(limit_bytes, clear=clear)

        if self._agent.phase == "connected":
            self._agent.call(in_turn, self._show, self._fail)

    def forget_chat(self, chat_id: str) -> None:
        self._deleted_chats.add(chat_id)
        self._tell_deletions()

    def _tell_deletions(self) -> None:
        for chat_id in self._deleted_chats if self._agent.phase == "connected" else ():
            self._tell(chat_id)

    def _tell(self, chat_id: str) -> None:
        def told(_: None) -> None:
            self._deleted_chats.discard(chat_id)

        self._agent.call(lambda client: client.forget_chat(chat_id), told, ignore)

    def _show(self, uses: tuple[PrefixCacheUse, ...]) -> None:
        self.uses, self.problems = uses, ()
        self.changed.emit()

    def _fail(self, problems: Problems) -> None:
        self.problems = problems
        self.changed.emit()
