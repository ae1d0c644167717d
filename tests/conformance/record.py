"""Records transformers' answers: `python -m tests.conformance.record [CASE...]`, with PyTorch."""

import copy
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.numpy import load_file, save_file
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from tests.conformance.cases import CASES
from tests.conformance.references import (
    draw_weights,
    kept,
    load_references,
    prompt,
    store_references,
)
from tests.conformance.sizes import SIZES, TOWER_SIZES


def record(case):
    """transformers saves a model, its weights are drawn anew, and transformers loads it again."""
    config = _tiny_config(case)
    auto = transformers.AutoModelForCausalLM
    if case.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and config.sub_configs:
        auto = transformers.AutoModelForImageTextToText
    elif case.model_type == "mistral4":  # which no auto class for text lists
        auto = transformers.Mistral4ForCausalLM
    with tempfile.TemporaryDirectory() as folder:
        getattr(auto, "from_config", auto)(config).save_pretrained(folder)
        weights = Path(folder, "model.safetensors")
        tensors = _shapes_and_constants(load_file(weights))
        save_file(draw_weights(**tensors), weights, {"format": "pt"})
        saved = Path(folder, "config.json").read_text()
        model, report = auto.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
        if any(report.values()):
            raise ValueError(f"transformers did not load what it saved: {report}")
        with torch.no_grad():
            logits = model(input_ids=torch.tensor([prompt(case.length)]), use_cache=False).logits
    rounded = [[float(f"{value:.6g}") for value in row] for row in kept(logits[0])]
    return {"config": saved, "length": case.length, "logits": rounded, **tensors}


def _shapes_and_constants(saved):
    """Integers that transformers has filled in, such as a hash's multipliers, stay as they are."""
    constants = {
        name: array.tolist()
        for name, array in saved.items()
        if array.dtype.kind == "i" and not name.endswith("tid2eid")
    }
    shapes = {name: array.shape for name, array in saved.items() if name not in constants}
    return {"shapes": shapes, "constants": constants}


def _tiny_config(case):
    config_class = transformers.CONFIG_MAPPING[case.model_type]
    defaults = config_class().to_dict()
    if not defaults.get("text_config"):
        return config_class(**copy.deepcopy(_known(SIZES, defaults) | case.settings))
    parts = {
        name: _known(SIZES if name == "text_config" else TOWER_SIZES, defaults[name])
        | {"model_type": defaults[name]["model_type"]}
        for name in config_class.sub_configs
        if defaults.get(name)
    }
    parts["text_config"] |= case.settings
    for name, settings in case.outer.items():
        parts[name] = parts[name] | settings if name in parts else settings
    return config_class(**copy.deepcopy(parts))


def _known(sizes, defaults):
    return {name: size for name, size in sizes.items() if name in defaults}


def main(names):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    references = load_references() if names else {}
    for name in names or CASES:
        references[name] = record(CASES[name])
    store_references({name: references[name] for name in CASES})
    print(f"Recorded {len(names or CASES)} cases with transformers {transformers.__version__}.")


if __name__ == "__main__":
    main(sys.argv[1:])
