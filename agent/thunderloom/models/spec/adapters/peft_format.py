"""Reads the LoRA adapters that Hugging Face's PEFT saves."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from thunderloom.models.spec.adapter_files import StoredAdapter
from thunderloom.models.spec.adapters.changes import (
    HEAD,
    Adapter,
    LowRankUpdate,
    Replacement,
    Rows,
    UnsupportedAdapterError,
    module_key,
    require_number,
)

_APPLIED = {
    *("r", "rank_pattern", "lora_alpha", "alpha_pattern", "use_rslora", "use_dora"),
    *("target_parameters", "ensure_weight_tying", "base_model_name_or_path", "revision"),
}
_SHOWN_BY_TENSORS = {
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("modules_to_save", "bias", "fan_in_fan_out"),
}
_ONLY_FOR_TRAINING = {
    *("lora_dropout", "inference_mode", "auto_mapping", "peft_version", "runtime_config"),
    *("megatron_core", "qalora_group_size", "loftq_config", "eva_config", "corda_config"),
}
_ALLOWED_VALUES = {
    "peft_type": ("LORA",),
    "task_type": ("CAUSAL_LM",),
    # The others, such as PiSSA and LoftQ, also change the base's weights.
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),
}
_DEFAULT_RANK = _DEFAULT_ALPHA = 8

_FACTOR_A = re.compile(r"(?P<path>.+)\.(?:lora_A\.weight|(?P<embedding>lora_embedding_A))")
_PARAMETER = re.compile(r"(?P<path>.+?)(?P<shared>\.base_layer)?\.(?P<leaf>weight|bias)")
_ONE_EXPERT = re.compile(r"(?<=\.experts)\.(\d+)(?=\.)")
_FUSED_EXPERTS = re.compile(r"(?P<path>.+\.experts)(?P<inner>\.base_layer)?")
_EMBEDDING = re.compile(r"embed_tokens|wte|(?:\w+\.)?\w*embeddings?")


def read_peft_adapter(stored: StoredAdapter, architecture: str) -> Adapter:
    _require_known_settings(stored.config)
    updates = tuple(
        update
        for match in filter(None, map(_FACTOR_A.fullmatch, stored.tensors))
        for update in _updates(stored, match, architecture)
    )
    replacements = tuple(
        Replacement(module_key(match["path"]), match["leaf"], match[0], bool(match["shared"]))
        for match in filter(None, map(_PARAMETER.fullmatch, stored.tensors))
        if ".lora_" not in match[0]
    )
    changed = {change.module for change in updates} | {change.module for change in replacements}
    stays_tied = stored.config.get("ensure_weight_tying") or not any(
        map(_EMBEDDING.fullmatch, changed)
    )
    return Adapter(updates, replacements, unties_head=HEAD in changed or not stays_tied)


def _require_known_settings(config: Mapping[str, Any]) -> None:
    """PEFT keeps gaining variants of LoRA, so an unknown setting is refused if it is turned on."""
    for name in sorted(config.keys() - _APPLIED - _SHOWN_BY_TENSORS - _ONLY_FOR_TRAINING):
        if config[name] and config[name] not in _ALLOWED_VALUES.get(name, ()):
            raise UnsupportedAdapterError(f"has {name:.60} = {config[name]!r:.60}")


def _updates(
    stored: StoredAdapter, factor_a: re.Match[str], architecture: str
) -> Iterator[LowRankUpdate]:
    config, path = stored.config, factor_a["path"]
    if fused := _FUSED_EXPERTS.fullmatch(path):
        yield from _fused_expert_updates(stored, fused, architecture)
        return
    key, expert = module_key(path), _ONE_EXPERT.search(path)
    magnitude = f"{path}.lora_magnitude_vector"
    if magnitude not in stored.tensors and f"{magnitude}.weight" in stored.tensors:
        magnitude += ".weight"
    if config.get("use_dora") and (factor_a["embedding"] or expert):
        raise UnsupportedAdapterError(f"uses DoRA on {key}, and only linear layers can")
    yield LowRankUpdate(
        module=_ONE_EXPERT.sub("", key),
        a=factor_a[0],
        b=f"{path}.lora_embedding_B" if factor_a["embedding"] else f"{path}.lora_B.weight",
        scale=_scale(config, path, f"{path}.weight"),
        layout="embedding" if factor_a["embedding"] else "linear",
        magnitude=magnitude if config.get("use_dora") else None,
        expert=int(expert[1]) if expert else None,
    )


def _fused_expert_updates(
    stored: StoredAdapter, fused: re.Match[str], architecture: str
) -> Iterator[LowRankUpdate]:
    """transformers 5 keeps all experts in two parameters, which `target_parameters` names.

    Their tensors are not named after them. If both are adapted, down_proj's wraps gate_up_proj's.
    """
    path = fused["path"]
    if f"{path}.base_layer.lora_A.weight" in stored.tensors:
        parameter = "gate_up_proj" if fused["inner"] else "down_proj"
    else:
        targets = stored.config.get("target_parameters") or ()
        is_down = any(f"{path}.down_proj".endswith(f".{target}") for target in targets)
        parameter = "down_proj" if is_down else "gate_up_proj"
    scale = _scale(stored.config, f"{path}.{parameter}")
    a, b = (f"{fused[0]}.lora_{factor}.weight" for factor in "AB")
    update = LowRankUpdate(module_key(f"{path}.down_proj"), a, b, scale, "fused_experts")
    if parameter == "down_proj":
        yield update
        return
    halves: tuple[Rows, Rows] = (
        ("even", "odd") if architecture == "gpt_oss" else ("first_half", "second_half")
    )
    for name, rows in zip(("gate_proj", "up_proj"), halves, strict=True):
        yield replace(update, module=module_key(f"{path}.{name}"), rows=rows)


def _scale(config: Mapping[str, Any], *paths: str) -> float:
    """`paths` are the names by which a pattern may refer to the module."""

    def setting(name: str, pattern_name: str, default: int) -> float:
        patterns = config.get(pattern_name) or {}
        names = [path.removeprefix("base_model.model.") for path in paths]
        try:
            matching = (
                value
                for pattern, value in patterns.items()
                if any(re.fullmatch(rf"(.*\.)?({pattern})", each) for each in names)
            )
            return require_number(name, next(matching, config.get(name, default)))
        except (re.error, AttributeError) as error:
            raise UnsupportedAdapterError(f"has {pattern_name} = {patterns!r:.60}") from error

    rank = setting("r", "rank_pattern", _DEFAULT_RANK)
    if rank < 1:
        raise UnsupportedAdapterError(f"has r = {rank:g}")
    alpha = setting("lora_alpha", "alpha_pattern", _DEFAULT_ALPHA)
    return alpha / (float(rank**0.5) if config.get("use_rslora") else rank)
