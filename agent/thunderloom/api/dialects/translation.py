"""What a dialect needs to know as it translates a body, and what it had to leave out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from thunderloom.api.errors import ApiError

_CODING_AGENTS = ("claude-cli", "codex", "opencode")


@dataclass
class Translation:
    is_coding_agent: bool = False
    left_out: list[str] = field(default_factory=list)  # never a client's own text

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
