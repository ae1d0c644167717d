"""Records PEFT's answers: `python -m tests.conformance.record_peft`, with PyTorch and PEFT."""

import json
import lzma
import tempfile
from pathlib import Path

import peft
import torch
import transformers
from safetensors.numpy import load_file, save_file

from tests.conformance.peft_cases import PEFT_CASES, PEFT_STORE, write_adapter
from tests.conformance.references import draw_weights, kept, load_references, prompt


def record(base, settings, folder):
    """PEFT saves an adapter, its weights are drawn anew, and PEFT loads it again."""
    (folder / "config.json").write_text(base["config"])
    weights = draw_weights(base["shapes"], base["constants"])
    save_file(weights, folder / "model.safetensors", {"format": "pt"})

    def load_base():
        return transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager"
        )

    own, config = folder / "adapter", peft.LoraConfig(task_type="CAUSAL_LM", r=4, **settings)
    peft.get_peft_model(load_base(), config).save_pretrained(own)
    saved = json.loads((own / "adapter_config.json").read_text())
    tensors = load_file(own / "adapter_model.safetensors")
    adapter = {
        "config": saved | {"base_model_name_or_path": None},
        "shapes": {name: array.shape for name, array in tensors.items()},
    }
    write_adapter(own, adapter)
    model = peft.PeftModel.from_pretrained(load_base(), own).eval()
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([prompt(base["length"])]), use_cache=False).logits
    return adapter | {"logits": [[float(f"{x:.6g}") for x in row] for row in kept(logits[0])]}


def main():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    bases, recorded = load_references(), {}
    for name, (base, settings) in PEFT_CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            recorded[name] = record(bases[base], settings, Path(folder))
    PEFT_STORE.write_bytes(lzma.compress(json.dumps(recorded, sort_keys=True).encode()))
    print(f"Recorded {len(recorded)} adapters with PEFT {peft.__version__}.")


if __name__ == "__main__":
    main()
