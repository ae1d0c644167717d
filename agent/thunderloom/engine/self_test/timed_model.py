"""A model to time and to wire, and mlx-lm's own decode speed with it."""

import time
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.nn.layers.quantized import quantize
from mlx.utils import tree_flatten
from mlx_lm.generate import generate_step
from mlx_lm.models import llama

from thunderloom.domain.request import Request
from thunderloom.engine.device import DeviceRequirements, choose_device, use_device
from thunderloom.engine.self_test.checkpoint import PROMPT, greedy, save_checkpoint
from thunderloom.engine.self_test.text_models import DENSE
from thunderloom.protocol.self_test import TIMED_RUNS, TIMED_TOKENS, TimedModel

# About 1 GB, which stands out in a Mac's wired memory. A CPU would take minutes over that.
_FOR_GPU = DENSE | {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "quantization": {"group_size": 64, "bits": 4},
}
_FOR_CPU = DENSE | {"hidden_size": 256, "intermediate_size": 1024}


def write_timed_model(folder: Path) -> TimedModel:
    device = choose_device("auto", DeviceRequirements()).device
    use_device(device)
    config = _FOR_CPU if device == "cpu" else _FOR_GPU
    model = llama.Model(llama.ModelArgs.from_dict(config))
    if "quantization" in config:
        model.set_dtype(mx.bfloat16)
        quantize(model, group_size=64, bits=4)
    weights = dict(tree_flatten(model.parameters()))
    for weight in weights.values():  # one at a time, since each starts in float32
        mx.eval(weight)
    prompt = mx.array(save_checkpoint(folder, config, weights).encode(PROMPT).ids)
    sampling = greedy(TIMED_TOKENS).model_copy(update={"min_tokens": TIMED_TOKENS})
    return TimedModel(
        model=str(folder),
        request=Request(prompt=PROMPT, sampling=sampling),
        weight_bytes=sum(weight.nbytes for weight in weights.values()),
        tokens_per_second=max(_decode_rate(model, prompt) for _ in range(TIMED_RUNS)),
    )


def _decode_rate(model: Any, prompt: mx.array) -> float:
    times_s = [time.perf_counter() for _ in generate_step(prompt, model, max_tokens=TIMED_TOKENS)]
    return (len(times_s) - 1) / (times_s[-1] - times_s[0])
