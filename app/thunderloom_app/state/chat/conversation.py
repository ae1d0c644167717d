"""The open chat, and what the user can do to it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.deployment import Deployment
from thunderloom_app.state.chat.chat import Chat, ChatSettings
from thunderloom_app.state.chat.history import ChatHistory
from thunderloom_app.state.chat.replies import Replies, StreamingReply
from thunderloom_app.state.chat.turn import ROOT, ChatTurn, Draft
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.state.files import StoredFile
from thunderloom_app.state.models.on_demand import OnDemandModels
from thunderloom_app.state.settings.preferences import Preferences
from thunderloom_app.state.throttle import Throttle

_REDRAW_MS = 40
_MAX_UNDO = 50


@dataclass(frozen=True)
class Deletion:
    chat: Chat  # as it was
    turn_id: str | None = None  # None: the whole chat


class Conversation(QObject):
    """Turns are named by their position in the path that is shown."""

    changed = Signal()
    typed = Signal()  # only the draft's text has changed

    def __init__(
        self,
        deployments: DeploymentList,
        on_demand: OnDemandModels,
        history: ChatHistory,
        replies: Replies,
        preferences: StoredFile[Preferences],
    ) -> None:
        super().__init__()
        self.deletions: list[Deletion] = []
        self.offers_undo = False  # from a deletion until the user moves on
        self.replies = replies
        self.on_demand = on_demand
        self._deployments = deployments
        self._history = history
        self._preferences = preferences
        self._opened = self._blank()  # stands for the open chat until it has something to save
        self._wanted = ""  # the chat that was last asked for, which may still be loading
        self._redraw = Throttle(self, _REDRAW_MS, self.changed.emit)
        history.open_id = self._opened.id
        history.chat_changed.connect(self._on_chat_changed)
        replies.progressed.connect(self._on_progress)
        deployments.changed.connect(self._on_deployments_changed)
        on_demand.changed.connect(self._on_deployments_changed)

    @property
    def chat(self) -> Chat:
        return self._history.get(self._opened.id) or self._opened

    @property
    def reply(self) -> StreamingReply | None:
        return next(iter(self.replies.of(self._opened.id)), None)

    @property
    def model(self) -> str | None:
        """The chat's own model. One that has none yet takes the active deployment's."""
        active = self._deployments.active
        return self.chat.model or (active.model if active else None)

    @property
    def deployment(self) -> Deployment | None:
        return self.replies.deployment_of(self.model)

    @property
    def is_loadable(self) -> bool:
        """Whether its model is stored and not running, so that sending a message loads it."""
        is_up = self.deployment is not None and self.deployment.is_live
        return self.model in self.on_demand.chat_models and not is_up

    @property
    def sees_pictures(self) -> bool:
        known = self.deployment, self.on_demand.chat_models.get(self.model or "")
        return any(each and each.sees_pictures for each in known)

    @property
    def can_send(self) -> bool:
        is_on_its_way = self.is_loadable or self.model in self.on_demand.progress
        return is_on_its_way or (self.deployment is not None and self.deployment.takes_requests)

    def start(self) -> None:
        """Reopen the last chat, and take up the replies that quitting cut short."""

        def reopen(chat: Chat) -> None:
            if not self._wanted and self._history.get(self._opened.id) is None:
                self.open(chat)

        if last := self._preferences.value.open_chat:
            self._history.use(last, reopen)
        self._history.read(
            lambda store: store.load_pending(), lambda _: self.replies.start_pending()
        )

    def new(self) -> None:
        self.open(self._blank())

    def open(self, chat: Chat) -> None:
        left = self._history.get(self._opened.id)
        if left and left.id != chat.id and self._is_blank(left):
            self._history.delete(left.id)
        self._opened, self._wanted, self._history.open_id = chat, chat.id, chat.id
        self._history.save()
        self._preferences.update(open_chat=chat.id)
        self.changed.emit()

    def open_saved(
        self, chat_id: str, turn_id: str = "", done: Callable[[], object] = lambda: None
    ) -> None:
        """Open a chat, on the path through `turn_id` if that is given."""

        def show(chat: Chat) -> None:
            if self._wanted == chat_id:
                self.open(chat)
                if turn_id:
                    self._put(chat.showing(turn_id))
                done()

        self._wanted = chat_id
        self._history.use(chat_id, show)

    def update(self, chat_id: str, **fields: object) -> None:
        """Change any chat, such as to rename it."""
        if chat_id == self._opened.id:
            self._put(self.chat.changed(**fields))
        else:
            self._history.use(chat_id, lambda chat: self._history.put(chat.changed(**fields)))

    def configure(self, settings: ChatSettings) -> None:
        self._put(self.chat.changed(settings=settings))

    def choose_model(self, model: str) -> None:
        """It is loaded if need be, and also answers the messages that are still waiting."""
        self.on_demand.load(model)
        chat = self.chat.changed(model=model)
        running = {reply.turn.id for reply in self.replies.of(chat.id)}
        for turn in chat.pending:
            if turn.id not in running and not turn.has_output:
                chat = chat.with_turn(turn.changed(model=model))
        self._put(chat)

    def type(self, text: str) -> None:
        chat = self.chat
        if text != chat.draft.text:
            draft = chat.draft.model_copy(update={"text": text})
            self._put(chat.with_draft(draft, chat.editing), save_now=False)
            self.typed.emit()

    def change_draft(self, then: Chat, change: Callable[[Draft], Draft]) -> None:
        """Change the draft that `then` had in the composer. It may have been left since."""

        def apply(found: list[Chat]) -> None:
            if found or self._is_blank(then):  # a blank chat is never saved
                chat = found[0] if found else then
                draft = change(chat.drafts.get(then.editing, Draft()))
                self._put(chat.with_draft(draft, then.editing))

        if then.id == self._opened.id:
            apply([self.chat])
        else:
            self._history.find(then.id, apply)

    def edit(self, position: int) -> None:
        """Put a message in the composer, with any changes that were made to it and not sent."""
        chat = _without_unchanged_edit(self.chat)
        turn = chat.turns[position]
        draft = chat.drafts.get(turn.id) or turn.draft
        self._put(chat.with_draft(draft, turn.id).changed(editing=turn.id))

    def end_edit(self) -> None:
        self._put(_without_unchanged_edit(self.chat))

    def send(self, draft: Draft | None = None) -> None:
        """Send the composer's draft. `draft` is the same with its attachments' token counts."""
        chat = self.chat
        draft = draft or chat.draft
        if not (draft.can_be_sent and self.can_send):
            return
        edited, turns = chat.turn(chat.editing), chat.turns
        parent = edited.parent if edited else turns[-1].id if turns else ROOT
        text = draft.text.strip("\n").rstrip()
        message = ChatTurn(role="user", parent=parent, text=text, attachments=draft.attachments)
        chat = chat.with_draft(Draft(), chat.editing).changed(editing="").with_added([message])
        self._ask(chat, message.id)

    def regenerate(self, position: int = -1) -> None:
        """Add a version of a reply, or answer a message that has none."""
        if self.can_send and (turns := self.chat.turns):
            turn = turns[position]
            self._ask(self.chat, turn.id if turn.role == "user" else turn.parent)

    def continue_reply(self) -> None:
        last = self.chat.turns[-1]
        if last.can_continue:
            model = last.model or self.model
            resumed = last.changed(is_pending=True, finish_reason=None, error=None, model=model)
            self.on_demand.load(model)
            self._put(self.chat.with_turn(resumed))

    def step_version(self, position: int, step: int) -> None:
        chat = self.chat
        turn = chat.turns[position]
        versions = [each.id for each in chat.versions(turn.parent)]
        index = max(0, min(versions.index(turn.id) + step, len(versions) - 1))
        self._put(chat.showing(versions[index]))

    def stop(self) -> None:
        """Stop the chat's running replies, or if there are none, those that wait."""
        if running := self.replies.of(self._opened.id):
            for reply in running:
                self.replies.stop(reply)
        else:
            self._end_all(self.chat.id, self.chat.pending)

    def delete_turn(self, position: int) -> None:
        """Delete this version of a turn, with all that follows it."""
        turn_id = self.chat.turns[position].id
        self._end_all(self.chat.id, self.chat.branch(turn_id))
        if self.chat.turn(turn_id):
            self._remember(Deletion(self.chat, turn_id))
            self._put(self.chat.without(turn_id))

    def delete(self, chat_id: str) -> None:
        def remove(chat: Chat) -> None:
            self._end_all(chat_id, chat.pending)
            self._remember(Deletion(self._history.get(chat_id) or chat))
            self._history.delete(chat_id)
            if chat_id == self._opened.id:
                self.new()
            self.changed.emit()

        self._history.use(chat_id, remove)

    def undo_delete(self) -> None:
        deletion, self.offers_undo = self.deletions.pop(), False
        before, turn_id = deletion.chat, deletion.turn_id

        def restore(found: list[Chat]) -> None:
            turns = before.branch(turn_id) if turn_id else before.all_turns
            chat = found[0].with_added(turns) if found else before
            self._history.put(chat.showing(turn_id) if turn_id else chat)
            self.open(self._history.get(chat.id) or chat)

        self._history.find(before.id, restore)

    def dismiss_undo(self) -> None:
        self.offers_undo = False
        self.changed.emit()

    def _ask(self, chat: Chat, question_id: str) -> None:
        self.offers_undo = False
        self.on_demand.load(self.model)
        reply = ChatTurn(role="assistant", parent=question_id, model=self.model, is_pending=True)
        left_out = min(chat.left_out, len(chat.path_to(question_id)) - 1)
        chat = chat.changed(model=self.model, updated_s=time.time(), left_out=left_out)
        self._put(chat.with_added([reply]).showing(reply.id))

    def _end_all(self, chat_id: str, turns: list[ChatTurn]) -> None:
        for turn in reversed(turns):  # so that ending one does not start the next
            if turn.is_pending:
                self.replies.end(chat_id, turn)

    def _remember(self, deletion: Deletion) -> None:
        self.deletions = [*self.deletions, deletion][-_MAX_UNDO:]
        self.offers_undo = True

    def _put(self, chat: Chat, *, save_now: bool = True) -> None:
        if chat.id == self._opened.id and self._is_blank(chat) and not self._history.get(chat.id):
            self._opened = chat
            self.changed.emit()
        else:
            self._history.put(chat, save_now=save_now)
            self._preferences.update(open_chat=self._opened.id)

    def _blank(self) -> Chat:
        return Chat(settings=self._preferences.value.chat, updated_s=time.time())

    def _is_blank(self, chat: Chat) -> bool:
        """Whether nothing was typed into it."""
        usual_prompts = "", self._preferences.value.chat.system_prompt
        has_own_prompt = chat.settings.system_prompt not in usual_prompts
        return not (chat.all_turns or chat.drafts or chat.name or has_own_prompt)

    def _on_chat_changed(self, chat_id: str) -> None:
        if chat_id == self._opened.id:
            self.changed.emit()

    def _on_progress(self, chat_id: str) -> None:
        if chat_id == self._opened.id:
            self._redraw.request()

    def _on_deployments_changed(self) -> None:
        if self.reply:
            self._redraw.request()  # so that no frame draws both a status and tokens
        else:
            self.changed.emit()


def _without_unchanged_edit(chat: Chat) -> Chat:
    turn = chat.turn(chat.editing)
    if turn and chat.draft == turn.draft:
        chat = chat.with_draft(Draft(), turn.id)
    return chat.changed(editing="")
