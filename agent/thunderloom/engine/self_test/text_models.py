"""Two tiny text models: a dense one, and a mixture of experts with its own MTP head."""

from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm.models import glm4_moe, llama

from thunderloom.domain.request import Request
from thunderloom.engine.self_test.checkpoint import (
    END_ID,
    PROMPT,
    greedy,
    greedy_tokens,
    save_checkpoint,
)
from thunderloom.protocol.self_test import LAYERS, SelfTestCase

_WIDTH = 128
_TEXT_SEED, _DRAFTER_SEED = 12, 68  # with these, no choice of a token is close

DENSE = {
    "model_type": "llama",
    "hidden_size": _WIDTH,
    "intermediate_size": 256,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "vocab_size": END_ID + 1,
}
_EXPERTS = DENSE | {
    "model_type": "glm4_moe",
    "head_dim": 64,
    "attention_bias": False,
    "use_qk_norm": True,
    "rope_theta": 1e4,
    "rope_scaling": None,
    "partial_rotary_factor": 0.5,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 64,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.0,
    "num_nextn_predict_layers": 1,
}


def write_text_model(folder: Path) -> SelfTestCase:
    mx.random.seed(_TEXT_SEED)
    model = llama.Model(llama.ModelArgs.from_dict(DENSE))
    model.model.embed_tokens.weight *= 4  # or it would say one token over and over
    return _save(folder, DENSE, model, {}, 12)


def write_drafter_model(folder: Path) -> SelfTestCase:
    """The head passes on the last token's embedding, so some drafts are right and some are not."""
    mx.random.seed(_DRAFTER_SEED)
    model = glm4_moe.Model(glm4_moe.ModelArgs.from_dict(_EXPERTS))
    model.model.embed_tokens.weight *= 10
    for layer in model.layers[1:]:
        layer.mlp.gate.weight = mx.random.normal(layer.mlp.gate.weight.shape)  # or experts tie
    head = dict(tree_flatten(model.layers[-1].parameters()))
    head |= {f"{norm}.weight": mx.ones(_WIDTH) for norm in ("enorm", "hnorm", "shared_head.norm")}
    head["eh_proj.weight"] = mx.eye(_WIDTH, 2 * _WIDTH)
    named = {f"model.layers.{LAYERS}.{name}": weight for name, weight in head.items()}
    return _save(folder, _EXPERTS, model, named, 16)


def _save(
    folder: Path, config: dict[str, Any], model: Any, more: dict[str, mx.array], count: int
) -> SelfTestCase:
    tokenizer = save_checkpoint(folder, config, dict(tree_flatten(model.parameters())) | more)
    return SelfTestCase(
        model=str(folder),
        request=Request(prompt=PROMPT, sampling=greedy(count)),
        token_ids=greedy_tokens(model, tokenizer.encode(PROMPT).ids, count),
    )
