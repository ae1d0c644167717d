"""What a layer computes, as its tensors show: parameters, experts and kernels."""

import re

from thunderloom.domain.model import Experts, LayerWork, Quantisation, Selection
from thunderloom.models.safetensors_header import TensorInfo
from thunderloom.models.shape import Shape
from thunderloom.models.sharing import EXPERTS
from thunderloom.models.weights import Tensors, total_bytes

_SCALING = re.compile(r"[._](?:scales|biases|qzeros|weight_scale\w*|weight_shape)$")
_PACKED = re.compile(r"(?:weight_packed|qweight)$")  # eight to a 32-bit word
_EXPERT_NUMBER = re.compile(r"(?<=experts)\.\d+")
_AFFINE_GROUP = 64

# Each weight and bias is applied by one kernel. These others have no tensor of their own, and
# are counted in mlx-lm's code by a tensor that marks their presence.
_RESIDUAL_KERNELS = 2
_WEIGHTLESS_KERNELS = {
    re.compile(r"(?:up_proj|w[13]|fc1|c_fc)[._]"): 1,  # the activation
    re.compile(r"(?:o_proj|out_proj|c_proj|wo|dense)\."): 5,  # rotate and cache twice, and attend
    re.compile(r"kv_a_proj"): 6,  # MLA attends without the fused kernel
    re.compile(r"indexer\."): 4,
    re.compile(r"A_log$"): 6,  # a recurrence's gates and state
    EXPERTS: 7,  # choose, gather, weigh and add up
    re.compile(r"shared_expert"): 2,
    re.compile(r"e_score_correction_bias"): 6,  # choosing among groups of experts first
}


def layer_work(shape: Shape, tensors: Tensors, quantisation: Quantisation | None) -> LayerWork:
    parameters = {name: _parameters(name, tensors, quantisation) for name in tensors}
    applied = {_EXPERT_NUMBER.sub("", name) for name, count in parameters.items() if count}
    weightless = (n for mark, n in _WEIGHTLESS_KERNELS.items() if any(map(mark.search, applied)))
    key_size = shape.number("qk_nope_head_dim") + shape.number("qk_rope_head_dim")
    return LayerWork(
        parameters=sum(parameters.values()),
        kernels=len(applied) + _RESIDUAL_KERNELS + sum(weightless),
        head_width=(key_size or shape.head_size) + shape.value_size,
        latent_width=shape.latent_size,
        experts=_experts(shape, tensors, parameters),
        selection=_selection(shape),
    )


def _parameters(name: str, tensors: Tensors, quantisation: Quantisation | None) -> int:
    info = tensors[name]
    if _SCALING.search(name):
        return 0
    if _PACKED.search(name) and info.dtype == "I32":
        return 8 * info.elements
    if name.endswith("_blocks"):  # MXFP4, two to a byte
        return 2 * info.elements
    if info.dtype == "U32" and (scales := tensors.get(name.removesuffix("weight") + "scales")):
        return scales.elements * _group_size(scales, quantisation)
    return info.elements


def _group_size(scales: TensorInfo, quantisation: Quantisation | None) -> int:
    """A model in a floating-point mode may keep some modules affine, with scales in floats."""
    if quantisation and (quantisation.mode == "affine" or scales.dtype == "U8"):
        return quantisation.group_size
    return _AFFINE_GROUP


def _experts(shape: Shape, tensors: Tensors, parameters: dict[str, int]) -> Experts | None:
    routed = [name for name in tensors if EXPERTS.search(name)]
    if not routed:
        return None
    numbered = {match[0] for name in routed if (match := _EXPERT_NUMBER.search(name))}
    count = len(numbered) or max(tensors[name].shape[:1] for name in routed)[0]
    return Experts(
        count=count,
        per_token=min(count, shape.experts_per_token or count),
        weight_bytes=total_bytes(tensors, EXPERTS),
        parameters=sum(parameters[name] for name in routed),
    )


def _selection(shape: Shape) -> Selection | None:
    tokens, heads = shape.number("index_topk"), shape.number("index_n_heads")
    head_size = shape.number("index_head_dim")
    return Selection(tokens=tokens, heads=heads, head_size=head_size) if tokens and heads else None
