"""A real checkpoint that says fixed replies. Each token's only likely successor is the next one."""

import mlx.core as mx
from transformers.convert_slow_tokenizer import bytes_to_unicode

from tests.support.tokenizer_files import byte_tokenizer, write_tokenizer

_END, _WIDTH = 256, 32


def write_scripted_checkpoint(folder, template, replies):
    """`replies` maps a marker to what is said when the template's prompt ends with it."""
    tokenizer = byte_tokenizer(*replies)
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {added["content"]: added["id"] for added in tokenizer["added_tokens"]}
    follows, characters = {}, bytes_to_unicode()
    for marker, reply in replies.items():
        pieces, previous = [""], vocabulary[marker]
        for byte in reply.encode():  # a token may have only one successor, so each piece is new
            if len(pieces[-1]) >= 7 and pieces[-1] not in (*vocabulary, *pieces[:-1]):
                pieces.append("")
            pieces[-1] += characters[byte]
        while pieces[-1] in (*vocabulary, *pieces[:-1]):
            pieces[-2:] = ["".join(pieces[-2:])]
        for piece in pieces:
            follows[previous] = previous = vocabulary[piece] = len(vocabulary)

    size = -(-len(vocabulary) // 64) * 64
    config = {
        "model_type": "llama",
        "hidden_size": size,
        "vocab_size": size,
        "intermediate_size": _WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 1,
        "head_dim": _WIDTH,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "max_position_embeddings": 65_536,
    }
    settings = {"eos_token": "<end>", "chat_template": template}
    files = {"config.json": config, "tokenizer.json": tokenizer, "tokenizer_config.json": settings}
    write_tokenizer(folder, files)
    successors = mx.array([follows.get(token, _END) for token in range(size)])
    mx.save_safetensors(str(folder / "model.safetensors"), _weights(size, successors))
    return folder


def _weights(size, successors):
    layer = {name: mx.ones(size) for name in ("input_layernorm", "post_attention_layernorm")}
    for name in (*(f"self_attn.{x}_proj" for x in "qkv"), "mlp.up_proj", "mlp.gate_proj"):
        layer[name] = mx.zeros((_WIDTH, size))
    layer |= dict.fromkeys(("self_attn.o_proj", "mlp.down_proj"), mx.zeros((size, _WIDTH)))
    return {
        "model.embed_tokens.weight": mx.eye(size),
        "model.norm.weight": mx.ones(size),
        "lm_head.weight": 4 * mx.eye(size)[successors].T,
    } | {f"model.layers.{n}.{name}.weight": w for n in (0, 1) for name, w in layer.items()}
