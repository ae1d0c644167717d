"""Works out whether each listed model fits the real Macs, one at a time, off the UI thread."""

from collections.abc import Iterable
from functools import partial

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.catalogue import CatalogueVariant, ModelVariant
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import Problem
from thunderloom.domain.status import Status
from thunderloom.models.catalogue import find_variant
from thunderloom.models.planner_inputs.config_only import describe_variant
from thunderloom.planner.fit import Fit, fit_of, same_for_fit
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, Problems
from thunderloom_app.state.models.store import ModelStoreState

_NOT_CONNECTED = Problem(
    code="no_agent",
    cause="Whether this model fits is unknown.",
    fix="Start the agent to reach your Macs.",
)


class ModelFits(QObject):
    changed = Signal()
    retrying = Signal()

    def __init__(
        self, agent: AgentState, model_store: ModelStoreState, background: BackgroundRunner
    ) -> None:
        super().__init__()
        # An old result stays visible until its replacement is ready.
        self.results: dict[str, Fit | Problem] = {}
        self._agent = agent
        self._model_store = model_store
        self._background = background
        self._status = Status()
        self._specs: dict[str, ModelSpec] = {}
        self._checked: set[str] = set()
        self._unreadable: set[str] = set()
        self._wanted: list[str] = []
        self._working_on: str | None = None
        self._job = BackgroundJob()
        agent.changed.connect(self._check_next)
        model_store.token_changed.connect(self.retry)

    def may_fit(self, variant: ModelVariant) -> bool:
        """False if it is known not to, or its weights alone are larger than all the memory."""
        if result := self.results.get(variant.ref):
            return result.fits if isinstance(result, Fit) else result.code == "token"
        usable_bytes = sum(node.usable_bytes or 0 for node in self._agent.status.nodes)
        return not isinstance(variant, CatalogueVariant) or variant.about_bytes < usable_bytes

    def set_models(self, refs: Iterable[str]) -> None:
        """Check these models, in this order, and stop checking any others."""
        self._wanted = list(refs)
        if self._working_on not in self._wanted:
            self._job.cancel()
            self._working_on = None
        self._check_next()

    def retry(self) -> None:
        """Retry the models whose specs could not be read."""
        self.results = {
            ref: each for ref, each in self.results.items() if ref not in self._unreadable
        }
        self._unreadable = set()
        self.retrying.emit()
        self._check_next()
        self.changed.emit()

    def _check_next(self) -> None:
        status = self._agent.status
        if self._agent.phase == "lost" and (unknown := set(self._wanted) - self.results.keys()):
            self.results |= dict.fromkeys(unknown, _NOT_CONNECTED)
            self.changed.emit()
        if self._working_on or not (self._wanted and status.nodes):
            return
        if not same_for_fit(status, self._status):
            self._status, self._checked = status, set()
        done = self._checked | self._unreadable
        if ref := next((ref for ref in self._wanted if ref not in done), None):
            self._working_on, self._job = ref, self._start(ref)

    def _start(self, ref: str) -> BackgroundJob:
        """A downloaded model's spec comes from its own files, since profiles are keyed by them."""
        compute, copies = self._background.compute, self._model_store.copies.get(ref)
        if spec := self._specs.get(ref):
            check, finish = partial(fit_of, spec, self._status), partial(self._on_checked, ref)
            return compute(check, finish, lambda problems: finish(problems[0]))
        outcomes = partial(self._on_spec, ref), partial(self._fail, ref)
        if (listed := find_variant(ref)) and not (copies and copies.whole_on):
            return compute(partial(describe_variant, *listed), *outcomes)
        return self._agent.describe(ref, *outcomes)

    def _on_spec(self, ref: str, spec: ModelSpec) -> None:
        self._specs[ref], self._working_on = spec, None
        self._check_next()

    def _fail(self, ref: str, problems: Problems) -> None:
        self._unreadable.add(ref)
        self._show(ref, problems[0])

    def _on_checked(self, ref: str, result: Fit | Problem) -> None:
        self._checked.add(ref)
        self._show(ref, result)

    def _show(self, ref: str, result: Fit | Problem) -> None:
        self.results[ref], self._working_on = result, None
        self._check_next()
        self.changed.emit()
