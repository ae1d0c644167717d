"""A tiny Qwen3-VL, and what mlx-vlm says with it about a generated picture."""

import json
from io import BytesIO
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten
from PIL import Image

from thunderloom.domain.picture import Picture
from thunderloom.domain.request import Message, Request
from thunderloom.engine.loading.vlm import multimodal_model
from thunderloom.engine.patches.kernels import use_portable_kernels
from thunderloom.engine.self_test.checkpoint import END_ID, greedy, greedy_tokens, save_checkpoint
from thunderloom.engine.self_test.text_models import DENSE
from thunderloom.protocol.self_test import SelfTestCase

_SEED = 0  # with this, no choice of a token is close
_TOKENS = 4
_QUESTION = "What?"
_START, _SOFT, _VIDEO, _STOP = _SPECIAL = (
    "<|vision_start|>",
    "<|image_pad|>",
    "<|video_pad|>",
    "<|vision_end|>",
)
_TEMPLATE = (
    "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}"
    f"{{{{ '{_START}{_SOFT}{_STOP}' if part.type == 'image' else part.text }}}}"
    "{% endfor %}{% endif %}{% endfor %}"
)
_PREPROCESSOR: dict[str, Any] = {
    "patch_size": 4,
    "size": {"shortest_edge": 64, "longest_edge": 1600},
}
_ROPE = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [12, 10, 10]}
_CONFIG = {
    "model_type": "qwen3_vl",
    "text_config": DENSE
    | {
        "model_type": "qwen3",
        "vocab_size": END_ID + 1 + len(_SPECIAL),
        "head_dim": 64,
        "rope_theta": 1e4,
        "rope_scaling": _ROPE,
    },
    "vision_config": {
        "model_type": "qwen3_vl",
        "depth": 2,
        "hidden_size": 128,
        "intermediate_size": 128,
        "out_hidden_size": DENSE["hidden_size"],
        "num_heads": 2,
        "patch_size": 4,
        "num_position_embeddings": 16,
        "deepstack_visual_indexes": [0],
    },
    "vision_start_token_id": END_ID + 1,
    "image_token_id": END_ID + 2,
    "video_token_id": END_ID + 3,
}


def write_picture_model(folder: Path) -> SelfTestCase:
    model = multimodal_model(_CONFIG)
    from mlx_vlm.models.qwen3_vl.processing_qwen3_vl import Qwen3VLImageProcessor

    random = np.random.default_rng(_SEED)
    weights = {
        name: _draw(random, old) for name, old in dict(tree_flatten(model.parameters())).items()
    }
    model.load_weights(list(weights.items()))
    use_portable_kernels(model)
    tokenizer = save_checkpoint(folder, _CONFIG, weights, _SPECIAL, _TEMPLATE)
    (folder / "preprocessor_config.json").write_text(json.dumps(_PREPROCESSOR))

    image, file = Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8)), BytesIO()
    image.save(file, "PNG")
    processor = Qwen3VLImageProcessor(**_PREPROCESSOR)
    inputs = {name: mx.array(value) for name, value in processor([image]).items()}
    soft_tokens = int(inputs["image_grid_thw"].prod()) // processor.merge_size**2
    prompt = tokenizer.encode(f"{_START}{_SOFT * soft_tokens}{_STOP}{_QUESTION}").ids

    def forward(tokens: mx.array) -> Any:
        return model(tokens, mask=None, cache=None, **inputs).logits

    message = Message(role="user", content=_QUESTION, images=(Picture(data=file.getvalue()),))
    return SelfTestCase(
        model=str(folder),
        request=Request(messages=(message,), sampling=greedy(_TOKENS)),
        token_ids=greedy_tokens(forward, prompt, _TOKENS),
        library="mlx-vlm",
    )


def _draw(random: np.random.Generator, old: mx.array) -> mx.array:
    """Weights large enough that the picture decides the answer. Norms and biases stay."""
    if old.ndim < 2:
        return old if mx.all(old == old[0]) else mx.zeros_like(old)
    inputs = old.size // old.shape[0]
    return mx.array(random.standard_normal(old.shape, np.float32) / inputs**0.5)
