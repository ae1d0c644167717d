"""What an adapter changes in its base, whichever library saved it."""

import math
import re
from dataclasses import dataclass
from typing import Literal

HEAD = "lm_head"

Layout = Literal[
    "mlx",  # as mlx-lm stores the factors for the module's class
    "linear",  # (rank, inputs) and (outputs, rank)
    "embedding",  # (rank, vocabulary) and (width, rank)
    "fused_experts",  # (experts * rank, inputs) and (outputs, rank * experts)
]
Rows = Literal["all", "first_half", "second_half", "even", "odd"]

_WRAPPERS = re.compile(r"^(?:(?:base_model|model|language_model|transformer)\.)+")
_ALIASES = (
    (re.compile(r"\.block_sparse_moe\."), ".mlp."),
    (re.compile(r"\.(?:experts\.)?switch_mlp\."), ".experts."),
    (re.compile(r"(\.experts\.(?:\d+\.)?)w1\b"), r"\1gate_proj"),
    (re.compile(r"(\.experts\.(?:\d+\.)?)w2\b"), r"\1down_proj"),
    (re.compile(r"(\.experts\.(?:\d+\.)?)w3\b"), r"\1up_proj"),
)


class UnsupportedAdapterError(ValueError):
    """Its message is a predicate, whose subject is the adapter."""


@dataclass(frozen=True)
class LowRankUpdate:
    """Adds `scale` times the product of the tensors named `a` and `b` to a module's weight."""

    module: str
    a: str
    b: str
    scale: float
    layout: Layout
    magnitude: str | None = None  # DoRA: the tensor with the norm of each adapted row
    expert: int | None = None  # the one expert of the module that it changes
    rows: Rows = "all"  # of `b`, where one pair of factors serves two fused modules


@dataclass(frozen=True)
class Replacement:
    module: str
    parameter: str
    tensor: str
    is_shared: bool = True  # whether a head that is tied to the module changes with it


@dataclass(frozen=True)
class Adapter:
    """Every stored tensor is in an update or a replacement. Modules are named by `module_key`."""

    updates: tuple[LowRankUpdate, ...]
    replacements: tuple[Replacement, ...]
    unties_head: bool = False  # whether a tied embedding and head are changed separately


def module_key(path: str) -> str:
    """One name for a module, whether transformers, mlx-lm or mlx-vlm named it."""
    key = _WRAPPERS.sub("", path)
    for pattern, name in _ALIASES:
        key = pattern.sub(name, key)
    return key


def require_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise UnsupportedAdapterError(f"has {name} = {value!r:.40}, which should be a number")
    return float(value)
