"""The widgets for one turn of a chat: the user's message and the model's reply."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QWidget

from thunderloom.domain.request import Prefill
from thunderloom.planner.memory_model.chunk_limits import PREFILL_CHUNK_TOKENS
from thunderloom_app.state.chat.replies import StreamingReply
from thunderloom_app.state.chat.turn import Attachment, ChatTurn
from thunderloom_app.state.formatting import counted
from thunderloom_app.views.chat.attachment_views import sent_attachment
from thunderloom_app.views.chat.code_block import CopyButton
from thunderloom_app.views.chat.markdown_view import MarkdownView
from thunderloom_app.views.chat.pager import Pager
from thunderloom_app.views.chat.probabilities import ProbabilityList
from thunderloom_app.views.chat.text_view import PlainTextView
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.disclosure_button import DisclosureButton
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.controls.progress_bar import ProgressBar
from thunderloom_app.views.controls.surfaces import Surface

_WILL_RESUME = "The reply resumes when the model is back. Stopping it keeps the text so far."
_LEFT_OUT = "The chat goes on without this message. To ask it again, edit it or regenerate."

_Action = Callable[[], object]


@dataclass(frozen=True)
class TurnPlace:
    """Where a turn stands in its chat."""

    version: int
    versions: int
    is_last: bool
    can_ask: bool  # whether the chat's model is running
    waits_for: str = ""  # why a pending reply stands still, unless its stream has said why


class MessageView(QWidget):
    def __init__(
        self, flip: Callable[[int], object], edit: _Action, delete: _Action, answer: _Action
    ) -> None:
        super().__init__(accessibleName="Your message")
        self._state: tuple[ChatTurn, TurnPlace] | None = None
        self._view = PlainTextView()
        self.pager = Pager(flip)
        self.attachments = KeyedList[Attachment, QWidget](sent_attachment, gap=4)
        self.edit = _small_button(edit, "edit", "Edit message")
        self.delete = _small_button(delete, "trash", "Delete message, and what follows it")
        self.answer = Button("Get a Reply", answer, style="small")
        self._bubble = Surface("well", column(self._view, margins=(11, 8, 11, 8)), radius=12)
        buttons = row(STRETCH, self.answer, self.edit, self.delete, gap=0)
        parts = self.pager, self.attachments, self._bubble, buttons
        self.setLayout(column(*parts, gap=3, margins=(28, 0, 0, 0)))

    @property
    def is_behind(self) -> bool:
        return self._view.text.is_behind

    def present(self, turn: ChatTurn, place: TurnPlace) -> None:
        if (turn, place) != self._state:
            self._state = turn, place
            self.pager.present(place.version, place.versions)
            self.attachments.set_items(turn.attachments)
            self._view.text.set_text(turn.text)
            self._bubble.setVisible(bool(turn.text))
            self.answer.setVisible(place.is_last and place.can_ask)


class ReplyView(QWidget):
    def __init__(
        self, flip: Callable[[int], object], regenerate: _Action, delete: _Action, go_on: QAction
    ) -> None:
        super().__init__(accessibleName="Reply")
        self._turn = ChatTurn(role="assistant")
        self._state: tuple[object, ...] = ()
        self.pager = Pager(flip)
        self.reasoning = PlainTextView("small", "muted")
        self.reasoning_toggle = DisclosureButton("Reasoning", self.reasoning, "small")
        self.body = MarkdownView()
        self.probabilities = ProbabilityList()
        self.probabilities_toggle = DisclosureButton(
            "Token probabilities", self.probabilities, "small"
        )
        self.errors = NoticeList()
        self.footer = Label(style="small", tone="muted", wrap=True)
        self.go_on = Button.from_action(go_on, "Continue", style="small")
        self.regenerate = _small_button(regenerate, "refresh", "Regenerate reply")
        self.delete = _small_button(delete, "trash", "Delete this version, and what follows it")
        self._progress = ProgressBar("Progress")
        self._copy = CopyButton("Copy reply", lambda: self._turn.text)
        buttons = self.delete, self._copy, self.regenerate
        footer = row(self.footer, *buttons, gap=0, grow=self.footer)
        text_parts = self.pager, row(self.reasoning_toggle, STRETCH), self.reasoning, self.body
        logprob_parts = row(self.probabilities_toggle, STRETCH), self.probabilities
        endings = self.errors, row(self.go_on, STRETCH), footer, self._progress
        self.setLayout(column(*text_parts, *logprob_parts, *endings, gap=6, margins=(2, 0, 0, 0)))
        for fold in (self.reasoning_toggle, self.probabilities_toggle):
            fold.changed.connect(self._fill_sections)

    @property
    def is_behind(self) -> bool:
        return self.body.is_behind

    def present(self, turn: ChatTurn, place: TurnPlace, reply: StreamingReply | None) -> None:
        """`reply` is given while this turn is streaming."""
        stream = (reply.prefill, reply.interruption) if reply else None
        if turn is self._turn and (place, stream) == self._state:
            return
        self._turn, self._state = turn, (place, stream)
        self.body.text.set_text(turn.text)
        self.pager.present(place.version, place.versions)
        self.probabilities_toggle.set_has_content(bool(turn.logprobs))
        self.reasoning_toggle.set_has_content(bool(turn.reasoning.strip()))
        self.reasoning_toggle.set_caption("Reasoning…" if reply and not turn.text else "Reasoning")
        self._fill_sections()
        self.errors.set_items(_notices(turn, place, reply))
        self._copy.setVisible(not turn.is_pending and bool(turn.text))
        self.regenerate.setVisible(not turn.is_pending)
        self.regenerate.setEnabled(place.can_ask)
        self.delete.setVisible(not turn.is_pending and place.versions > 1)
        self.go_on.setVisible(place.is_last and turn.can_continue)
        self._show_progress(turn, place, reply)

    def _show_progress(
        self, turn: ChatTurn, place: TurnPlace, reply: StreamingReply | None
    ) -> None:
        prefill = reply.prefill if reply and not reply.new_tokens and not reply.sequence else None
        tokens = counted(turn.completion_tokens, "token")
        self._progress.setVisible(prefill is not None)
        if reply is None:
            self.footer.setText(place.waits_for if turn.is_pending else turn.summary)
        elif prefill and reply.sampling.num_beams > 1 and _is_prefill_done(prefill):
            beams = reply.sampling.num_beams
            self.footer.setText(f"Searching {beams} beams. The reply appears when done.")
            self._progress.show_busy()
        elif prefill:
            total = counted(prefill.prompt_tokens, "token")
            self.footer.setText(f"Reading the prompt: {prefill.done_tokens:,} of {total}")
            self._progress.show_fraction(prefill.done_tokens / max(1, prefill.prompt_tokens))
        elif reply.prefill and (wanted := reply.sampling.num_sequences) > 1:
            self.footer.setText(f"Generating {reply.sequence + 1} of {wanted}: {tokens}…")
        else:
            self.footer.setText(f"{tokens}…" if reply.new_tokens else "Queued…")

    def _fill_sections(self) -> None:
        if self.reasoning_toggle.is_open:
            self.reasoning.text.set_text(self._turn.reasoning.strip())
        if self.probabilities_toggle.is_open:
            self.probabilities.present(self._turn.logprobs)


def _notices(turn: ChatTurn, place: TurnPlace, reply: StreamingReply | None) -> list[Notice]:
    if reply and reply.interruption:
        return [Notice("warning", reply.interruption.cause, _WILL_RESUME)]
    if reply and place.waits_for:
        return [Notice("accent", place.waits_for)]
    fix = _LEFT_OUT if turn.is_too_long else ""
    return [Notice("danger", line, fix) for line in (turn.error or "").splitlines()]


def _small_button(action: _Action, icon: str, name: str) -> Button:
    return Button("", action, kind="quiet", icon=icon, name=name, style="small")


def _is_prefill_done(prefill: Prefill) -> bool:
    """The last prefill chunk may never be reported, since it produces the first token."""
    return prefill.prompt_tokens - prefill.done_tokens <= PREFILL_CHUNK_TOKENS
