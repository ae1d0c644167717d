"""Works out whether each listed model fits the real Macs, one at a time, off the UI thread."""

from collections.abc import Iterable
from functools import partial

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import Problem
from thunderloom.domain.status import Status
from thunderloom.models.catalogue import find_variant
from thunderloom.models.weightless import describe_variant
from thunderloom.planner.fit import Fit, alike, fit_of
from thunderloom_app.state.agent import Agent
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, Problems
from thunderloom_app.state.library import Library

_NOT_CONNECTED = Problem(
    code="no_agent",
    cause="Whether this model fits is unknown.",
    fix="Start the agent to reach your Macs.",
)


class Fits(QObject):
    changed = Signal()

    def __init__(self, agent: Agent, library: Library, background: BackgroundRunner) -> None:
        super().__init__()
        # An old result stays visible until its replacement is ready.
        self.found: dict[str, Fit | Problem] = {}
        self._agent = agent
        self._library = library
        self._background = background
        self._status = Status()
        self._specs: dict[str, ModelSpec] = {}
        self._checked: set[str] = set()
        self._unreadable: set[str] = set()
        self._wanted: list[str] = []
        self._working_on: str | None = None
        self._job = BackgroundJob()
        agent.changed.connect(self._check_next)
        library.token_changed.connect(self.retry)

    def want(self, refs: Iterable[str]) -> None:
        """Check these models, in this order, and stop checking any others."""
        self._wanted = list(refs)
        if self._working_on not in self._wanted:
            self._job.cancel()
            self._working_on = None
        self._check_next()

    def retry(self) -> None:
        """Retry the models whose specs could not be read."""
        self.found = {ref: each for ref, each in self.found.items() if ref not in self._unreadable}
        self._unreadable = set()
        self._check_next()
        self.changed.emit()

    def _check_next(self) -> None:
        status = self._agent.status
        if self._agent.phase == "lost" and (unknown := set(self._wanted) - self.found.keys()):
            self.found |= dict.fromkeys(unknown, _NOT_CONNECTED)
            self.changed.emit()
        if self._working_on or not (self._wanted and status.nodes):
            return
        if not alike(status, self._status):
            self._status, self._checked = status, set()
        done = self._checked | self._unreadable
        if ref := next((ref for ref in self._wanted if ref not in done), None):
            self._working_on, self._job = ref, self._start(ref)

    def _start(self, ref: str) -> BackgroundJob:
        """A downloaded model's spec comes from its own files, since profiles are keyed by them."""
        compute, copies = self._background.compute, self._library.holdings.get(ref)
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
        self.found[ref], self._working_on = result, None
        self._check_next()
        self.changed.emit()
