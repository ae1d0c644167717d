"""The real models that tests and benchmarks run. Each is downloaded once."""

from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@cache
def downloaded(ref: str) -> Path:
    """Fetch the commit that serves `main`'s files. A mirror's model page may name another."""
    commit = Path(hf_hub_download(ref, "config.json")).parent.name
    patterns = ["*.json", "*.safetensors", "*.txt"]
    return Path(snapshot_download(ref, revision=commit, allow_patterns=patterns))
