"""Tiny seeded models that see, saved as mlx-vlm saves them, and mlx-vlm's own answers."""

import json
from importlib import import_module
from io import BytesIO

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.support.architectures.configs import tiny_config
from tests.support.architectures.pool import FULL, ROPE, SLIDING
from tests.support.architectures.weights import _draw
from thunderloom.domain.picture import Picture
from thunderloom.domain.request import Message, Request
from thunderloom.domain.sampling import Sampling
from thunderloom.engine.loading.vlm import multimodal_model
from thunderloom.engine.patches.kernels import use_portable_kernels

VOCABULARY = 320
_SPECIAL = [
    *("<end>", "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"),
    *("<|vision_start|>", "<|image_pad|>", "<|video_pad|>", "<|vision_end|>"),
    *("<boi>", "<soft>", "<eoi>"),
]
_ID = {text: 256 + index for index, text in enumerate(_SPECIAL)}
_TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ 'MARKER' if part.type == 'image' else part.text }}{% endfor %}"
    "{% endif %}<end>{% endfor %}[assistant]"
)
_SIGLIP = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
_SIGLIP |= {"num_attention_heads": 2, "patch_size": 4, "image_size": 32}
_MROPE = ROPE | {"mrope_interleaved": True}
_WINDOW = {"sliding_window": 24}  # longer than a picture, and shorter than a prompt


def _smolvlm():
    text = tiny_config("llama", vocab_size=VOCABULARY, sliding_window=None, layer_types=None)
    config = {"model_type": "idefics3", "scale_factor": 2, "image_token_id": _ID["<image>"]}
    config |= {"text_config": text, "vision_config": _SIGLIP | {"model_type": "idefics3"}}
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    return config, sizes | {"image_processor_type": "Idefics3ImageProcessor"}, "<image>"


def _qwen(name, deepstack=(), **text):
    tower = {"model_type": name, "depth": 3, "hidden_size": 32, "intermediate_size": 64}
    tower |= {"out_hidden_size": 64, "num_heads": 2, "patch_size": 4, "num_position_embeddings": 16}
    config = tiny_config(name, vocab_size=VOCABULARY, **text) | {
        "vision_config": tower | {"deepstack_visual_indexes": list(deepstack)},
        "image_token_id": _ID["<|image_pad|>"],
        "video_token_id": _ID["<|video_pad|>"],
        "vision_start_token_id": _ID["<|vision_start|>"],
    }
    settings = {"patch_size": 4, "size": {"shortest_edge": 64, "longest_edge": 1600}}
    return config, settings, "<|vision_start|><|image_pad|><|vision_end|>"


def _qwen3_vl(name):
    return _qwen(
        name, (0, 1), rope_scaling=_MROPE | {"mrope_section": [4, 2, 2]}, norm_topk_prob=True
    )


def _qwen3_5(name):
    rope = _MROPE | {"mrope_section": [2, 1, 1], "partial_rotary_factor": 0.5}
    return _qwen(name, rope_parameters=rope)


def _gemma3():
    config = tiny_config("gemma3", vocab_size=VOCABULARY, mm_tokens_per_image=16, **_WINDOW)
    config["text_config"]["rope_theta"] = 1e6  # mlx-vlm reads no other
    config |= {"vocab_size": VOCABULARY, "mm_tokens_per_image": 16}
    config |= {"vision_config": _SIGLIP | {"model_type": "siglip_vision_model"}}
    ids = {"boi_token_index": "<boi>", "image_token_index": "<soft>", "eoi_token_index": "<eoi>"}
    settings = {"size": {"height": 32, "width": 32}, "image_processor_type": "Gemma3ImageProcessor"}
    return config | {key: _ID[text] for key, text in ids.items()}, settings, "<boi>"


def _gemma4(model_type="gemma4", **changes):
    text = {"vocab_size": VOCABULARY, "vocab_size_per_layer_input": VOCABULARY}
    text |= {
        "num_hidden_layers": 6,
        "num_kv_shared_layers": 2,
        "layer_types": [SLIDING, FULL] * 3,
        "tie_word_embeddings": True,
    }
    text |= {
        "use_double_wide_mlp": True,
        "attention_k_eq_v": False,
        "num_global_key_value_heads": 2,
    }
    partly = ROPE | {"rope_type": "proportional", "partial_rotary_factor": 0.25}
    text |= {"rope_parameters": {FULL: partly, SLIDING: ROPE}}
    tower = _SIGLIP | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 64}
    tower |= {"pooling_kernel_size": 2, "default_output_length": 20, "standardize": True}
    tower |= {
        "model_patch_size": 8,
        "mm_embed_dim": 32,
        "output_proj_dims": 32,
        "mm_posemb_size": 32,
    }
    config = tiny_config("gemma4", **text | changes, **_WINDOW)
    config |= {
        "model_type": model_type,
        "vocab_size": VOCABULARY,
        "vision_config": tower,
        "audio_config": None,
    }
    ids = {"boi_token_id": "<boi>", "image_token_id": "<soft>", "eoi_token_id": "<eoi>"}
    settings = {"patch_size": 4, "pooling_kernel_size": 2, "max_soft_tokens": 20}
    return config | {key: _ID[text] for key, text in ids.items()}, settings, "<soft>"


_TWO_WAY = {"use_bidirectional_attention": "vision", "hidden_size_per_layer_input": 0}
_TWO_WAY |= {"num_kv_shared_layers": 0, "attention_k_eq_v": True}  # as in the large models
VISION_MODELS = {
    "smolvlm": _smolvlm,
    "qwen3_vl": lambda: _qwen3_vl("qwen3_vl"),
    "qwen3_vl_moe": lambda: _qwen3_vl("qwen3_vl_moe"),
    "qwen3_5": lambda: _qwen3_5("qwen3_5"),
    "qwen3_5_moe": lambda: _qwen3_5("qwen3_5_moe"),
    **{name: lambda name=name: _qwen(name) for name in ("qwen4", "qwen4_exp", "qwen4_moe")},
    "gemma3": _gemma3,
    "gemma4": lambda: _gemma4(**_TWO_WAY),
    "gemma4_per_layer": _gemma4,
    "gemma4_unified": lambda: _gemma4("gemma4_unified", **_TWO_WAY),
}


def save_vision_model(folder, name):
    config, settings, marker = VISION_MODELS[name]()
    folder.mkdir(parents=True)
    model, random = multimodal_model(config), np.random.default_rng(0)
    weights = {
        key: _draw(random, key, old, mx.float32) for key, old in tree_flatten(model.parameters())
    }
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: at for at, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    tokenizer.add_tokens([f"<unused{n}>" for n in range(VOCABULARY - tokenizer.get_vocab_size())])
    tokenizer.save(str(folder / "tokenizer.json"))
    chat = {"chat_template": _TEMPLATE.replace("MARKER", marker), "eos_token": "<end>"}
    files = {"config": config, "preprocessor_config": settings, "tokenizer_config": chat}
    for stem, document in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(document))
    return folder


def question(*parts, earlier=(), count=5):
    """A greedy request whose last message has these texts and pictures."""
    content, images = "", []
    for part in parts:
        if isinstance(part, bytes):
            images.append(Picture(data=part, offset=len(content)))
        else:
            content += part
    sampling = Sampling(
        temperature=0, max_tokens=count, logprobs=5, logit_bias=dict.fromkeys(_ID.values(), -100)
    )
    message = Message(role="user", content=content, images=images)
    return Request(messages=(*earlier, message), sampling=sampling)


def assert_as_mlx_vlm(folder, parts, prompt_tokens, logprobs):
    """Compare each token's likeliest alternatives with one pass of mlx-vlm's own model."""
    config = json.loads((folder / "config.json").read_text())
    model = multimodal_model(config)
    model.load_weights(str(folder / "model.safetensors"))
    model.eval()
    use_portable_kernels(model)
    processor = _processor(folder, config["model_type"])
    content = [
        {"type": "image"} if isinstance(p, bytes) else {"type": "text", "text": p} for p in parts
    ]
    text = processor.tokenizer.apply_chat_template(
        [{"role": "user", "content": content}], tokenize=False
    )
    images = [Image.open(BytesIO(part)) for part in parts if isinstance(part, bytes)]
    inputs = dict(processor(images=images, text=[text]))
    prompt = mx.array(inputs.pop("input_ids"))
    assert prompt.shape[1] == prompt_tokens
    tokens = mx.concatenate([prompt, mx.array([[each.id for each in logprobs[:-1]]])], axis=1)
    kept = {key: value for key, value in inputs.items() if key.startswith(("pixel_", "image_"))}
    cache = import_module("mlx_vlm.models.cache").make_prompt_cache(model.language_model)
    if config["model_type"].startswith("gemma4"):  # as it generates, with the tokens' types
        embedded = model.get_input_embeddings(tokens, **kept).to_dict()
        types = (tokens == _ID["<soft>"]).astype(mx.int32)
        output = model.language_model(tokens, cache=cache, mm_token_type_ids=types, **embedded)
    else:
        output = model(tokens, mask=None, cache=cache, **kept)
    logits = output.logits[0, prompt_tokens - 1 :]
    expected = np.array(logits - mx.logsumexp(logits, axis=-1, keepdims=True))
    errors = [
        abs(row[t.id] - t.logprob)
        for row, each in zip(expected, logprobs, strict=True)
        for t in each.top
    ]
    assert max(errors) < 1e-4, max(errors)


def _processor(folder, model_type):
    from transformers import PreTrainedTokenizerFast

    gemma = {"boi_token": "<boi>", "image_token": "<soft>", "eoi_token": "<eoi>"}
    extra = gemma if model_type.startswith("gemma") else {}
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder, extra_special_tokens=extra)
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    package = "qwen3_vl" if model_type.startswith("qwen") else model_type
    module = import_module(f"mlx_vlm.models.{package}.processing_{package}")
    prefix = {"qwen3_vl": "Qwen3VL", "gemma4_unified": "Gemma4Unified"}.get(
        package, package.title()
    )
    if hasattr(module, f"{prefix}ImageProcessor"):
        images = getattr(module, f"{prefix}ImageProcessor")(**settings)
    else:
        images = import_module("transformers").AutoImageProcessor.from_pretrained(
            folder, use_fast=False
        )
    lengths = {"idefics3": {"image_seq_len": 16}, "gemma3": {"image_seq_length": 16}}.get(
        package, {}
    )
    return getattr(module, f"{prefix}Processor")(
        image_processor=images, tokenizer=tokenizer, **lengths
    )
