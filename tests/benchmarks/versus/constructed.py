"""A model whose next token follows from its last, and MTP heads built to match it or not.

No trained head is small enough to run here, and a seeded one is never right. The model walks a
cycle of words that is far longer than any reply. The good head knows three words in four. Both
are otherwise ordinary, so a step costs what it would with trained weights.
"""

import json
import random
import shutil
from functools import partial
from pathlib import Path

from tests.benchmarks.versus.models import smollm, words, written_once

VOCABULARY = 16_384  # so that the output head is about a ninth of the weights, as in Qwen3.5-9B
_HIDDEN = 768
_TEXT = {
    "model_type": "qwen3_5",
    "hidden_size": _HIDDEN,
    "num_hidden_layers": 16,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "head_dim": 64,
    "intermediate_size": 2048,
    "linear_num_value_heads": 8,
    "linear_num_key_heads": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "linear_conv_kernel_dim": 4,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": False,
}
_SCALE = 20.0  # of an embedding, beside which the layers add little


def prompt(tokens: int, *seed: object) -> list[int]:
    return random.Random(repr((tokens, seed))).choices(_cycle(), k=tokens)


def model_and_heads(attention_interval: int) -> tuple[Path, Path, Path]:
    """The model, a head that is right 75% of the time, and a useless one.

    One layer in every `attention_interval` has attention, and the others are recurrent.
    """
    text = _TEXT | {"full_attention_interval": attention_interval}
    folder = written_once(f"constructed-qwen3_5-{attention_interval}", partial(_write, text))
    return folder / "model", folder / "good", folder / "useless"


def _cycle() -> list[int]:
    return [word for word in words() if word < VOCABULARY]


def _write(text: dict, folder: Path) -> None:
    import mlx.core as mx

    from tests.support.checkpoints import write_checkpoint

    model = write_checkpoint(folder / "model", {"model_type": "qwen3_5", "text_config": text})
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(smollm() / name, model)
    weights, cycle = mx.load(str(model / "model.safetensors")), mx.array(_cycle())
    table = mx.random.normal((VOCABULARY, _HIDDEN))
    table[:, 0] = mx.random.uniform(shape=(VOCABULARY,)) < 0.25  # marks the words it gets wrong
    output_head = mx.zeros_like(table)
    output_head[mx.roll(cycle, -1)] = table[cycle] / _HIDDEN**0.5
    weights["language_model.model.embed_tokens.weight"] = _SCALE * table
    weights["language_model.lm_head.weight"] = output_head
    mx.eval(weights)
    mx.save_safetensors(str(model / "model.safetensors"), weights)

    like = "language_model.model.layers.3."
    head = {f"layers.0.{k.removeprefix(like)}": w for k, w in weights.items() if k.startswith(like)}
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        head[f"{norm}.weight"] = mx.ones(_HIDDEN)
    good = mx.eye(_HIDDEN, 2 * _HIDDEN)
    good[:, 0] = 100 * mx.random.normal((_HIDDEN,))
    for name, fusion in ("good", good), ("useless", mx.random.normal(good.shape)):
        (folder / name).mkdir()
        file = str(folder / name / "model.safetensors")
        mx.save_safetensors(file, head | {"fc.weight": _SCALE * fusion})
        config = {"model_type": "qwen3_5_mtp", "text_config": text}
        (folder / name / "config.json").write_text(json.dumps(config))
