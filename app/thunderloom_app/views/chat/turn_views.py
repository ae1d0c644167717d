"""The widgets for one turn of a chat: the user's message and the model's reply."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QWidget

from thunderloom.domain.problem import Problem
from thunderloom.domain.request import Prefill
from thunderloom.planner.memory_model.chunk_limits import PREFILL_CHUNK_TOKENS
from thunderloom_app.state.chat.chat import ChatTurn
from thunderloom_app.state.chat.conversation import StreamingReply
from thunderloom_app.state.formatting import counted
from thunderloom_app.views.chat.code_block import CopyButton
from thunderloom_app.views.chat.markdown_view import MarkdownView
from thunderloom_app.views.chat.pager import Pager
from thunderloom_app.views.chat.probabilities import ProbabilityList
from thunderloom_app.views.chat.text_view import PlainTextView
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.disclosure_button import DisclosureButton
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.controls.progress_bar import ProgressBar
from thunderloom_app.views.controls.surfaces import Surface

_WILL_RESUME = "The reply resumes when the model is back. Stopping it keeps the text so far."


class MessageView(QWidget):
    def __init__(self, edit: Callable[[], object]) -> None:
        super().__init__(accessibleName="Your message")
        self._turn: ChatTurn | None = None
        self._view = PlainTextView()
        self.edit = Button("", edit, kind="quiet", icon="edit", name="Edit message", style="small")
        bubble = Surface("well", column(self._view, margins=(11, 8, 11, 8)), radius=12)
        layout = row(gap=4)
        layout.addWidget(self.edit, alignment=Qt.AlignmentFlag.AlignBottom)
        layout.addWidget(bubble, 1)
        self.setLayout(layout)

    @property
    def is_behind(self) -> bool:
        return self._view.text.is_behind

    def present(self, turn: ChatTurn) -> None:
        if turn != self._turn:
            self._turn = turn
            self._view.text.set_text(turn.text)


class ReplyView(QWidget):
    def __init__(self, regenerate: QAction, flip: Callable[[int], object]) -> None:
        super().__init__(accessibleName="Reply")
        self._turn = ChatTurn(role="assistant")
        self._state: tuple[bool, Prefill | None, Problem | None, bool] | None = None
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
        self._progress = ProgressBar("Progress")
        self._copy = CopyButton("Copy reply", lambda: self._turn.text)
        self._again = Button.from_action(regenerate, style="small")
        footer = row(self.footer, self._copy, self._again, gap=0, grow=self.footer)
        text_parts = self.pager, row(self.reasoning_toggle, STRETCH), self.reasoning, self.body
        logprob_parts = row(self.probabilities_toggle, STRETCH), self.probabilities
        parts = *text_parts, *logprob_parts, self.errors, footer, self._progress
        self.setLayout(column(*parts, gap=6, margins=(2, 0, 0, 0)))
        for fold in (self.reasoning_toggle, self.probabilities_toggle):
            fold.changed.connect(self._fill_sections)

    @property
    def is_behind(self) -> bool:
        return self.body.text.is_behind

    def present(self, turn: ChatTurn, reply: StreamingReply | None, *, is_last: bool) -> None:
        """`reply` is given while this turn is still streaming."""
        pause = reply.interruption if reply else None
        state = reply is not None, reply.prefill if reply else None, pause, is_last
        if (turn, state) == (self._turn, self._state):
            return
        self._turn, self._state = turn, state
        self.body.text.set_text(turn.text)
        count = len(turn.others) + 1
        self.pager.present(turn.position, count, reply.sampling.num_sequences if reply else count)
        self.probabilities_toggle.set_has_content(bool(turn.logprobs))
        self.reasoning_toggle.set_has_content(bool(turn.reasoning.strip()))
        self.reasoning_toggle.set_caption("Reasoning…" if reply and not turn.text else "Reasoning")
        self._fill_sections()
        errors = [Notice("danger", line) for line in (turn.error or "").splitlines()]
        self.errors.set_items([Notice("warning", pause.cause, _WILL_RESUME)] if pause else errors)
        self._copy.setVisible(reply is None and bool(turn.text))
        self._again.setVisible(reply is None and is_last)
        self._show_progress(turn, reply)

    def _show_progress(self, turn: ChatTurn, reply: StreamingReply | None) -> None:
        count = turn.alternatives[-1].completion_tokens
        prefill = reply.prefill if reply and not count and not turn.others else None
        self._progress.setVisible(prefill is not None)
        if reply is None:
            self.footer.setText(turn.summary)
        elif prefill and reply.sampling.num_beams > 1 and _is_prefill_done(prefill):
            beams = reply.sampling.num_beams
            self.footer.setText(f"Searching {beams} beams. The reply appears when done.")
            self._progress.show_busy()
        elif prefill:
            total = counted(prefill.prompt_tokens, "token")
            self.footer.setText(f"Prefill: {prefill.done_tokens:,} of {total}")
            self._progress.show_fraction(prefill.done_tokens / max(1, prefill.prompt_tokens))
        elif reply.prefill and (wanted := reply.sampling.num_sequences) > 1:
            which = f"{len(turn.others) + 1} of {wanted}"
            self.footer.setText(f"Generating alternative {which}: {counted(count, 'token')}…")
        else:
            self.footer.setText(f"{counted(count, 'token')}…" if count else "Queued…")

    def _fill_sections(self) -> None:
        if self.reasoning_toggle.is_open:
            self.reasoning.text.set_text(self._turn.reasoning.strip())
        if self.probabilities_toggle.is_open:
            self.probabilities.present(self._turn.logprobs)


def _is_prefill_done(prefill: Prefill) -> bool:
    """The last prefill chunk may never be reported, since it produces the first token."""
    return prefill.prompt_tokens - prefill.done_tokens <= PREFILL_CHUNK_TOKENS
