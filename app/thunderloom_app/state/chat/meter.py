"""How much of the model's context the open chat and its draft take, and what to do when it is full.

The earlier turns, the typed text and each attachment are counted apart, so that typing does not
send the whole chat to the model again. Until the model has counted a part, it is estimated.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import TYPE_CHECKING

from pydantic import ValidationError
from PySide6.QtCore import QObject, QTimer, Signal

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Message, Request
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, Problems, ignore
from thunderloom_app.state.chat.chat import Chat
from thunderloom_app.state.chat.conversation import Conversation
from thunderloom_app.state.chat.prompt import chat_request, sent_turns, turns_before_draft
from thunderloom_app.state.chat.turn import Attachment, ChatTurn, Draft

if TYPE_CHECKING:
    from thunderloom.protocol.client import Client

_COUNT_AFTER_MS = 300
_CHARACTERS_PER_TOKEN = 4  # of English, for estimates
_MIN_REPLY_TOKENS = 16  # with less room than this, the context counts as full
_KEPT_FRACTION = 0.5  # of the context, after old turns are left out
_FILLER = Message(role="user", content=".")  # stands for the draft: some templates refuse none


@dataclass(frozen=True)
class Usage:
    tokens: int
    draft_tokens: int
    context_tokens: int
    is_estimate: bool

    @property
    def is_full(self) -> bool:
        return self.tokens + self._reply_tokens > self.context_tokens

    @property
    def is_draft_too_long(self) -> bool:
        return self.draft_tokens + self._reply_tokens > self.context_tokens

    @property
    def _reply_tokens(self) -> int:
        return min(_MIN_REPLY_TOKENS, self.context_tokens // 8)


@dataclass(frozen=True)
class _Part:
    key: Hashable
    estimate: int
    request: Callable[[], Request] | None  # None while it cannot be counted
    is_whole_prompt: bool = False
    characters: int = 0  # if it is the typed text


class ContextMeter(QObject):
    changed = Signal()

    def __init__(self, agent: AgentState, conversation: Conversation) -> None:
        super().__init__()
        self.problems: Problems = ()  # why the context could not be lengthened
        self._agent = agent
        self._conversation = conversation
        self._counts: dict[Hashable, int | None] = {}  # None: the model refused to count it
        self._max_contexts: dict[str, int | None] = {}  # by model
        self._last_typed = 0, 0  # characters and tokens, to estimate a text of about that length
        self._job: BackgroundJob | None = None
        self._timer = QTimer(self, singleShot=True, interval=_COUNT_AFTER_MS)
        self._timer.timeout.connect(self._count_next)
        conversation.changed.connect(lambda: self._timer.isActive() or self._timer.start())
        conversation.typed.connect(self._timer.start)

    @property
    def usage(self) -> Usage | None:
        """None while the chat's model is not running."""
        if not (deployment := self._deployment):
            return None
        parts = self._parts(deployment)
        counts = [self._counts.get(part.key) for part in parts]
        sizes = [p.estimate if n is None else n for p, n in zip(parts, counts, strict=True)]
        context = deployment.workload.context_tokens
        return Usage(sum(sizes), sum(sizes[1:]), context, None in counts)

    @property
    def counted_draft(self) -> Draft:
        draft = self._conversation.chat.draft
        files = (
            each.model_copy(update={"tokens": self.tokens_of(each)}) for each in draft.attachments
        )
        return draft.model_copy(update={"attachments": tuple(files)})

    @property
    def longer_context(self) -> int | None:
        """A context with room to go on, if the model allows one."""
        usage, model = self.usage, self._conversation.model
        if usage is None or model not in self._max_contexts:
            return None
        wanted = 1 << (max(usage.context_tokens, usage.tokens * 5 // 4)).bit_length()
        longer = min(wanted, self._max_contexts[model] or wanted)
        return longer if longer > max(usage.context_tokens, usage.tokens) else None

    def tokens_of(self, attachment: Attachment) -> int | None:
        return self._counts.get((self._conversation.model, attachment.id))

    def lengthen(self) -> None:
        """Change the deployment's context, on the same plan. Replies carry on meanwhile."""
        deployment, tokens = self._deployment, self.longer_context
        if deployment and tokens:
            request = deployment.request(deployment.plan)
            longer = request.model_copy(update={"context_tokens": tokens})
            self._report(())
            self._agent.call(lambda client: client.deploy(longer), ignore, self._report)

    def leave_out_old_turns(self) -> None:
        """Leave out as few as bring the prompt down to half of the context."""
        chat, deployment, usage = self._conversation.chat, self._deployment, self.usage
        if deployment and usage:
            room = int(usage.context_tokens * _KEPT_FRACTION) - usage.draft_tokens
            self._agent.call(
                partial(_fewest_to_leave_out, chat, deployment, room),
                lambda count: self._conversation.update(chat.id, left_out=count),
                self._report,
            )

    def dismiss(self) -> None:
        self._report(())

    @property
    def _deployment(self) -> Deployment | None:
        return self._conversation.deployment if self._conversation.can_send else None

    def _parts(self, deployment: Deployment) -> list[_Part]:
        """The earlier turns, and then the parts of the draft."""
        chat, model, sees = self._conversation.chat, deployment.model, deployment.sees_pictures
        path = turns_before_draft(chat)
        sent = sent_turns(path, chat.left_out)
        settings = chat.settings.system_prompt, chat.settings.thinking
        key = model, settings, *((turn.id, turn.completion_tokens) for turn in sent)
        whole = partial(chat_request, chat, path, _FILLER, sees_pictures=sees)
        is_growing = any(turn.is_pending for turn in sent)
        estimate = _estimate_turns(chat, sent, is_whole=len(sent) == len(path))
        parts = [_Part(key, estimate, None if is_growing else whole, is_whole_prompt=True)]
        for each in chat.draft.attachments:
            alone = Draft(attachments=(each,))
            parts.append(
                _Part((model, each.id), estimate_tokens(alone), partial(_request_of, alone, sees))
            )
        if text := chat.draft.text.strip():
            characters, tokens = self._last_typed
            if not characters / 2 < len(text) < characters * 2:
                characters, tokens = _CHARACTERS_PER_TOKEN, 1
            request = partial(_request_of, Draft(text=text), sees)
            estimate = ceil(len(text) * tokens / characters)
            parts.append(_Part((model, "typed", text), estimate, request, characters=len(text)))
        return parts

    def _count_next(self) -> None:
        deployment = self._deployment
        if self._job or deployment is None:
            return
        parts = self._parts(deployment)
        self._counts = {p.key: self._counts[p.key] for p in parts if p.key in self._counts}
        if part := next((p for p in parts if p.request and p.key not in self._counts), None):
            self._job = self._agent.call(
                partial(_count, part, deployment.id),
                partial(self._on_counted, part),
                lambda _: self._on_counted(part, None),
            )
        elif (usage := self.usage) and usage.is_full and deployment.model not in self._max_contexts:
            self._job = self._agent.describe(
                deployment.model,
                lambda spec: self._on_described(deployment.model, spec.max_context),
                lambda _: self._on_described(deployment.model, None),
            )

    def _on_counted(self, part: _Part, tokens: int | None) -> None:
        self._job, self._counts[part.key] = None, tokens
        if part.characters and tokens:
            self._last_typed = part.characters, tokens
        self.changed.emit()
        if not self._timer.isActive():
            self._count_next()

    def _on_described(self, model: str, max_context: int | None) -> None:
        self._job, self._max_contexts[model] = None, max_context
        self.changed.emit()
        self._count_next()

    def _report(self, problems: Problems) -> None:
        self.problems = problems
        self.changed.emit()


async def _count(part: _Part, deployment_id: str, client: "Client") -> int | None:
    try:
        request = part.request() if part.request else None
    except ValidationError:  # past a limit of requests, which sending it reports
        request = None
    if request is None:
        return None
    tokens = await client.count_tokens(deployment_id, request)
    if part.is_whole_prompt:
        return tokens - 1
    return tokens + 1 - await client.count_tokens(deployment_id, Request(messages=(_FILLER,)))


async def _fewest_to_leave_out(
    chat: Chat, deployment: Deployment, room_tokens: int, client: "Client"
) -> int:
    path = turns_before_draft(chat)
    starts = [at for at, turn in enumerate(path) if turn.role == "user" and at > chat.left_out]
    starts.append(len(path))
    low, high = 0, len(starts) - 1
    while low < high:
        middle = (low + high) // 2
        shorter = chat.changed(left_out=starts[middle])
        request = partial(
            chat_request, shorter, path, _FILLER, sees_pictures=deployment.sees_pictures
        )
        try:
            tokens = await _count(_Part(None, 0, request, True), deployment.id, client)
        except ThunderloomError as error:
            if error.is_fault:
                raise
            tokens = None  # too long even to count
        low, high = (middle + 1, high) if tokens is None or tokens > room_tokens else (low, middle)
    return starts[low]


def _request_of(draft: Draft, sees_pictures: bool) -> Request:
    return Request(messages=(draft.message(sees_pictures=sees_pictures),))


def estimate_tokens(message: Draft | ChatTurn) -> int:
    files = (a.tokens or len(a.text) / _CHARACTERS_PER_TOKEN for a in message.attachments)
    return ceil(len(message.text) / _CHARACTERS_PER_TOKEN + sum(files))


def _estimate_turns(chat: Chat, turns: Sequence[ChatTurn], *, is_whole: bool) -> int:
    """From the last reply's own figures, if its prompt had the same turns."""
    tokens = 0
    for turn in reversed(turns):
        if turn.prompt_tokens is not None and (is_whole or turn.is_pending):
            return tokens + turn.prompt_tokens + turn.completion_tokens
        tokens += estimate_tokens(turn)
    return tokens + ceil(len(chat.settings.system_prompt) / _CHARACTERS_PER_TOKEN)
