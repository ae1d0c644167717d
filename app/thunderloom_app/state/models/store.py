"""The app's view of the model store: downloaded models, transfers, and the actions on them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.inventory import (
    Inventory,
    ModelUpdate,
    Transfer,
    TransferAction,
    UnusedFiles,
)
from thunderloom.domain.model_copies import ModelCopies, copies_by_model
from thunderloom.domain.plan import Plan
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, Problems, ignore

if TYPE_CHECKING:
    from thunderloom.protocol.client import Client


class ModelStoreState(QObject):
    changed = Signal()
    token_changed = Signal()
    needs_token = Signal(object, object)  # the problem, and a function that retries

    def __init__(self, agent: AgentState) -> None:
        super().__init__()
        self.inventory: Inventory | None = None  # None until the agent has answered
        self.copies: dict[str, ModelCopies] = {}
        self.problems: Problems = ()  # why there is no inventory
        self.action_problems: Problems = ()  # from the last action
        self.update: ModelUpdate | None = None  # if that was an update
        self.requested: set[str] = set()  # downloads that the agent is still preparing
        self._agent = agent
        self._watch_job = BackgroundJob()
        agent.connected.connect(self.watch)

    @property
    def transfers(self) -> tuple[Transfer, ...]:
        return self.inventory.transfers if self.inventory else ()

    @property
    def complete_models(self) -> list[ModelCopies]:
        return [copies for copies in self.copies.values() if copies.whole_on]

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
        self._start_transfers(model, lambda client: client.download(model, nodes, plan))

    def update_model(self, ref: str) -> None:
        self._start_transfers(ref, lambda client: client.update_model(ref))

    def control_transfers(self, transfers: Iterable[Transfer], action: TransferAction) -> None:
        def request(transfer: Transfer, client: Client) -> Awaitable[None]:
            return client.control_transfer(transfer, action)

        for transfer in transfers:
            self._call(partial(request, transfer))

    def delete(self, ref: str, node: str | None) -> None:
        self._call(lambda client: client.delete_model(ref, node))

    def find_unused(self, then: Callable[[Sequence[UnusedFiles]], None]) -> None:
        self.set_action_problems(())
        self._agent.call(lambda client: client.unused_files(), then, self.set_action_problems)

    def prune(self, unused: Sequence[UnusedFiles]) -> None:
        self._call(lambda client: client.prune(unused))

    def set_token(self, token: str | None, then: Callable[[], object] | None = None) -> None:
        def done(_: object) -> None:
            self.token_changed.emit()
            if then:
                then()

        def ask_again(problems: Problems) -> None:
            self.needs_token.emit(problems[0], then)

        failed = ask_again if token else self.set_action_problems
        self._agent.call(lambda client: client.set_hub_token(token), done, failed)

    def move_store(self, node: str, folder: str | None) -> None:
        self._call(lambda client: client.move_store(node, folder))

    def keep_whole(self, enabled: bool) -> None:
        self._call(lambda client: client.keep_whole(enabled))

    def set_action_problems(self, problems: Problems) -> None:
        self.action_problems, self.update = problems, None
        self.changed.emit()

    def _start_transfers(self, model: str, request: Callable[[Client], Awaitable[object]]) -> None:
        def started(answer: object) -> None:
            self.requested.discard(model)
            self.update = answer if isinstance(answer, ModelUpdate) else None
            self.changed.emit()

        def refused(problems: Problems) -> None:
            self.requested.discard(model)
            if problems[0].code == "token":
                self.needs_token.emit(problems[0], partial(self._start_transfers, model, request))
                problems = ()
            self.set_action_problems(problems)

        self.requested.add(model)
        self.set_action_problems(())
        self._agent.call(request, started, refused)

    def _call(self, request: Callable[[Client], Awaitable[object]]) -> None:
        self.action_problems = ()
        self._agent.call(request, ignore, self.set_action_problems)

    def _show(self, inventory: Inventory | None, problems: Problems = ()) -> None:
        self.inventory, self.problems = inventory, problems
        self.copies = copies_by_model(inventory) if inventory else {}
        self.changed.emit()
