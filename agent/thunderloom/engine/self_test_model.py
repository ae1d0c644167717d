"""Writes the tiny self-test model, and prints the tokens that mlx-lm alone generates with it."""

import json
import sys
from pathlib import Path

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm.models.llama import Model, ModelArgs
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from thunderloom.protocol.self_test_model import LAYERS, SelfTestCase

PROMPT = "Thunderloom"

_TOKENS = 12
_SEED = 12  # one for which no choice is close, so that rounding on any device changes no token
_END = "<end>"
_LETTERS = sorted(pre_tokenizers.ByteLevel.alphabet())
_CONFIG = {
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "vocab_size": len(_LETTERS) + 1,
    "eos_token_id": len(_LETTERS),
}


def write_self_test_model(folder: Path) -> SelfTestCase:
    """Build and run it on the CPU, as a reference for whichever device the workers use."""
    with mx.stream(mx.default_stream(mx.Device(mx.cpu))):
        mx.random.seed(_SEED)
        model = Model(ModelArgs.from_dict(_CONFIG))
        model.model.embed_tokens.weight *= 4  # or it would say one token over and over
        weights = dict(tree_flatten(model.parameters()))
        mx.save_safetensors(str(folder / "model.safetensors"), weights)
        (folder / "config.json").write_text(json.dumps(_CONFIG))
        ids = _write_tokenizer(folder).encode(PROMPT).ids
        for _ in range(_TOKENS):
            ids.append(int(model(mx.array([ids]))[0, -1].argmax()))
    return SelfTestCase(prompt=PROMPT, token_ids=tuple(ids[-_TOKENS:]))


def _write_tokenizer(folder: Path) -> Tokenizer:
    """A token for each byte."""
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(_LETTERS)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([_END])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": _END}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


if __name__ == "__main__":
    mx.disable_compile()  # on a CPU it needs a C++ compiler, which most Macs lack
    print(write_self_test_model(Path(sys.argv[1])).model_dump_json())
