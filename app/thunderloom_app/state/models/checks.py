"""The result of `models check` for the selected model."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.model_check import FEATURES, ModelCheck
from thunderloom.domain.problem import Problem
from thunderloom.models.catalogue import find_variant
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob
from thunderloom_app.state.models.fits import ModelFits
from thunderloom_app.state.models.store import ModelStoreState

# "unchecked" is a catalogue model that is not stored: browsing must not need the network.
Outcome = ModelCheck | Problem | Literal["checking", "unchecked"]


@dataclass(frozen=True)
class Badge:
    text: str
    details: str
    kind: Literal["loads", "refused", "feature", "unused", "waiting", "failed"]


def badges_of(outcome: Outcome) -> list[Badge]:
    if outcome == "checking":
        return [Badge("Checking…", "Reading its config, headers and chat template.", "waiting")]
    if outcome == "unchecked":
        details = "Check its files on Hugging Face to see what it can do. No weights are fetched."
        return [Badge("In the catalogue", details, "waiting")]
    if isinstance(outcome, Problem):
        return [Badge("Not checked", str(outcome), "failed")]
    if not outcome.loads:
        return [Badge("Cannot load", "\n".join(map(str, outcome.problems)), "refused")]
    features = (feature for name, feature in FEATURES.items() if outcome.has(name))
    return [
        Badge("Loads", "Its config, weights and tokenizer are of kinds that run.", "loads"),
        *[Badge("Embeddings", "It turns texts into vectors.", "feature")] * outcome.embedding,
        *(
            Badge(each.title, each.present, "feature")
            if each.is_used
            else Badge(f"{each.title} (not used)", each.present, "unused")
            for each in features
        ),
    ]


class ModelChecks(QObject):
    changed = Signal()

    def __init__(self, agent: AgentState, model_store: ModelStoreState, fits: ModelFits) -> None:
        super().__init__()
        self._agent = agent
        self._model_store = model_store
        self._fits = fits
        self._results: dict[str, ModelCheck | Problem] = {}
        self._working_on: str | None = None
        self._job = BackgroundJob()
        fits.retrying.connect(self._forget)

    def outcome(self, ref: str) -> Outcome:
        if result := self._results.get(ref):
            return result
        if self._working_on == ref:
            return "checking"
        problem = self._fits.results.get(ref)
        if isinstance(problem, Problem) and problem.code not in ("plan", "embedding"):
            if problem.code == "model":
                return ModelCheck(model=ref, loads=False, problems=(problem,))
            return problem
        copies = self._model_store.copies.get(ref)
        return "unchecked" if find_variant(ref) and not (copies and copies.whole_on) else "checking"

    def select(self, ref: str | None) -> None:
        """Check this model once its fit is known, when the agent has its headers in memory."""
        if self._working_on != ref:
            self._cancel()
            if ref and ref in self._fits.results and self.outcome(ref) == "checking":
                self.check(ref)

    def check(self, ref: str) -> None:
        self._cancel()
        self._results.pop(ref, None)
        finish = partial(self._finish, ref)
        self._working_on = ref
        self._job = self._agent.call(
            lambda client: client.check_model(ref), finish, lambda problems: finish(problems[0])
        )
        self.changed.emit()

    def _finish(self, ref: str, result: ModelCheck | Problem) -> None:
        self._results[ref], self._working_on = result, None
        self.changed.emit()

    def _cancel(self) -> None:
        self._job.cancel()
        self._working_on = None

    def _forget(self) -> None:
        """A folder may have been mended, or a token added."""
        self._cancel()
        self._results = {}
