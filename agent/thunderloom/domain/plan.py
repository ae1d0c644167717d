"""The plan: which nodes hold which layers. As text and in JSON it is one line."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self
from unicodedata import normalize

from pydantic import Field, model_serializer, model_validator

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError

AUTO = "auto"
MAX_PLAN_CHARACTERS = 16_384
MAX_SHARE = 1000
RESERVED_CHARACTERS = ":,;+*"

_RANGE = re.compile(r"(\d{1,5})(?:\s*[-‐‑–—−]\s*(\d{1,5}))?", re.ASCII)
_SHARE = re.compile(r"\d{1,4}", re.ASCII)
_QUOTED = re.compile(r"""["'“‘`](.*\d[\s,;]*)["'”’`]""", re.DOTALL)
_STAGE_END = re.compile(r"[,\r\n]")


class Member(Frozen):
    """A node in a stage. Shares are relative: 2 and 1 mean two thirds and one third."""

    node: str
    share: Annotated[int, Field(ge=1, le=MAX_SHARE)] = 1

    def __str__(self) -> str:
        return self.node if self.share == 1 else f"{self.node}*{self.share}"


class Stage(Frozen):
    """Layers `first` to `last`, both included. Several members make it a tensor stage."""

    first: Annotated[int, Field(ge=0)]
    last: Annotated[int, Field(ge=0)]
    members: Annotated[tuple[Member, ...], Field(min_length=1)]

    @classmethod
    def on(cls, node: str, first: int, last: int) -> Self:
        return cls(first=first, last=last, members=(Member(node=node),))

    @property
    def layers(self) -> range:
        return range(self.first, self.last + 1)

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(member.node for member in self.members)

    @property
    def shares(self) -> tuple[int, ...]:
        return tuple(member.share for member in self.members)

    def __str__(self) -> str:
        return f"{'+'.join(map(str, self.members))}:{self.first}-{self.last}"


class Replica(Frozen):
    """One whole copy of the model, as stages in layer order."""

    stages: Annotated[tuple[Stage, ...], Field(min_length=1)]

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node for stage in self.stages for node in stage.nodes))

    @property
    def leader(self) -> str:
        return self.stages[-1].nodes[-1]

    def __str__(self) -> str:
        return ",".join(map(str, self.stages))


class Plan(Frozen):
    replicas: Annotated[tuple[Replica, ...], Field(min_length=1)]

    @classmethod
    def of(cls, *stages: Stage) -> Self:
        return cls(replicas=(Replica(stages=stages),))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read the one-line form. Whether it suits a model is the planner's question."""
        return cls(replicas=_parse_replicas(text))

    @property
    def stages(self) -> Iterator[Stage]:
        return (stage for replica in self.replicas for stage in replica.stages)

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node for replica in self.replicas for node in replica.nodes))

    @property
    def has_stage_links(self) -> bool:
        """Whether a hidden state ever passes from one stage's nodes to another's."""
        return any(len({stage.nodes for stage in each.stages}) > 1 for each in self.replicas)

    def renamed(self, names: Mapping[str, str]) -> Self:
        def rename(stage: Stage) -> Stage:
            members = (Member(node=names.get(m.node, m.node), share=m.share) for m in stage.members)
            return stage.model_copy(update={"members": tuple(members)})

        replicas = (Replica(stages=tuple(map(rename, each.stages))) for each in self.replicas)
        return type(self)(replicas=tuple(replicas))

    def __str__(self) -> str:
        return ";".join(map(str, self.replicas))

    @model_serializer
    def _to_text(self) -> str:
        return str(self)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"replicas": _parse_replicas(value)} if isinstance(value, str) else value


def describe_plan(plan: Plan) -> str:
    """The plan in words, for people who do not know its notation."""

    def words(stage: Stage) -> str:
        span = f"{stage.first}–{stage.last}" if stage.layers[1:] else str(stage.first)
        return f"{span} on {' + '.join(stage.nodes)}"

    return "; ".join(", ".join(map(words, replica.stages)) for replica in plan.replicas)


def format_layers(layers: range) -> str:
    return f"layer {layers[0]}" if len(layers) == 1 else f"layers {layers[0]}-{layers[-1]}"


def _parse_replicas(text: str) -> tuple[Replica, ...]:
    if len(text) > MAX_PLAN_CHARACTERS:
        raise _malformed(f"The plan is longer than {MAX_PLAN_CHARACTERS:,} characters.")
    if quoted := _QUOTED.fullmatch(text.strip()):
        text = quoted[1]
    replicas = []
    for part in text.split(";"):
        stages = [
            _parse_stage(stage) for stage in map(_normalised, _STAGE_END.split(part)) if stage
        ]
        if stages:
            replicas.append(Replica(stages=tuple(sorted(stages, key=lambda stage: stage.first))))
    if not replicas:
        raise _malformed("The plan is empty.")
    return tuple(replicas)


def _normalised(text: str) -> str:
    """Normalise text as node names are: NFC, single spaces and no invisible characters."""
    text = normalize("NFC", text)
    return " ".join("".join(c for c in text if c.isprintable() or c.isspace()).split())


def _parse_stage(text: str) -> Stage:
    nodes, _, layers = text.partition(":")
    match = _RANGE.fullmatch(layers.strip())
    if not match:
        raise _malformed(f"The stage {text[:80]!r} has no layer range.")
    first, last = int(match[1]), int(match[2] or match[1])
    if last < first:
        raise _malformed(f"The range in {text[:80]!r} runs backwards.")
    members = tuple(_parse_member(member, text) for member in nodes.split("+"))
    return Stage(first=first, last=last, members=members)


def _parse_member(text: str, stage: str) -> Member:
    node, star, share = (part.strip() for part in text.partition("*"))
    if not node:
        raise _malformed(f"The stage {stage[:80]!r} lacks a node's name.")
    if star and not (_SHARE.fullmatch(share) and 1 <= int(share) <= MAX_SHARE):
        cause = f"The share in {stage[:80]!r} is not a whole number from 1 to {MAX_SHARE}."
        raise _malformed(cause)
    return Member(node=node, share=int(share or 1))


def _malformed(cause: str) -> ThunderloomError:
    return ThunderloomError.of("plan", cause, "Write it like node1:0-9,node2:10-29, or use auto.")
