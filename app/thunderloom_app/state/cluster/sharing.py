"""Frees a Mac, which moves its layers to the others, and shares it again."""

from functools import partial

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.node import Node
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import Problems, ignore


class MacSharing(QObject):
    changed = Signal()
    refused = Signal(str, object)  # the Mac's name, and the problems

    def __init__(self, agent: AgentState) -> None:
        super().__init__()
        self.freeing: set[str] = set()  # Macs whose layers are still being moved
        self._agent = agent
        agent.changed.connect(self.changed)

    @property
    def macs(self) -> dict[str, Node]:
        """The Macs that can be freed or shared now, by name."""
        nodes = self._agent.status.nodes
        return {node.name: node for node in nodes if node.online and node.name not in self.freeing}

    def free(self, name: str, force: bool = False) -> None:
        def finish(problems: Problems = ()) -> None:
            self.freeing.discard(name)
            self.changed.emit()
            if problems:
                self.refused.emit(name, problems)

        self.freeing.add(name)
        self._agent.call(lambda client: client.free(name, force), lambda _: finish(), finish)
        self.changed.emit()

    def share(self, name: str) -> None:
        if node := self._agent.status.node(name):
            shared = node.settings.model_copy(update={"paused": False})
            failed = partial(self.refused.emit, name)
            self._agent.call(lambda client: client.configure(name, shared), ignore, failed)
