"""Seeded weights under which every parameter matters."""

import copy
import json
from importlib import import_module

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx.utils import tree_flatten
from mlx_lm.utils import _get_classes

from tests.support.architectures.pool import POOL
from tests.support.architectures.vlm_configs import VLM_NAMES
from thunderloom.domain.model import ModelSource
from thunderloom.engine.loading.vlm import unloaded_vlm
from thunderloom.engine.patches.kernels import use_portable_kernels
from thunderloom.engine.patches.layers import patch_layers
from thunderloom.models.spec.architectures import architecture_of
from thunderloom.models.spec.checkpoint import read_checkpoint
from thunderloom.models.spec.describe import describe_checkpoint


def tiny_model(config, dtype=mx.float32, bits=None):
    """The same weights for the same config, each time in a model of its own."""
    model = build_model(config)
    random = np.random.default_rng(0)
    parameters = tree_flatten(model.parameters())
    model.load_weights([(name, _draw(random, name, old, dtype)) for name, old in parameters])
    if bits:
        nn.quantize(model, group_size=32, bits=bits, class_predicate=_can_quantise)
    return model


def opener(config):
    """Makes `tiny_model` in float32 many times over, drawing its weights only once."""
    weights = tiny_model(config).parameters()

    def open_model():
        model = build_model(config).update(weights)
        patch_layers(model)
        return model

    return open_model


def save_model(folder, config, dtype=mx.float32, bits=None):
    """Write `tiny_model` as a checkpoint that mlx-lm loads."""
    weights = dict(tree_flatten(tiny_model(config, dtype, bits).parameters()))
    quantisation = {"quantization": {"group_size": 32, "bits": bits}} if bits else {}
    folder.mkdir(parents=True, exist_ok=True)
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    (folder / "config.json").write_text(json.dumps(config | quantisation))
    if token_map := _token_map(config.get("text_config") or config):
        (folder / "engram_token_map.json").write_text(json.dumps(token_map))
    return folder


def describe_folder(folder):
    return describe_checkpoint(ModelSource(ref=str(folder)), read_checkpoint(folder), on_disk=True)


def build_model(config):
    """With the library's own lazy weights."""
    if config["model_type"] in VLM_NAMES or architecture_of(config, "tiny") in VLM_NAMES:
        return _with_engrams(unloaded_vlm(config))
    model_class, args_class = _get_classes(config)
    model = model_class(args_class.from_dict(copy.deepcopy(config)))
    use_portable_kernels(model)
    model.eval()
    return model


def _token_map(settings):
    """DeepSeek V4.1 hashes n-grams of normalised tokens, of which there are fewer."""
    if not settings.get("engram_layer_ids"):
        return None
    size = settings["engram_compressed_vocab_size"]
    return [token % size for token in range(settings["vocab_size"])]


def _with_engrams(model):
    """V4.1 also rounds activations to 4 or 8 bits, which magnifies float32's own rounding.

    Chunks of different sizes could then not be compared, so that is turned off in this process.
    """
    text = model.language_model
    if hasattr(text, "engram_hash"):
        import_module("mlx_vlm.models.deepseek_v41.fakequant").DISABLE = True
        hashing = import_module("mlx_vlm.models.deepseek_v41.engram").NgramHashState
        token_map = _token_map(vars(text.config))
        text.engram_hash = hashing(text.config, text.layout, token_map=token_map)
    return model


def _draw(random, name, old, dtype):
    """mlx-lm starts gates, sinks and biases at zero and norms at one, which would hide faults."""
    if old.dtype == mx.int64:  # constants of a hash function
        return old
    if not mx.issubdtype(old.dtype, mx.floating):
        limit = POOL["num_experts"] if name.endswith("tid2eid") else 1 << (8 * old.itemsize - 1)
        values = random.integers(0, limit, old.shape)
        return mx.array(values).astype(old.dtype)
    noise = random.standard_normal(old.shape, np.float32)
    if old.ndim > 1:
        inputs = old.shape[-1] if old.shape[-1] > 1 else old.shape[-2]  # a convolution's taps
        values = noise / inputs**0.5
    else:
        is_gain = name.endswith(("weight", "scale", "scalar", "gain"))
        values = is_gain + 0.2 * noise
    return mx.array(values).astype(dtype)


def _can_quantise(_, module):
    """kimi_k3 reads its one-row projections as plain vectors."""
    if not hasattr(module, "to_quantized"):
        return False
    return module.weight.shape[-1] % 32 == 0 and module.weight.shape[0] > 1
