"""The models and the prompts. The seeded models are written once, to the user's cache folder."""

import json
import random
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path
from tokenizers import Tokenizer

from tests.support.real_models import SMOLLM, downloaded

QWEN2 = {
    "model_type": "qwen2",
    "hidden_size": 768,
    "num_hidden_layers": 16,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "intermediate_size": 2048,
    "vocab_size": 49152,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,  # without it, mlx-lm and transformers assume different values
    "max_position_embeddings": 8192,
    "tie_word_embeddings": False,
}
SMALL_QWEN2 = QWEN2 | {"hidden_size": 384, "num_hidden_layers": 8, "intermediate_size": 1024}
TWO_LAYERS = QWEN2 | {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 128,
}
WIDE_VOCABULARY = TWO_LAYERS | {"vocab_size": 152_064}


def smollm() -> Path:
    return downloaded(SMOLLM)


def seeded(config: dict) -> Path:
    name = "{model_type}-{hidden_size}x{num_hidden_layers}-{vocab_size}".format(**config)
    return written_once(name, lambda folder: _write(folder, config))


def written_once(name: str, write: Callable[[Path], object]) -> Path:
    folder = user_cache_path("thunderloom-benchmarks", ensure_exists=True) / name
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            write(Path(scratch, name))
            Path(scratch, name).rename(folder)
    return folder


def prompt(tokens: int, *seed: object) -> list[int]:
    """Random words: the same for the same seed, and otherwise of no use to a prefix cache."""
    return random.Random(repr((tokens, seed))).choices(words(), k=tokens)


def text_of(token_ids: list[int]) -> str:
    return _tokenizer().decode(token_ids)


@cache
def _tokenizer() -> Tokenizer:
    return Tokenizer.from_file(str(smollm() / "tokenizer.json"))


@cache
def words() -> list[int]:
    """Tokens that are whole words, so that any run of them is the same as text and as ids."""
    return [
        token
        for token in range(_tokenizer().get_vocab_size())
        if re.fullmatch(" [a-z]+", text := text_of([token]))
        and _tokenizer().encode(text).ids == [token]
    ]


def _write(folder: Path, config: dict) -> Path:
    """The head scores only words, so no reply ends early and every token streams as text."""
    import mlx.core as mx

    from tests.support.checkpoints import write_checkpoint

    file = write_checkpoint(folder, config, tokenizer_from=smollm()) / "model.safetensors"
    weights = mx.load(str(file))
    is_word = mx.zeros((config["vocab_size"], 1))
    is_word[mx.array(words())] = 1
    weights["lm_head.weight"] *= is_word
    mx.eval(weights)
    mx.save_safetensors(str(file), weights)
    index = {"weight_map": dict.fromkeys(weights, file.name)}  # mlx-lm's pipeline needs one
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder
