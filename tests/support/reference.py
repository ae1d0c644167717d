"""What plain mlx-lm answers, in float32."""

from functools import cache
from pathlib import Path

import mlx.core as mx
from mlx_lm.generate import generate_step
from mlx_lm.utils import load_model, load_tokenizer

from thunderloom.engine.patches.kernels import use_portable_kernels
from thunderloom.engine.patches.layers import patch_layers


@cache
def greedy_tokens(folder, message, count, patched=False, tokenizer_folder=None):
    """`patched` is for a model that mlx-lm runs only on Metal.

    `tokenizer_folder` is for a tiny config that transformers refuses when it loads a tokenizer.
    """
    model, _ = load_model(Path(folder))
    tokenizer = load_tokenizer(Path(tokenizer_folder or folder))
    if patched:
        use_portable_kernels(model)
        patch_layers(model)
    model.set_dtype(mx.float32)
    turn = [{"role": "user", "content": message}]
    prompt = mx.array(tokenizer.apply_chat_template(turn, add_generation_prompt=True))
    return tuple(int(token) for token, _ in generate_step(prompt, model, max_tokens=count))
