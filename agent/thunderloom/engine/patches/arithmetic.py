"""Makes a model compute what its config describes, where the library's version does not.

tests/conformance compares the result with transformers. A setting that nothing here applies is
refused by models/spec/unsupported.py.
"""

from collections.abc import Callable
from typing import Any

from thunderloom.engine.patches.rotary import apply_rotary
from thunderloom.engine.patches.windows import apply_windows
from thunderloom.models.spec.config import ModelConfig

PATCHES: tuple[Callable[[Any, ModelConfig], None], ...] = (apply_rotary, apply_windows)


def patch_arithmetic(model: Any, config: ModelConfig) -> None:
    """Reads no weight. Call it before the model is split."""
    for patch in PATCHES:
        patch(model, config)
