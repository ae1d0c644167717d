"""Notices missing, surplus and misshapen tensors from the headers, before any download. Pure.

Only what is surely wrong is refused here. A worker compares every name and shape with its model.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from thunderloom.models.spec.conversions import faulty_weights
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.safetensors_header import TensorInfo

if TYPE_CHECKING:
    from thunderloom.models.spec.weights import Weights

_EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(.*)")
_PACKING = (".scales", ".biases", ".global_scale", ".weight_scale")  # each module may have its own

# All their layers have the same modules, and the only other module is the final norm.
_UNIFORM = {"llama", "mixtral", "ministral3", "phi3", "qwen2", "qwen3", "gemma", "gemma2"}
# Their head is a module of its own whenever the config says that it is not tied.
_HEADED = _UNIFORM - {"gemma", "gemma2"} | {"qwen2_moe", "qwen3_moe", "deepseek_v3", "gpt_oss"}


def require_complete(
    model_name: str, loaded: Mapping[str, TensorInfo], weights: "Weights", dims: ModelDims
) -> None:
    for fault in _faults(loaded, weights, dims):
        raise faulty_weights(f"{model_name} {fault}.")


def _faults(loaded: Mapping[str, TensorInfo], weights: "Weights", dims: ModelDims) -> Iterator[str]:
    is_pruned = dims.architecture == "nemotron-nas"  # some of its layers do nothing at all
    if {} in weights.layers and not is_pruned:
        yield f"has no weights for layer {weights.layers.index({})}"
    yield from (f"lacks the weight {name}" for name in _missing_parts(loaded))
    for index, layer in enumerate(weights.layers):
        yield from (f"lacks the weight {name} of layer {index}" for name in _missing_experts(layer))
    is_untied = dims.settings.get("tie_word_embeddings") is False
    if dims.architecture in _HEADED and is_untied and not weights.head:
        yield "lacks the weight lm_head.weight, and its config.json does not tie the head"
    if dims.architecture in _UNIFORM | _HEADED:
        yield from _misshapen(weights, dims)
    if dims.architecture in _UNIFORM:
        yield from _unlike_layers(weights.layers)
        if not weights.embedding:
            yield "lacks the weight model.embed_tokens.weight"
        if not any(name.endswith("norm.weight") for name in weights.other):
            yield "lacks the weight model.norm.weight"
        surplus = (name for name in weights.other if not name.endswith("norm.weight"))
        yield from (f"has the unexpected weight {name}" for name in surplus)


def _misshapen(weights: "Weights", dims: ModelDims) -> Iterator[str]:
    """A config of another model. Quantisation keeps a weight's rows, unless it packs bytes."""
    experts = ("num_experts", "num_local_experts", "n_routed_experts")
    stated = {  # by the end of a weight's name
        "embed_tokens.weight": ("vocab_size", dims.vocab_size),
        "input_layernorm.weight": ("hidden_size", dims.hidden_size),
        "mlp.gate_proj.weight": ("intermediate_size", dims.number("intermediate_size")),
        "mlp.gate.weight": ("number of experts", dims.number(*experts)),
    }
    if dims.number("num_attention_heads") and not dims.latent_size:
        stated["self_attn.q_proj.weight"] = "attention heads", dims.query_heads * dims.head_size
        stated["self_attn.k_proj.weight"] = "KV heads", dims.kv_heads * dims.head_size
    for tensors in (weights.embedding, *weights.layers[:1], *weights.layers[-1:]):
        for name, info in tensors.items():
            for ending, (setting, rows) in stated.items():
                is_known = rows and info.shape and info.dtype != "U8"
                if is_known and f".{name}".endswith(f".{ending}") and info.shape[0] != rows:
                    yield (
                        f"has {info.shape[0]:,} rows in {name}, "
                        f"but {rows:,} by the {setting} in its config.json"
                    )


def _missing_parts(loaded: Mapping[str, TensorInfo]) -> Iterator[str]:
    """A packed weight needs its scales, and they need it."""
    for name, info in loaded.items():
        module, _, role = name.rpartition(".")
        if role == "weight" and info.dtype == "U32" and f"{module}.scales" not in loaded:
            yield f"{module}.scales"
        if role == "biases":
            yield from {f"{module}.weight", f"{module}.scales"} - loaded.keys()


def _missing_experts(layer: Mapping[str, TensorInfo]) -> Iterator[str]:
    numbers: dict[tuple[str, str], set[int]] = defaultdict(set)
    for match in filter(None, map(_EXPERT.fullmatch, layer)):
        numbers[match[1], match[3]].add(int(match[2]))
    counts: Counter[str] = Counter()
    for (experts, _), present in numbers.items():
        counts[experts] = max(counts[experts], len(present), max(present) + 1)
    for (experts, tensor), present in numbers.items():
        if len(present) < counts[experts]:
            lost = next(number for number in range(counts[experts]) if number not in present)
            yield f"{experts}.{lost}.{tensor}"


def _unlike_layers(layers: Sequence[Mapping[str, TensorInfo]]) -> Iterator[str]:
    counts = Counter(name for layer in layers for name in layer if not name.endswith(_PACKING))
    for name, count in counts.items():
        is_usual = 2 * count >= len(layers)
        for index, layer in enumerate(layers if count < len(layers) else ()):
            if (name in layer) != is_usual:
                fault = "lacks the" if is_usual else "has the unexpected"
                yield f"{fault} weight {name} in layer {index}"
