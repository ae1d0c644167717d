"""A request's session, on the Mac that was asked. It keeps the tokens so far. Pure.

A worker's crash, a change of plan, a lost coordinator and a client that stopped reading are all the
same to it: it submits another attempt, with those tokens.
"""

from collections.abc import Callable

from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.request import Interrupted, Prefill, ReplyEvent, Request, Token
from thunderloom.protocol.peer import Attempt, AttemptEvent, Dispatched, Retry
from thunderloom.protocol.worker import Ended, ResumeState
from thunderloom.serving.results import ResultBuilder
from thunderloom.serving.router import MAX_CRASHES

NOT_DEPLOYED = Problem(
    code="stopped", cause="The model was stopped.", fix="Run it again to continue."
)


class Session:
    def __init__(self, request: Request, now_s: float) -> None:
        self.is_finished = False
        self._request = request
        self._streams = request.sampling.num_beams == 1
        self._builder = ResultBuilder(now_s, self._streams)
        self._attempts = self._crashes = 0
        self._weights: str | None = None  # of the current attempt's replica
        self._weights_used: str | None = None  # that made the tokens so far
        self._explained: Problem | None = None
        self._delivered = self._repeats = 0  # a beam search starts again, and repeats its events

    def next_attempt(self, deployment_id: str, now_s: float) -> Attempt:
        self._attempts += 1
        self._repeats = 0 if self._streams else self._delivered
        return Attempt(
            deployment=deployment_id,
            request=self._request,
            resume=self._builder.resume_state(now_s) if self._streams else ResumeState(),
            is_retry=self._attempts > 1,
            weights=self._weights_used,
            crashes=self._crashes,
        )

    def receive(
        self, event: AttemptEvent, plan: Callable[[], Plan], now_s: float
    ) -> ReplyEvent | None:
        """The event for the client, if any."""
        match event:
            case Token() | Ended() if self._repeats:
                self._repeats -= 1
            case Token():
                self._delivered += 1
                self._crashes, self._explained, self._weights_used = 0, None, self._weights
                self._builder.add(event, now_s)
                return event
            case Ended():
                self._delivered += 1
                finished = self._builder.finish(event, plan(), now_s)
                self.is_finished = finished.sequence + 1 == self._request.sampling.num_sequences
                return finished
            case Prefill():
                self._builder.add(event, now_s)
                return event
            case Dispatched():
                self._weights, self._explained = event.weights, None
            case Retry(fault=Problem() as fault):
                self._count_crash(fault)
                return self._explain(fault)
            case Interrupted():
                return self._explain(event.problem)
        return None

    def cancel(self, plan: Plan, now_s: float) -> ReplyEvent:
        self.is_finished = True
        return self._builder.finish(Ended(reason="cancelled"), plan, now_s)

    def _explain(self, problem: Problem) -> Interrupted | None:
        is_news, self._explained = problem != self._explained, problem
        return Interrupted(problem=problem) if is_news else None

    def _count_crash(self, fault: Problem) -> None:
        """A request that keeps crashing the workers fails, so that the others can finish."""
        self._crashes += fault.code != "unreachable"
        if self._crashes == MAX_CRASHES:
            cause = (
                f"The workers failed {MAX_CRASHES} times in a row on this request. {fault.cause}"
            )
            fix = "Shorten or change it. If it is an ordinary one, report it with the diagnostics."
            raise ThunderloomError(fault.model_copy(update={"cause": cause, "fix": fix}))
