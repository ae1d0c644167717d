"""The app's view of the model store: downloaded models, transfers, and the actions on them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.holdings import Holding, holdings
from thunderloom.domain.library import Inventory, Transfer, TransferAction
from thunderloom.domain.plan import Plan
from thunderloom_app.state.agent import Agent
from thunderloom_app.state.background import BackgroundJob, Problems, ignore

if TYPE_CHECKING:
    from thunderloom.protocol.client import Client


class Library(QObject):
    changed = Signal()
    token_changed = Signal()
    needs_token = Signal(object, object)  # the problem, and a function that retries

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.inventory: Inventory | None = None  # None until the agent has answered
        self.holdings: dict[str, Holding] = {}
        self.problems: Problems = ()  # why there is no inventory
        self.refusals: Problems = ()  # from the last action
        self.asked: set[str] = set()  # downloads that the agent is still preparing
        self._agent = agent
        self._watch_job = BackgroundJob()
        agent.connected.connect(self.watch)

    @property
    def transfers(self) -> tuple[Transfer, ...]:
        return self.inventory.transfers if self.inventory else ()

    @property
    def whole(self) -> list[Holding]:
        return [copies for copies in self.holdings.values() if copies.whole_on]

    def progress(self, ref: str | None = None) -> float | None:
        """The completed fraction of one model's transfers, or of all. None if there are none."""
        transfers = [each for each in self.transfers if ref in (None, each.source.ref)]
        total_bytes = max(1, sum(each.total_bytes for each in transfers))
        return sum(each.done_bytes for each in transfers) / total_bytes if transfers else None

    def watch(self) -> None:
        self._watch_job.cancel()
        self._watch_job = self._agent.stream(
            lambda client: client.watch_library(), self._show, partial(self._show, None)
        )

    def download(self, model: str, nodes: Sequence[str] = (), plan: Plan | None = None) -> None:
        def finish(problems: Problems = ()) -> None:
            self.asked.discard(model)
            if problems and problems[0].code == "token":
                self.needs_token.emit(problems[0], partial(self.download, model, nodes, plan))
                problems = ()
            self.refuse(problems)

        self.asked.add(model)
        self.refuse(())
        self._agent.call(lambda c: c.download(model, nodes, plan), lambda _: finish(), finish)

    def steer(self, transfers: Iterable[Transfer], action: TransferAction) -> None:
        def request(transfer: Transfer, client: Client) -> Awaitable[None]:
            return client.steer_transfer(transfer, action)

        for transfer in transfers:
            self._call(partial(request, transfer))

    def delete(self, ref: str, node: str | None) -> None:
        self._call(lambda client: client.delete_model(ref, node))

    def set_token(self, token: str | None, then: Callable[[], object] | None = None) -> None:
        def done(_: object) -> None:
            self.token_changed.emit()
            if then:
                then()

        def ask_again(problems: Problems) -> None:
            self.needs_token.emit(problems[0], then)

        failed = ask_again if token else self.refuse
        self._agent.call(lambda client: client.set_hub_token(token), done, failed)

    def move_store(self, node: str, folder: str | None) -> None:
        self._call(lambda client: client.move_store(node, folder))

    def keep_whole(self, enabled: bool) -> None:
        self._call(lambda client: client.keep_whole(enabled))

    def refuse(self, problems: Problems) -> None:
        self.refusals = problems
        self.changed.emit()

    def _call(self, request: Callable[[Client], Awaitable[object]]) -> None:
        self.refusals = ()
        self._agent.call(request, ignore, self.refuse)

    def _show(self, inventory: Inventory | None, problems: Problems = ()) -> None:
        self.inventory, self.problems = inventory, problems
        self.holdings = holdings(inventory) if inventory else {}
        self.changed.emit()
