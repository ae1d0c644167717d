"""What stands above the message field: why a message cannot be sent, and what can be undone."""

from collections.abc import Iterator

from PySide6.QtWidgets import QWidget

from thunderloom.models.catalogue import model_title
from thunderloom_app.state.app_state import AppState
from thunderloom_app.state.chat.conversation import Conversation
from thunderloom_app.state.chat.meter import Usage
from thunderloom_app.state.formatting import context_size
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row
from thunderloom_app.views.controls.notice import Notice, NoticeList


class ComposerNotices(QWidget):
    def __init__(self, state: AppState, commands: Commands) -> None:
        super().__init__()
        self._state = state
        self._commands = commands
        self._list = NoticeList()
        self.lengthen = Button.from_action(
            commands[Command.LENGTHEN_CONTEXT], "Longer", style="small"
        )
        self.leave_out = Button.from_action(
            commands[Command.LEAVE_OUT], "Leave Out Old Messages", style="small"
        )
        self._offers = as_widget(row(STRETCH, self.lengthen, self.leave_out, gap=6))
        self.setLayout(column(self._list, self._offers, gap=6))
        conversation, meter = state.conversation, state.context_meter
        commands.bind(
            {
                Command.LENGTHEN_CONTEXT: meter.lengthen,
                Command.LEAVE_OUT: meter.leave_out_old_turns,
                Command.INCLUDE_ALL: lambda: conversation.update(conversation.chat.id, left_out=0),
                Command.UNDO_DELETE: conversation.undo_delete,
            }
        )
        for signal in (
            conversation.changed,
            conversation.typed,
            meter.changed,
            state.attacher.changed,
        ):
            signal.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        conversation, meter = self._state.conversation, self._state.context_meter
        chat, usage, deployment = conversation.chat, meter.usage, conversation.deployment
        is_settled = deployment is not None and deployment.state == "ready"
        full = usage if usage and usage.is_full and is_settled and not chat.pending else None
        longer = meter.longer_context if full else None
        can_shorten = full and not full.is_draft_too_long and len(chat.turns) > chat.left_out
        notices = [*self._general(), *([_full_notice(full, longer)] if full else [])]
        self._list.set_items(notices)
        self.lengthen.set_caption(f"Use {context_size(longer)}" if longer else "Longer")
        self.lengthen.setVisible(bool(longer))
        self.leave_out.setVisible(bool(can_shorten))
        self._offers.setVisible(bool(longer or can_shorten))
        self.setVisible(bool(notices))
        self._commands.enable(
            {
                Command.LENGTHEN_CONTEXT: longer,
                Command.LEAVE_OUT: can_shorten,
                Command.INCLUDE_ALL: chat.left_out,
                Command.UNDO_DELETE: conversation.deletions,
            }
        )

    def _general(self) -> Iterator[Notice]:
        state, conversation = self._state, self._state.conversation
        chat, deployment = conversation.chat, conversation.deployment
        yield from undo_notices(conversation)
        for source in (state.attacher, state.context_meter):
            for problem in source.problems:
                yield Notice("danger", problem.cause, problem.fix, dismiss=source.dismiss)
        is_known = state.deployments.phase == "connected" and not state.deployments.submitting
        model = conversation.model or ""
        if conversation.is_loadable and (refused := state.on_demand.refusals.get(model)):
            yield Notice("warning", refused[0].cause, refused[0].fix, "Start", self._start_model)
        elif (
            chat.model
            and is_known
            and not (conversation.can_send or (deployment and deployment.is_live))
        ):
            cause = f"This chat's model, {model_title(chat.model)}, is not running."
            refusals = state.deployments.refusals.get(chat.model, ())
            fix = " ".join(map(str, refusals)) or "Start it, or pick another at the top."
            yield Notice("warning", cause, fix, "Start", self._start_model)
        elif conversation.can_send and not conversation.sees_pictures:
            cause = f"{model_title(model)} cannot see pictures."
            if chat.draft.has_pictures:
                yield Notice("warning", cause, "Remove them, or pick a model that can.")
            elif any(each.picture for turn in chat.turns for each in turn.attachments):
                yield Notice("accent", cause, "It gets only the text of this chat.")
        if chat.editing:
            fix = "Sending adds a version. The original and its replies are kept."
            yield Notice("accent", "Editing an earlier message", fix, dismiss=conversation.end_edit)

    def _start_model(self) -> None:
        if model := self._state.conversation.chat.model:
            self._state.run_model(model)


def undo_notices(conversation: Conversation) -> Iterator[Notice]:
    if conversation.offers_undo:
        last = conversation.deletions[-1]
        cause = "Message deleted" if last.turn_id else f"Deleted “{last.chat.title}”"
        yield Notice(
            "accent", cause, "", "Undo", conversation.undo_delete, conversation.dismiss_undo
        )


def _full_notice(usage: Usage, longer: int | None) -> Notice:
    context = f"the context of {usage.context_tokens:,} tokens"
    if usage.is_draft_too_long:
        fix = "Shorten it, or use a longer context." if longer else "Shorten it."
        return Notice("warning", f"This message is longer than {context}.", fix)
    memory = "A longer one takes more memory. " if longer else ""
    fix = f"{memory}Messages that are left out stay here, but the model no longer sees them."
    return Notice("warning", f"The chat has filled {context}.", fix)
