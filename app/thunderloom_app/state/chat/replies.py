"""Generates the pending replies of every chat, whether or not that chat is open."""

from dataclasses import dataclass
from functools import partial

from pydantic import ValidationError
from PySide6.QtCore import QObject, Signal

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.request import (
    Finished,
    Interrupted,
    Prefill,
    ReplyEvent,
    Result,
    Token,
)
from thunderloom.domain.sampling import Sampling
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, Problems, ignore
from thunderloom_app.state.chat.chat import Chat
from thunderloom_app.state.chat.history import ChatHistory
from thunderloom_app.state.chat.prompt import reply_request
from thunderloom_app.state.chat.turn import ChatTurn
from thunderloom_app.state.deployments import DeploymentList


@dataclass(eq=False)
class StreamingReply:
    chat_id: str
    begun: ChatTurn  # as it was before this request added to it
    turn: ChatTurn
    deployment_id: str
    request_id: str
    sampling: Sampling
    job: BackgroundJob
    sequence: int = 0
    prefill: Prefill | None = None  # None while it waits in the queue
    interruption: Problem | None = None  # why it is paused, until it resumes

    @property
    def new_tokens(self) -> int:
        return self.turn.completion_tokens - self.begun.completion_tokens


class Replies(QObject):
    """A pending reply starts once its model runs and the replies before it have ended."""

    progressed = Signal(str)  # a chat's id

    def __init__(
        self, agent: AgentState, deployments: DeploymentList, history: ChatHistory
    ) -> None:
        super().__init__()
        self.running: list[StreamingReply] = []
        self._agent = agent
        self._deployments = deployments
        self._history = history
        history.chat_changed.connect(self.start_pending)
        deployments.changed.connect(self.start_pending)

    def of(self, chat_id: str) -> list[StreamingReply]:
        return [reply for reply in self.running if reply.chat_id == chat_id]

    def deployment_of(self, model: str | None) -> Deployment | None:
        return next((each for each in self._deployments.all if each.model == model), None)

    def start_pending(self) -> None:
        while ready := self._next_ready():
            self._start(*ready)

    def stop(self, reply: StreamingReply) -> None:
        """Ask the engine to cancel the reply, so that its final timings still arrive."""
        if reply.new_tokens:
            self._agent.call(
                lambda client: client.cancel(reply.deployment_id, reply.request_id),
                ignore,
                lambda _: self._finish(reply, finish_reason="cancelled"),
            )
        else:
            self._finish(reply, finish_reason="cancelled")

    def end(self, chat_id: str, turn: ChatTurn) -> None:
        """End a running or waiting reply at once, keeping its text so far."""
        if running := [reply for reply in self.of(chat_id) if reply.turn.id == turn.id]:
            self._finish(running[0], finish_reason="cancelled")
        else:
            self._settle(chat_id, turn.changed(finish_reason="cancelled"))

    def _next_ready(self) -> tuple[Chat, ChatTurn, Deployment] | None:
        running = {(reply.chat_id, reply.turn.id) for reply in self.running}
        for chat in self._history.loaded:
            for turn in chat.pending:
                deployment = self.deployment_of(turn.model)
                if (
                    (chat.id, turn.id) not in running
                    and deployment
                    and deployment.takes_requests
                    and not any(earlier.is_pending for earlier in chat.path_to(turn.parent))
                ):
                    return chat, turn, deployment
        return None

    def _start(self, chat: Chat, turn: ChatTurn, deployment: Deployment) -> None:
        try:
            request = reply_request(chat, turn, sees_pictures=deployment.sees_pictures)
        except ValidationError as error:
            self._settle(chat.id, turn.changed(error=str(ThunderloomError.invalid(error))))
            return
        reply = StreamingReply(
            chat.id, turn, turn, deployment.id, request.id, request.sampling, BackgroundJob()
        )
        self.running.append(reply)
        reply.job = self._agent.stream(
            lambda client: client.generate(deployment.id, request),
            partial(self._on_event, reply),
            partial(self._on_end, reply),
        )
        self.progressed.emit(chat.id)

    def _on_event(self, reply: StreamingReply, event: ReplyEvent) -> None:
        turn = reply.turn
        reply.interruption = event.problem if isinstance(event, Interrupted) else None
        match event:
            case Prefill():
                reply.prefill = event
                reply.turn = turn.changed(prompt_tokens=turn.prompt_tokens or event.prompt_tokens)
            case Token():
                reply.turn = turn.changed(
                    text=turn.text + event.text,
                    reasoning=turn.reasoning + event.reasoning,
                    completion_tokens=turn.completion_tokens + 1,
                    logprobs=(*turn.logprobs, event.logprob) if event.logprob else turn.logprobs,
                )
            case Finished():
                reply.turn = _completed(reply.begun, event.result)
                is_last = event.sequence + 1 >= reply.sampling.num_sequences
                if is_last or event.result.finish_reason == "cancelled":
                    self._finish(reply)
                else:
                    self._begin_alternative(reply)
                return
        if chat := self._history.get(reply.chat_id):
            self._history.put(chat.with_turn(reply.turn), save_now=False)
        self.progressed.emit(reply.chat_id)

    def _begin_alternative(self, reply: StreamingReply) -> None:
        done = reply.turn
        reply.begun = reply.turn = ChatTurn(
            role="assistant", parent=done.parent, model=done.model, is_pending=True
        )
        reply.sequence += 1
        if chat := self._history.get(reply.chat_id):
            finished = chat.with_turn(done.changed(is_pending=False))
            self._history.put(finished.with_added([reply.turn]))

    def _on_end(self, reply: StreamingReply, problems: Problems) -> None:
        is_too_long = any(problem.code == "too_long" for problem in problems)
        error = "\n".join(p.cause if is_too_long else str(p) for p in problems)
        self._finish(
            reply,
            error=error or "The reply ended early. Try again.",
            is_too_long=is_too_long and not reply.turn.has_output,
        )

    def _finish(self, reply: StreamingReply, **fields: object) -> None:
        if reply in self.running:
            reply.job.cancel()
            self.running.remove(reply)
            self._settle(reply.chat_id, reply.turn.changed(**fields))

    def _settle(self, chat_id: str, turn: ChatTurn) -> None:
        """A version that was stopped before it had a word gives way to the others."""
        if chat := self._history.get(chat_id):
            chat = chat.with_turn(turn.changed(is_pending=False))
            is_empty = turn.finish_reason == "cancelled" and not turn.has_output
            if is_empty and len(chat.versions(turn.parent)) > 1 and not chat.versions(turn.id):
                chat = chat.without(turn.id)
            elif turn.error and len(chat.versions(turn.id)) == 0 and _follows_shown(chat, turn):
                chat = chat.showing(turn.id)
            self._history.put(chat)


def _follows_shown(chat: Chat, turn: ChatTurn) -> bool:
    """Whether `turn` is a version of the last reply that is shown."""
    return chat.turns[-1].parent == turn.parent


def _completed(begun: ChatTurn, result: Result) -> ChatTurn:
    return begun.changed(
        text=begun.text + result.text,
        reasoning=begun.reasoning + result.reasoning,
        logprobs=begun.logprobs + result.logprobs,
        prompt_tokens=begun.prompt_tokens or result.prompt_tokens,
        completion_tokens=begun.completion_tokens + result.completion_tokens,
        time_to_first_token_ms=begun.time_to_first_token_ms or result.time_to_first_token_ms,
        tokens_per_second=result.tokens_per_second or begun.tokens_per_second,
        finish_reason=result.finish_reason,
    )
