"""The open chat, and the reply that is streaming into it."""

from dataclasses import dataclass

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.problem import Problem
from thunderloom.domain.request import Finished, Interrupted, Prefill, ReplyEvent, Token
from thunderloom.domain.sampling import Sampling
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, Problems, ignore
from thunderloom_app.state.chat.chat import Chat, ChatSettings, ChatTurn
from thunderloom_app.state.chat.history import ChatHistory
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.state.throttle import Throttle

_REDRAW_MS = 40
_AUTOSAVE_MS = 3000  # a crash loses at most this much of a reply


@dataclass
class StreamingReply:
    deployment_id: str
    request_id: str
    job: BackgroundJob
    sampling: Sampling
    prefill: Prefill | None = None  # None while it waits in the queue
    interruption: Problem | None = None  # why it is paused, until it resumes


class Conversation(QObject):
    changed = Signal()

    def __init__(
        self,
        agent: AgentState,
        deployments: DeploymentList,
        history: ChatHistory,
        settings: ChatSettings,
    ) -> None:
        super().__init__()
        self.chat = Chat(settings=settings)
        self.reply: StreamingReply | None = None  # streams into the chat's last turn
        self._agent = agent
        self._deployments = deployments
        self._history = history
        self._redraw = Throttle(self, _REDRAW_MS, self.changed.emit)
        self._autosave = Throttle(self, _AUTOSAVE_MS, self._save)
        history.deleted.connect(self._on_chat_deleted)
        deployments.changed.connect(self._on_deployments_changed)

    @property
    def can_send(self) -> bool:
        deployment = self._deployments.active
        return self.reply is None and deployment is not None and deployment.takes_requests

    @property
    def _streaming_turn(self) -> ChatTurn:
        """The alternative that is streaming. They arrive in order, so it is the last."""
        return self.chat.turns[-1].alternatives[-1]

    def open(self, chat: Chat) -> None:
        if chat.id != self.chat.id:
            self.interrupt()
            self.chat = chat
            self.changed.emit()

    def configure(self, settings: ChatSettings) -> None:
        self.chat = self.chat.model_copy(update={"settings": settings})
        self._save()
        self.changed.emit()

    def send(self, text: str, replacing: int | None = None) -> None:
        """`replacing` is the index of a user turn to replace. All later turns are dropped."""
        self._generate(*self.chat.turns[:replacing], ChatTurn(role="user", text=text))

    def regenerate(self) -> None:
        if len(self.chat.turns) > 1:
            self._generate(*self.chat.turns[:-1])

    def step_alternative(self, index: int, step: int) -> None:
        """Show another alternative of a reply. The chat continues from the one shown."""
        turn = self.chat.turns[index]
        self.chat = self.chat.with_turn(
            index, ChatTurn.showing(turn.alternatives, turn.position + step)
        )
        self._save()
        self.changed.emit()

    def stop(self) -> None:
        """Ask the engine to cancel the reply, so that its final timings still arrive."""
        reply = self.reply
        if reply and self._streaming_turn.completion_tokens:
            self._agent.call(
                lambda client: client.cancel(reply.deployment_id, reply.request_id),
                ignore,
                lambda _: self.interrupt() if self.reply is reply else None,
            )
        else:
            self.interrupt()

    def interrupt(self) -> None:
        """End the reply at once, keeping the text so far."""
        if self.reply:
            self._finish(finish_reason="cancelled")

    def _generate(self, *turns: ChatTurn) -> None:
        deployment = self._deployments.active
        if deployment is None or not self.can_send:
            return
        request = self.chat.with_turns(*turns).request()
        self.chat = self.chat.with_turns(*turns, ChatTurn(role="assistant", model=deployment.model))
        job = self._agent.stream(
            lambda client: client.generate(deployment.id, request), self._on_event, self._on_end
        )
        self.reply = StreamingReply(deployment.id, request.id, job, request.sampling)
        self._save()
        self.changed.emit()

    def _on_deployments_changed(self) -> None:
        if self.reply:
            self._redraw.request()  # so that no frame draws both a status and tokens
        else:
            self.changed.emit()

    def _on_event(self, event: ReplyEvent) -> None:
        turn = self._streaming_turn
        if self.reply:
            self.reply.interruption = event.problem if isinstance(event, Interrupted) else None
        match event:
            case Prefill() if self.reply:
                self.reply.prefill = event
                self._update_streaming_turn(prompt_tokens=event.prompt_tokens)
            case Token():
                self._update_streaming_turn(
                    text=turn.text + event.text,
                    reasoning=turn.reasoning + event.reasoning,
                    completion_tokens=turn.completion_tokens + 1,
                    logprobs=(*turn.logprobs, event.logprob) if event.logprob else turn.logprobs,
                )
                self._autosave.request()
            case Finished() if self.reply:
                self._update_streaming_turn(
                    **{key: value for key, value in event.result if key in ChatTurn.model_fields}
                )
                is_last = event.sequence + 1 >= self.reply.sampling.num_sequences
                if is_last or event.result.finish_reason == "cancelled":
                    self._finish()
                else:
                    following = ChatTurn(
                        role="assistant", model=turn.model, prompt_tokens=turn.prompt_tokens
                    )
                    self._set_alternatives(*self.chat.turns[-1].alternatives, following)
        self._redraw.request()

    def _on_end(self, problems: Problems) -> None:
        self._finish(error="\n".join(map(str, problems)) or "The reply ended early. Try again.")

    def _finish(self, **fields: object) -> None:
        if self.reply:
            self.reply.job.cancel()
        self.reply = None
        self._update_streaming_turn(**fields)
        *earlier, last = self.chat.turns[-1].alternatives
        if last.error:
            self.chat = self.chat.with_turn(-1, ChatTurn.showing([*earlier, last], len(earlier)))
        elif earlier and last.finish_reason == "cancelled" and not last.completion_tokens:
            self._set_alternatives(*earlier)
        self._save()
        self.changed.emit()

    def _update_streaming_turn(self, **fields: object) -> None:
        *earlier, last = self.chat.turns[-1].alternatives
        self._set_alternatives(*earlier, last.model_copy(update=fields))

    def _set_alternatives(self, *alternatives: ChatTurn) -> None:
        self.chat = self.chat.with_turn(
            -1, ChatTurn.showing(alternatives, self.chat.turns[-1].position)
        )

    def _save(self) -> None:
        self._autosave.stop()
        if self.chat.turns:
            self._history.save(self.chat)

    def _on_chat_deleted(self, chat_id: str) -> None:
        if chat_id == self.chat.id:
            self.open(Chat(settings=self.chat.settings))
