"""Which checkpoints see pictures, and the sizes of their vision towers. Pure."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from thunderloom.domain.model import VisionFamily, VisionSpec
from thunderloom.domain.picture import KEPT_PIXELS
from thunderloom.models.spec.safetensors_header import TensorInfo

_Tensor = TypeVar("_Tensor", bound=TensorInfo)

_FAMILIES: dict[str, VisionFamily] = {
    **dict.fromkeys(("idefics3", "smolvlm"), "smolvlm"),
    **dict.fromkeys(("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), "qwen"),
    **dict.fromkeys(("qwen4", "qwen4_exp", "qwen4_moe"), "qwen"),
    **dict.fromkeys(("gemma3", "gemma3_text"), "gemma3"),  # the catalogue's configs are flat
    **dict.fromkeys(("gemma4", "gemma4_unified"), "gemma4"),
}
_TOWER = re.compile(r"(?:^|\.)(?:vision_\w+|visual|connector|multi_modal_projector|embed_vision)\.")
_USUAL_SECTIONS = {"qwen3_vl": (24, 20, 20), "qwen3_vl_moe": (24, 20, 20)}
_QWEN3_5_SECTIONS = 11, 11, 10
# The hidden-size vectors and MLP vectors for each patch that a tower's layer keeps alive.
_HIDDEN_VECTORS, _MLP_VECTORS = 8, 2


def tower_tensors(config: Mapping[str, Any], tensors: Mapping[str, _Tensor]) -> dict[str, _Tensor]:
    """Empty unless the model sees. A converter often drops the tower and keeps its settings."""
    if config.get("model_type") not in _FAMILIES or not isinstance(
        config.get("vision_config"), dict
    ):
        return {}
    return {name: info for name, info in tensors.items() if _TOWER.search(name)}


def describe_vision(
    config: Mapping[str, Any], tensors: Mapping[str, TensorInfo]
) -> VisionSpec | None:
    """`config` is as it was published."""
    own = tower_tensors(config, tensors)
    return _described(config, sum(info.bytes for info in own.values())) if own else None


def estimate_vision(config: Mapping[str, Any]) -> VisionSpec | None:
    """From the config alone: the tower's layers and its projections, in 16 bits."""
    tower = config.get("vision_config")
    if config.get("model_type") not in _FAMILIES or not isinstance(tower, dict) or not tower:
        return None
    hidden, mlp = _widths(tower)
    family, text_hidden = _FAMILIES[config["model_type"]], _text(config).get("hidden_size", 0)
    layer = 4 * hidden * hidden + (3 if family == "gemma4" else 2) * hidden * mlp
    projections = hidden * text_hidden * config.get("scale_factor", 1) ** 2
    if family == "qwen":
        merged, mergers = 4 * hidden, 1 + len(tower.get("deepstack_visual_indexes") or ())
        projections = mergers * merged * (merged + text_hidden)
    depth = tower.get("depth") or tower.get("num_hidden_layers") or 0
    return _described(config, 2 * (depth * layer + projections))


def _described(config: Mapping[str, Any], weight_bytes: int) -> VisionSpec:
    model_type, tower, text = config["model_type"], config["vision_config"], _text(config)
    family, (hidden, mlp) = _FAMILIES[model_type], _widths(tower)
    sections: tuple[int, ...] = ()
    if family == "qwen":
        rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
        sections = rope.get("mrope_section") or _USUAL_SECTIONS.get(model_type, _QWEN3_5_SECTIONS)
    vectors = _HIDDEN_VECTORS * hidden + _MLP_VECTORS * mlp
    return VisionSpec(
        family=family,
        weight_bytes=weight_bytes,
        working_bytes=2 * vectors * _most_patches(family, tower),
        is_two_way=family == "gemma3" or text.get("use_bidirectional_attention") == "vision",
        deepstack_layers=len(tower.get("deepstack_visual_indexes") or ())
        * model_type.startswith("qwen3_vl"),
        rotary_sections=sections,
    )


def _most_patches(family: VisionFamily, tower: Mapping[str, Any]) -> int:
    """In one pass through the tower."""
    patch_px: int = tower.get("patch_size") or 16
    if family == "qwen":
        return KEPT_PIXELS // patch_px**2
    if family == "gemma4":
        return int(
            tower.get("default_output_length", 280) * tower.get("pooling_kernel_size", 3) ** 2
        )
    return int(tower.get("image_size") or 224) ** 2 // patch_px**2


def _widths(tower: Mapping[str, Any]) -> tuple[int, int]:
    hidden = tower.get("hidden_size") or tower.get("mm_embed_dim") or 1152
    return hidden, tower.get("intermediate_size") or 4 * hidden


def _text(config: Mapping[str, Any]) -> Mapping[str, Any]:
    text: Mapping[str, Any] = config.get("text_config") or config
    return text
