"""Makes a model compute what its config describes, where the library's version does not.

tests/conformance compares the result with transformers. A setting that nothing here applies is
refused by models/spec/unsupported.py.
"""

from collections.abc import Callable
from typing import Any

from thunderloom.engine.patches.activations import apply_gelu
from thunderloom.engine.patches.block_sparse import apply_block_sparsity
from thunderloom.engine.patches.rotary import apply_pairing, apply_rotary
from thunderloom.engine.patches.routers import keep_router_weights
from thunderloom.engine.patches.scales import apply_falcon_multipliers, normalise_by_group
from thunderloom.engine.patches.windows import apply_windows
from thunderloom.models.spec.config import ModelConfig

PATCHES: tuple[Callable[[Any, ModelConfig], None], ...] = (
    apply_pairing,
    apply_rotary,
    apply_windows,
    apply_block_sparsity,
    apply_gelu,
    keep_router_weights,
    apply_falcon_multipliers,
    normalise_by_group,
)


def patch_arithmetic(model: Any, config: ModelConfig) -> None:
    """Reads no weight. Call it before the model is split."""
    for patch in PATCHES:
        patch(model, config)
