"""One message of a chat, what is attached to it, and a message that is still being typed."""

import uuid
from typing import Literal

from pydantic import Field

from thunderloom.attachments.documents import as_prompt_text
from thunderloom.domain.base import Frozen
from thunderloom.domain.picture import Base64Bytes
from thunderloom.domain.request import FinishReason, Logprob, Message
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.formatting import counted, duration, join_with_dots

ROOT = ""  # the parent of a chat's first message

_FINISH_TITLES: dict[FinishReason | None, str] = {
    "end_of_sequence": "finished",
    "max_tokens": "reached the length limit",
    "stop_sequence": "reached a stop sequence",
    "cancelled": "stopped",
    None: "interrupted",
}


def new_id() -> str:
    return uuid.uuid4().hex


class Attachment(Frozen):
    """A document's text, or a picture."""

    id: str = Field(default_factory=new_id)
    name: str
    text: str = ""
    picture: Base64Bytes = b""
    thumbnail: Base64Bytes = b""  # a PNG
    tokens: int | None = None  # as counted when it was sent


class Draft(Frozen):
    text: str = ""
    attachments: tuple[Attachment, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.text or self.attachments)

    @property
    def can_be_sent(self) -> bool:
        return bool(self.text.strip() or self.attachments)

    @property
    def has_pictures(self) -> bool:
        return any(each.picture for each in self.attachments)

    def message(self, *, sees_pictures: bool) -> Message:
        """A model that cannot see is told that a picture was there."""
        parts = [
            f"[A picture that you cannot see: {each.name}]"
            if each.picture
            else as_prompt_text(each.name, each.text)
            for each in self.attachments
            if not (each.picture and sees_pictures)
        ]
        pictures = [each.picture for each in self.attachments if each.picture and sees_pictures]
        content = "\n\n".join(filter(None, [*parts, self.text]))
        return Message.model_validate({"role": "user", "content": content, "images": pictures})


class ChatTurn(Frozen):
    """Turns with the same parent are versions of one another."""

    id: str = Field(default_factory=new_id, min_length=1)
    parent: str = ROOT
    role: Literal["user", "assistant"]
    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    reasoning: str = ""
    model: str | None = None
    is_pending: bool = False  # it is being generated, or will be once it can
    prompt_tokens: int | None = None
    completion_tokens: int = 0
    time_to_first_token_ms: float | None = None
    tokens_per_second: float | None = None
    finish_reason: FinishReason | None = None
    error: str | None = None
    is_too_long: bool = False  # its prompt was refused, so later prompts leave its message out
    logprobs: tuple[Logprob, ...] = ()

    @property
    def has_output(self) -> bool:
        return bool(self.text or self.reasoning)

    @property
    def is_cut_off(self) -> bool:
        is_whole = self.finish_reason in ("end_of_sequence", "stop_sequence")
        return self.role == "assistant" and not is_whole

    @property
    def can_continue(self) -> bool:
        return self.is_cut_off and self.has_output and not self.is_pending

    @property
    def draft(self) -> Draft:
        return Draft(text=self.text, attachments=self.attachments)

    @property
    def ending(self) -> str:
        return "failed" if self.error else _FINISH_TITLES[self.finish_reason]

    @property
    def summary(self) -> str:
        speed, first_token_ms = self.tokens_per_second, self.time_to_first_token_ms
        parts = (
            None if speed is None else f"{speed:.1f} tok/s",
            None if first_token_ms is None else f"{duration(first_token_ms)} to first token",
            counted(self.completion_tokens, "token"),
            self.ending,
        )
        unbroken = (part and part.replace(" ", "\N{NO-BREAK SPACE}") for part in parts)
        return join_with_dots(self.model and model_title(self.model), *unbroken)

    def changed(self, **fields: object) -> "ChatTurn":
        return self.model_copy(update=fields)
