"""Which architectures run, and where they can be split.

The table is written by `make architectures`, which compares each of mlx-lm's architectures split
and whole. The agent reads it because it may not import MLX.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from thunderloom.domain.base import Frozen
from thunderloom.domain.model import CacheCapabilities, SplitRules
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.forbidden_cuts import safe_splitting

_CHOOSE_ANOTHER = "Choose a model of another architecture: see docs/reference/supported-models.md."


class ArchitectureSupport(Frozen):
    """The result of comparing one architecture's split and unsplit output."""

    status: Literal["passed", "refused", "untested"]
    reason: str = ""  # why it did not pass
    loads: bool = True  # whether it runs at all, unsplit
    caching: CacheCapabilities = CacheCapabilities()


class ArchitectureTable(Frozen):
    mlx_lm: str
    aliases: dict[str, str]  # by `model_type`
    class_aliases: dict[str, dict[str, str]]  # by `model_type`, then by one of `architectures`
    verdicts: dict[str, ArchitectureSupport]


@cache
def architecture_table() -> ArchitectureTable:
    text = files("thunderloom_resources").joinpath("architectures.json").read_bytes()
    return ArchitectureTable.model_validate_json(text)


def architecture_of(config: Mapping[str, Any], model_name: str) -> str:
    """The name of mlx-lm's module for this config. Raises if the model cannot run."""
    if config.get("model_file") is not None:
        cause = f"{model_name} needs to run its own code, which Thunderloom never does."
        raise ThunderloomError.of("model", cause, _CHOOSE_ANOTHER)
    model_type = config.get("model_type")
    if not isinstance(model_type, str):
        cause = f"{model_name}'s config.json has no model_type to name its architecture."
        raise ThunderloomError.of("model", cause, "Choose an MLX or Hugging Face language model.")
    table = architecture_table()
    architecture = _resolve(table, model_type, config.get("architectures"))
    verdict = table.verdicts.get(architecture)
    if verdict is None:
        cause = f"{model_name} is a {model_type!r} model, which mlx-lm {table.mlx_lm} cannot run."
        raise ThunderloomError.of("model", cause, _CHOOSE_ANOTHER)
    if not verdict.loads:
        cause = f"{model_name} cannot be loaded. {verdict.reason}"
        raise ThunderloomError.of("model", cause, _CHOOSE_ANOTHER)
    return architecture


def splitting_of(architecture: str, config: Mapping[str, Any], layer_count: int) -> SplitRules:
    """The cuts that are allowed.

    A wrong split gives fluent but wrong text, so only architectures that passed are ever split.
    """
    reason = f"Splitting {architecture} models has not been checked against the whole model."
    verdict = architecture_table().verdicts.get(architecture)
    if verdict and verdict.status == "passed":
        return safe_splitting(architecture, config, layer_count)
    cuts = frozenset(range(1, layer_count))
    return SplitRules(forbidden_cuts=cuts, cut_reason=verdict.reason if verdict else reason)


def caching_of(architecture: str, settings: Mapping[str, Any]) -> CacheCapabilities:
    """What the KV cache supports. Dynamic RoPE needs one position, so it rules out batching."""
    caching = architecture_table().verdicts[architecture].caching
    if any(_is_dynamic(settings.get(name)) for name in ("rope_scaling", "rope_parameters")):
        return caching.model_copy(update={"batches": False})
    return caching


def _is_dynamic(rope: object) -> bool:
    """Settings may be nested by the kind of layer. Hunyuan's `alpha` fixes the base."""
    if not isinstance(rope, Mapping) or "alpha" in rope:
        return False
    return "dynamic" in rope.values() or any(map(_is_dynamic, rope.values()))


def _resolve(table: ArchitectureTable, model_type: str, classes: object) -> str:
    named = classes if isinstance(classes, list) else [classes]
    for name, architecture in table.class_aliases.get(model_type, {}).items():
        if name in named:
            return architecture
    return table.aliases.get(model_type, model_type)
