"""A config's rotary position settings (RoPE), as transformers reads them. Pure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

_ORIGINAL = "original_max_position_embeddings"
_BY_LENGTH = ("factor", "mscale")  # LongRoPE has a `short_` and a `long_` one of each
_OLDER_NAMES = {"su": "longrope", "mrope": "default"}  # for text, M-RoPE's three axes are one


@dataclass(frozen=True)
class Rotary:
    kind: str  # `rope_type`
    parameters: Mapping[str, Any]
    longest: int  # `max_position_embeddings`

    @property
    def original(self) -> int:
        """The length that the model was trained at, before its positions were stretched."""
        return int(self.parameters.get(_ORIGINAL) or self.longest)

    @property
    def factor(self) -> float:
        return float(self.parameters.get("factor") or self.longest / self.original)

    @property
    def context_limit(self) -> int | None:
        """The length past which every position is rotated anew, so that the KV cache is stale."""
        is_fixed = self.kind != "dynamic" or self.parameters.get("alpha")  # as Hunyuan's base is
        return None if is_fixed else self.longest or None

    @property
    def short_context(self) -> int | None:
        """The longest context that LongRoPE's short factors serve."""
        get = self.parameters.get
        short, long = ((get(f"{at}_factor"), get(f"{at}_mscale")) for at in ("short", "long"))
        return self.original if self.kind == "longrope" and short != long else None

    def for_context(self, context_tokens: int) -> "Rotary":
        """A longer context takes LongRoPE's long factors from its first token, as in vLLM.

        transformers switches to them within a sequence, which would leave the cached keys stale.
        """
        if context_tokens <= (self.short_context or context_tokens):
            return self
        long = {f"short_{name}": self.parameters.get(f"long_{name}") for name in _BY_LENGTH}
        return replace(self, parameters={**self.parameters, **long})

    @property
    def magnitude(self) -> float:
        """What YaRN and LongRoPE multiply the rotated queries and keys by."""
        get = self.parameters.get
        if stated := get("short_mscale") or get("attention_factor"):
            return float(stated)
        stretch = math.log(max(1, self.factor))
        if self.kind == "longrope":
            return math.sqrt(1 + stretch / math.log(self.original))
        if get("mscale") and get("mscale_all_dim"):
            above, below = self.parameters["mscale"], self.parameters["mscale_all_dim"]
            return float((1 + 0.1 * above * stretch) / (1 + 0.1 * below * stretch))
        return 1 + 0.1 * stretch

    def stretches(self, dims: int, base: float) -> list[float]:
        """How many times YaRN or LongRoPE slows the rotation of each pair of dimensions."""
        get = self.parameters.get
        if self.kind == "longrope":
            return list(self.parameters["short_factor"])
        low, high = (
            dims * math.log(self.original / (2 * math.pi * turns)) / (2 * math.log(base))
            for turns in (get("beta_fast") or 32, get("beta_slow") or 1)
        )
        if get("truncate", True):
            low, high = math.floor(low), math.ceil(high)
        low, high = max(low, 0), min(high, dims - 1)
        ramp = (min(1, max(0, (pair - low) / (high - low or 0.001))) for pair in range(dims // 2))
        return [1 / (1 - part + part / self.factor) for part in ramp]


def rotaries(settings: Mapping[str, Any]) -> dict[str, Rotary]:
    """By type of layer, or under "" if the config has one for all."""
    stated = {**(settings.get("rope_parameters") or {}), **(settings.get("rope_scaling") or {})}
    nested = {name: own for name, own in stated.items() if isinstance(own, Mapping)}
    return {name: _rotary(own, settings) for name, own in (nested or {"": stated}).items()}


def rotary_context_limit(settings: Mapping[str, Any]) -> int | None:
    limits = (rotary.context_limit for rotary in rotaries(settings).values())
    return min(filter(None, limits), default=None)


def rotary_short_context(settings: Mapping[str, Any]) -> int | None:
    lengths = (rotary.short_context for rotary in rotaries(settings).values())
    return min(filter(None, lengths), default=None)


def _rotary(own: Mapping[str, Any], settings: Mapping[str, Any]) -> Rotary:
    kind = own.get("rope_type") or own.get("type") or "default"
    if kind == "yarn" and "short_factor" in own:  # the first Phi-3 configs
        kind = "longrope"
    parameters = {name: settings.get(name) for name in ("rope_theta", "partial_rotary_factor")}
    parameters |= own
    if settings.get(_ORIGINAL):
        parameters[_ORIGINAL] = settings[_ORIGINAL]
    longest = settings.get("max_position_embeddings") or 0
    return Rotary(_OLDER_NAMES.get(kind, kind), parameters, longest)
