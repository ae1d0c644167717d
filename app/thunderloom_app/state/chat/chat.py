"""A chat and its turns, as they are shown, sent to the model and stored."""

import textwrap
import uuid
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.request import FinishReason, Logprob, Message, Request
from thunderloom.domain.sampling import Sampling
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.formatting import counted, duration, join_with_dots

_TITLE_CHARACTERS = 60
_FINISH_TITLES: dict[FinishReason | None, str] = {
    "end_of_sequence": "finished",
    "max_tokens": "reached the length limit",
    "stop_sequence": "reached a stop sequence",
    "cancelled": "stopped",
    None: "interrupted",
}


class ChatSettings(Frozen):
    system_prompt: str = ""
    sampling: Sampling = Sampling()
    thinking: bool | None = None


class ChatTurn(Frozen):
    """One message. A reply with several samples is the one shown, with the rest in `others`."""

    role: Literal["user", "assistant"]
    text: str = ""
    reasoning: str = ""
    model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int = 0
    time_to_first_token_ms: float | None = None
    tokens_per_second: float | None = None
    finish_reason: FinishReason | None = None
    error: str | None = None
    logprobs: tuple[Logprob, ...] = ()
    others: tuple["ChatTurn", ...] = ()  # the alternatives that are not shown
    position: int = 0  # this one's index among all the alternatives

    @staticmethod
    def showing(alternatives: Sequence["ChatTurn"], position: int) -> "ChatTurn":
        position = max(0, min(position, len(alternatives) - 1))
        others = *alternatives[:position], *alternatives[position + 1 :]
        return alternatives[position].model_copy(update={"others": others, "position": position})

    @property
    def alternatives(self) -> tuple["ChatTurn", ...]:
        shown = self.model_copy(update={"others": (), "position": 0})
        return *self.others[: self.position], shown, *self.others[self.position :]

    @property
    def summary(self) -> str:
        speed, first_token_ms = self.tokens_per_second, self.time_to_first_token_ms
        parts = (
            None if speed is None else f"{speed:.1f} tok/s",
            None if first_token_ms is None else f"{duration(first_token_ms)} to first token",
            counted(self.completion_tokens, "token"),
            "failed" if self.error else _FINISH_TITLES[self.finish_reason],
        )
        return join_with_dots(*(part and part.replace(" ", "\N{NO-BREAK SPACE}") for part in parts))


class Chat(Frozen):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    settings: ChatSettings = ChatSettings()
    turns: tuple[ChatTurn, ...] = ()

    @property
    def title(self) -> str:
        opening = (
            " ".join(self.turns[0].text[: 4 * _TITLE_CHARACTERS].split()) if self.turns else ""
        )
        lines = textwrap.wrap(opening, _TITLE_CHARACTERS) or ["New Chat"]
        return lines[0] + ("…" if len(lines) > 1 else "")

    @property
    def context_tokens(self) -> int | None:
        """The prompt and completion tokens of the last reply."""
        for turn in reversed(self.turns):
            if turn.prompt_tokens is not None:
                return turn.prompt_tokens + turn.completion_tokens
        return None

    def with_turns(self, *turns: ChatTurn) -> "Chat":
        return self.model_copy(update={"turns": turns})

    def with_turn(self, index: int, turn: ChatTurn) -> "Chat":
        turns = list(self.turns)
        turns[index] = turn
        return self.with_turns(*turns)

    def request(self) -> Request:
        messages = [Message(role=turn.role, content=turn.text) for turn in self.turns]
        if self.settings.system_prompt:
            messages.insert(0, Message(role="system", content=self.settings.system_prompt))
        sampling, thinking = self.settings.sampling, self.settings.thinking
        return Request(messages=tuple(messages), sampling=sampling, thinking=thinking)

    def as_markdown(self) -> str:
        parts = [f"# {self.title}"]
        if self.settings.system_prompt:
            parts += ["## System", self.settings.system_prompt]
        for turn in self.turns:
            parts.append(f"## {model_title(turn.model) if turn.model else 'You'}")
            quoted = textwrap.indent(turn.reasoning.strip(), "> ", lambda _: True)
            parts += [quoted, turn.text, f"*{turn.error}*" if turn.error else ""]
        return "\n\n".join(filter(None, parts)) + "\n"
