"""Builds an `EmbeddingSpec` from a config and tensor layout, or refuses the model. Pure."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, get_args

from thunderloom.domain.embedding import MAX_INPUT_TOKENS, EmbeddingSpec, Pooling
from thunderloom.domain.model import ModelSource, Quantisation
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.architectures import INSTALL_VLM
from thunderloom.models.spec.checkpoint import Checkpoint
from thunderloom.models.spec.describe import float32_growth, main_dtype
from thunderloom.models.spec.sentence_transformers import POOLING, SECTION

_MODULES = ("Transformer", "Pooling", "Normalize")
_OLD_POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
# The values that mlx-vlm's models run with, whatever their configs say.
_ENCODER: dict[str, tuple[object, ...]] = {
    "position_embedding_type": ("absolute",),
    "hidden_act": ("gelu", "gelu_new", "relu", "silu"),
    "is_decoder": (False,),
}
_FIXED: dict[str, dict[str, tuple[object, ...]]] = {
    "bert": _ENCODER,
    "xlm-roberta": _ENCODER,
    "modernbert": {"hidden_activation": ("gelu",)},
    "qwen3": {"hidden_act": ("silu",), "use_sliding_window": (False,), "is_causal": (True,)},
}


def describe_embedding(source: ModelSource, checkpoint: Checkpoint) -> EmbeddingSpec:
    if find_spec("mlx_vlm") is None:
        cause = f"{source.name} is an embedding model that needs mlx-vlm, which is not installed."
        raise ThunderloomError.of("model", cause, INSTALL_VLM)
    try:
        return _describe(source, checkpoint)
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        cause = f"{source.name}'s settings cannot be read ({type(error).__name__}: {error!s:.80})."
        raise ThunderloomError.of("model", cause, "Use another copy of the model.") from error


def _describe(source: ModelSource, checkpoint: Checkpoint) -> EmbeddingSpec:
    config, tensors = checkpoint.config, checkpoint.tensors
    settings, family = config[SECTION], config["model_type"]
    for module in settings["modules"]:
        if (kind := module["type"].rpartition(".")[2]) not in _MODULES:
            raise _unsupported(source, f"has a {kind[:40]} module")
    for name, values in _FIXED[family].items():
        if config.get(name) not in (None, *values):
            raise _unsupported(source, f"sets {name} to {config[name]!r:.40}")
    if config.get("auto_map") and family != "qwen3":
        raise _unsupported(source, "has code of its own")
    if checkpoint.adapter or (config.get("quantization_config") and "quantization" not in config):
        raise _unsupported(source, "has an adapter, or weights in a format other than MLX's")
    prompts = settings["prompts"]
    prompt = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name"), "")
    if prompt and not (settings["pooling"] or {}).get("include_prompt", True):
        raise _unsupported(source, "leaves its prompt out of the pooling")
    quantisation = Quantisation(**config["quantization"]) if config.get("quantization") else None
    packing = 32 / quantisation.bits if quantisation else 1
    weights = [info for name, info in tensors.items() if not name.endswith(("scales", "biases"))]
    return EmbeddingSpec(
        source=source,
        architecture=family,
        pooling=_pooling(source, family, settings["pooling"]),
        max_tokens=_max_tokens(config),
        prompt=prompt,
        lower_case=bool(settings["limits"].get("do_lower_case")),
        dimensions=config["hidden_size"],
        heads=config["num_attention_heads"],
        intermediate_size=config["intermediate_size"],
        vocab_size=config["vocab_size"],
        parameters=round(sum(w.elements * (packing if w.dtype == "U32" else 1) for w in weights)),
        weight_bytes=sum(info.bytes for info in tensors.values()),
        float32_growth=float32_growth(tensors.values()),
        dtype=main_dtype(tensors.values()),
        quantisation=quantisation,
    )


def _pooling(source: ModelSource, family: str, stated: Mapping[str, Any] | None) -> Any:
    if stated is None and family == "qwen3":  # only its last token has seen the whole text
        return "lasttoken"
    if stated is None:
        cause = f"{source.name} lacks {POOLING}, which says how its vectors are pooled."
        fix = "Use the model's original repository, or add that file from it."
        raise ThunderloomError.of("model", cause, fix)
    flagged = [
        mode for key, mode in _OLD_POOLING_FLAGS.items() if stated.get(f"pooling_mode_{key}")
    ]
    modes = stated.get("pooling_mode") or flagged or "mean"
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    mode = "mean" if mode == "mean_sqrt_len_tokens" else mode  # the same, once normalised
    if mode not in get_args(Pooling):
        raise _unsupported(source, f"pools by {mode[:60]}")
    return mode


def _max_tokens(config: Mapping[str, Any]) -> int:
    settings = config[SECTION]
    positions = config["max_position_embeddings"]
    if config["model_type"] == "xlm-roberta":  # its positions start after the padding id
        positions -= config.get("pad_token_id", 1) + 1
    stated = settings["limits"].get("max_seq_length") or settings["model_max_length"] or positions
    return int(min(stated, positions, MAX_INPUT_TOKENS))


def _unsupported(source: ModelSource, what: str) -> ThunderloomError:
    cause = f"{source.name} {what}, which Thunderloom cannot run in an embedding model."
    return ThunderloomError.of("model", cause, "Choose another embedding model.")
