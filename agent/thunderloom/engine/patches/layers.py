"""The changes that let a family's layers be split across nodes, or run a batch or a draft."""

from collections.abc import Callable
from typing import Any

from thunderloom.engine.patches import gemma2, latent_attention, minimax_m3, muse_spark
from thunderloom.engine.patches.classes import modules_in


def _allow_attention_first(model: Any) -> None:
    """mlx-lm takes Qwen3.5's first layer to be recurrent, which an MTP head's is not."""
    if not model.layers[0].is_linear:
        model.ssm_idx = None


def _use_language_models_cache(model: Any) -> None:
    """These wrappers make no cache, so their sliding layers would keep every token."""
    if not hasattr(model, "make_cache") and hasattr(model.language_model, "make_cache"):
        model.make_cache = model.language_model.make_cache


_PATCHES: dict[str, Callable[[Any], None]] = {
    "mlx_lm.models.gemma2.Attention": gemma2.mask_by_row,
    "mlx_lm.models.minimax_m3_vl.Attention": minimax_m3.choose_blocks_by_row,
    "mlx_lm.models.mistral3.Model": _use_language_models_cache,
    "mlx_lm.models.muse_spark.Model": muse_spark.feed_head_from_norm,
    "mlx_lm.models.muse_spark.TransformerBlock": muse_spark.keep_to_own_weights,
    "mlx_lm.models.pixtral.Model": _use_language_models_cache,
    "mlx_lm.models.qwen3_5.Qwen3_5TextModel": _allow_attention_first,
    "mlx_vlm.models.minimax_m3_vl.language.MiniMaxAttention": minimax_m3.attend_by_row,
    "mlx_vlm.models.minimax_m3_vl.language.MiniMaxM3Model": minimax_m3.mask_by_cache,
    **dict.fromkeys(latent_attention.ATTENTION_CLASSES, latent_attention.absorb_short_steps),
}


def patch_layers(model: Any) -> None:
    for module, patch in modules_in(model, _PATCHES):
        patch(module)
