"""A chat: a tree of turns, of which one path is shown, with its model, settings and drafts."""

import textwrap
from collections.abc import Iterable

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.sampling import Sampling
from thunderloom_app.state.chat.turn import ROOT, ChatTurn, Draft, new_id

_TITLE_CHARACTERS = 60


class ChatSettings(Frozen):
    system_prompt: str = ""
    sampling: Sampling = Sampling()
    thinking: bool | None = None


class Chat(Frozen):
    id: str = Field(default_factory=new_id)
    name: str = ""  # if the user has given one
    is_pinned: bool = False
    updated_s: float = Field(default=0, ge=0, lt=1e11)  # when a reply was last asked for
    model: str | None = None  # None until one is picked or has answered
    settings: ChatSettings = ChatSettings()
    all_turns: tuple[ChatTurn, ...] = ()  # every version, each after its parent
    shown: dict[str, str] = Field(default_factory=dict)  # a version by its parent; else the last
    left_out: int = Field(default=0, ge=0)  # how many of the first turns the model is not sent
    editing: str = ""  # the id of the message in the composer, if that is not a new one
    drafts: dict[str, Draft] = Field(default_factory=dict)  # by the value of `editing`

    @property
    def turns(self) -> tuple[ChatTurn, ...]:
        """The path that is shown."""
        child: dict[str, ChatTurn] = {}
        for turn in self.all_turns:
            earlier = child.get(turn.parent)
            if earlier is None or earlier.id != self.shown.get(turn.parent):
                child[turn.parent] = turn
        path, at = [], ROOT
        while at in child:
            path.append(child[at])
            at = path[-1].id
        return tuple(path)

    @property
    def draft(self) -> Draft:
        return self.drafts.get(self.editing, Draft())

    @property
    def title(self) -> str:
        first = next(iter(self.turns), self.draft)
        opening = self.name or first.text.strip() or " ".join(a.name for a in first.attachments)
        lines = textwrap.wrap(" ".join(opening[: 4 * _TITLE_CHARACTERS].split()), _TITLE_CHARACTERS)
        return (lines or ["New Chat"])[0] + ("…" if len(lines) > 1 else "")

    @property
    def pending(self) -> list[ChatTurn]:
        return [turn for turn in self.all_turns if turn.is_pending]

    def turn(self, turn_id: str) -> ChatTurn | None:
        return next((turn for turn in reversed(self.all_turns) if turn.id == turn_id), None)

    def versions(self, parent: str) -> list[ChatTurn]:
        return [turn for turn in self.all_turns if turn.parent == parent]

    def path_to(self, turn_id: str) -> list[ChatTurn]:
        """A turn and all that came before it, whether or not they are shown."""
        path = []
        for turn in reversed(self.all_turns):
            if turn.id == turn_id:
                path.append(turn)
                turn_id = turn.parent
        return path[::-1]

    def branch(self, turn_id: str) -> list[ChatTurn]:
        """A turn and all that came after it, in every version."""
        inside = {turn_id}
        for turn in self.all_turns:
            if turn.parent in inside:
                inside.add(turn.id)
        return [turn for turn in self.all_turns if turn.id in inside]

    def changed(self, **fields: object) -> "Chat":
        return self.model_copy(update=fields)

    def showing(self, turn_id: str) -> "Chat":
        return self.changed(shown=self.shown | {t.parent: t.id for t in self.path_to(turn_id)})

    def with_added(self, turns: Iterable[ChatTurn]) -> "Chat":
        """Those of `turns` that it lacks and whose parents it has. The shown versions stay."""
        known = {turn.id: turn for turn in self.all_turns}
        for turn in turns:
            if turn.parent == ROOT or turn.parent in known:
                known.setdefault(turn.id, turn)
        shown = self.shown | {turn.parent: turn.id for turn in self.turns}
        return self.changed(all_turns=tuple(known.values()), shown=shown)

    def with_turn(self, turn: ChatTurn) -> "Chat":
        turns = [turn if each.id == turn.id else each for each in self.all_turns]
        return self.changed(all_turns=tuple(turns))

    def without(self, turn_id: str) -> "Chat":
        """An edit of a removed message stays among the drafts, in case the message returns."""
        gone = {turn.id for turn in self.branch(turn_id)}
        return self.changed(
            all_turns=tuple(turn for turn in self.all_turns if turn.id not in gone),
            shown={parent: child for parent, child in self.shown.items() if child not in gone},
            editing="" if self.editing in gone else self.editing,
        )

    def with_draft(self, draft: Draft, editing: str) -> "Chat":
        drafts = self.drafts | {editing: draft}
        return self.changed(drafts={key: each for key, each in drafts.items() if each})
