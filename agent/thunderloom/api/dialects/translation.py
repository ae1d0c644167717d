"""What a dialect needs to know as it translates a body, and what it had to leave out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from thunderloom.api.errors import ApiError
from thunderloom.attachments.marks import PictureMarks
from thunderloom.domain.picture import MAX_PICTURES
from thunderloom.domain.request import Message

_CODING_AGENTS = ("claude-cli", "codex", "opencode")


@dataclass
class Translation:
    is_coding_agent: bool = False
    left_out: list[str] = field(default_factory=list)  # never a client's own text
    sees_pictures: bool = False
    pictures: PictureMarks = field(default_factory=PictureMarks)

    @classmethod
    def for_client(cls, headers: Mapping[str, str]) -> "Translation":
        names = (headers.get(name, "").lower() for name in ("User-Agent", "originator"))
        return cls(any(name.startswith(_CODING_AGENTS) for name in names))

    def leave_out(self, what: str) -> None:
        if what not in self.left_out:
            self.left_out.append(what)

    def refuse_unless_agent(self, what: str, refusal: ApiError) -> None:
        """A coding agent sends the same with every turn, so a refusal would end its session."""
        if not self.is_coding_agent:
            raise refusal
        self.leave_out(what)

    def with_pictures(self, messages: Iterable[Message]) -> list[Message]:
        """Turn marks into pictures. Of a coding agent's, the oldest go if there are too many."""
        fitted, room = [], MAX_PICTURES
        for message in map(self.pictures.unmarked, reversed(list(messages))):
            is_allowed = message.role in ("user", "tool")
            kept = message.images[:room] if is_allowed else ()
            content, room = message.content, room - len(kept)
            if len(kept) < len(message.images):
                why = "only a user's message or a tool's result can have pictures"
                self.refuse_unless_agent("image", ApiError(400, f"Move the image: {why}."))
                content += "\n[image left out]"
            fitted.append(message.model_copy(update={"content": content, "images": kept}))
        return fitted[::-1]
