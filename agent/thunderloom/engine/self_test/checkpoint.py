"""Saves a generated model, with a tokenizer that has a token for each byte."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mlx.core as mx
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from thunderloom.domain.sampling import Sampling

PROMPT = "Thunderloom"
END_ID = 256

_END = "<end>"
_LEAST_MARGIN = 0.04  # between the two best logits


def save_checkpoint(
    folder: Path,
    config: Mapping[str, Any],
    weights: dict[str, mx.array],
    special_tokens: Sequence[str] = (),
    chat_template: str | None = None,
) -> Tokenizer:
    """The special tokens' ids follow `END_ID`."""
    folder.mkdir(exist_ok=True)
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    (folder / "config.json").write_text(json.dumps({**config, "eos_token_id": END_ID}))
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([_END, *special_tokens])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": _END}
    settings |= {"chat_template": chat_template} if chat_template else {}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


def greedy(count: int) -> Sampling:
    return Sampling(temperature=0, max_tokens=count)


def greedy_tokens(
    forward: Callable[[mx.array], mx.array], prompt: Sequence[int], count: int
) -> tuple[int, ...]:
    """Raises if any choice is so close that another device's rounding could change it."""
    ids = list(prompt)
    for _ in range(count):
        logits = forward(mx.array([ids]))[0, -1]
        second, first = mx.sort(logits)[-2:]
        ids.append(int(logits.argmax()))
        if first - second < _LEAST_MARGIN or ids[-1] >= END_ID:
            raise ValueError("the self-test model's seed no longer gives clear choices")
    return tuple(ids[-count:])
