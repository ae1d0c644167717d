"""Which patches a text model of mlx-vlm gets."""

from collections.abc import Callable
from typing import Any

from thunderloom.engine.patches.vlm import (
    deepseek_v4,
    deepseek_v41,
    glm5_next,
    indexed_cache,
    qwen4_exp,
    selections,
)

# By the package that defines the model's class or a base of it, so derived families get them too.
_PATCHES: dict[str, tuple[Callable[[Any], None], ...]] = {
    "deepseek_v4": (deepseek_v4.overlap_across_steps, deepseek_v4.select_exactly),
    "deepseek_v41": (deepseek_v41.give_layers_their_own_state,),
    "glm5_next": (glm5_next.drop_projected_cache, selections.drop_unread_selections),
    "glm_moe_dsa": (selections.drop_unread_selections,),
    "minimax_m3_vl": (indexed_cache.separate_index_keys,),
    "qwen4_exp": (
        indexed_cache.separate_index_keys,
        qwen4_exp.decode_through_layers,
        qwen4_exp.mask_padded_rows,
        qwen4_exp.start_history_from_zeros,
    ),
}


def patch_language_model(model: Any) -> None:
    modules = {base.__module__ for base in type(model).__mro__}
    for package, patches in _PATCHES.items():
        if f"mlx_vlm.models.{package}.language" in modules:
            for patch in patches:
                patch(model)
