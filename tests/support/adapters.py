"""Adapters as mlx-lm's own trainer makes them."""

import json
import shutil

import mlx.core as mx
from mlx.utils import tree_flatten, tree_unflatten
from mlx_lm.tuner.utils import linear_to_lora_layers
from mlx_lm.utils import dequantize_model, load_model


def save_mlx_adapter(base, folder, kind="lora", keys=None, **config):
    """Save an adapter in `folder`, and return a folder with the base and the adapter fused.

    The fused model is not quantised, since rounding would lose much of the adapter.
    """
    model, base_config = load_model(base)
    settings = {"rank": 4, "scale": 2.0, "dropout": 0.0} | ({"keys": keys} if keys else {})
    model.freeze()
    linear_to_lora_layers(model, len(model.layers), settings, use_dora=kind == "dora")
    mx.random.seed(1)
    tensors = {
        name: value * name.endswith(".m") + 0.05 * mx.random.normal(value.shape)
        for name, value in tree_flatten(model.trainable_parameters())
    }
    folder.mkdir(exist_ok=True)
    mx.save_safetensors(str(folder / "adapters.safetensors"), tensors)
    config |= {"fine_tune_type": kind, "lora_parameters": settings}
    (folder / "adapter_config.json").write_text(json.dumps(config))

    model.load_weights(list(tensors.items()), strict=False)
    adapted = [(path, each) for path, each in model.named_modules() if hasattr(each, "fuse")]
    model.update_modules(tree_unflatten([(p, each.fuse(dequantize=True)) for p, each in adapted]))
    skipped = shutil.ignore_patterns("*.safetensors", "adapter*")
    fused = shutil.copytree(base, folder.with_name(f"{folder.name}-fused"), ignore=skipped)
    weights = dict(tree_flatten(dequantize_model(model).parameters()))
    mx.save_safetensors(str(fused / "model.safetensors"), weights, {"format": "mlx"})
    dense = {name: value for name, value in base_config.items() if "quantization" not in name}
    (fused / "config.json").write_text(json.dumps(dense))
    return fused
