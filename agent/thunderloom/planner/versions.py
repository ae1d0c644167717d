"""Finds the Macs that run an older version than others, and those that cannot share a model."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from packaging.version import Version

from thunderloom.domain.node import Node
from thunderloom.domain.problem import Problem

_Part = Literal["thunderloom", "mlx", "mlx_lm"]
_TITLES: dict[_Part, str] = {"thunderloom": "Thunderloom", "mlx": "MLX", "mlx_lm": "mlx-lm"}


def macs_behind(nodes: Sequence[Node]) -> set[str]:
    return {name for part in _TITLES for name, _ in _behind(nodes, part)}


def mlx_problems(replica: Sequence[Node]) -> Iterator[Problem]:
    """How MLX frames and divides what it sends may change with any version."""
    for name, words in _behind(replica, "mlx"):
        cause = f"{name} runs {words}. Macs that share a model need the same."
        fix = f"Update Thunderloom on {name}, or leave it out of the plan."
        yield Problem(code="plan", node=name, cause=cause, fix=fix)


def same_mlx(nodes: Sequence[Node]) -> list[tuple[str, ...]]:
    """The largest groups that can share a model, the newest first. An unknown version suits all."""
    known = _known(nodes, "mlx")
    return [
        tuple(node.name for node in nodes if known.get(node.name, version) == version)
        for version in sorted(set(known.values()), key=Version, reverse=True) or [""]
    ]


def _behind(nodes: Iterable[Node], part: _Part) -> Iterator[tuple[str, str]]:
    known = _known(nodes, part)
    newest = max(known, key=lambda name: Version(known[name]), default="")
    for name, version in known.items():
        if version != known[newest]:
            yield name, f"{_TITLES[part]} {version}, where {newest} has {known[newest]}"


def _known(nodes: Iterable[Node], part: _Part) -> dict[str, str]:
    versions = {node.name: getattr(node.versions, part, None) for node in nodes if node.online}
    return {name: version for name, version in versions.items() if version}
