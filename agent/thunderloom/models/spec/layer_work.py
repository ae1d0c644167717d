"""Counts a layer's parameters, experts and kernels from its tensors, to predict its speed."""

import re

from thunderloom.domain.model import Experts, LayerWork, Quantisation, SparseAttention
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.safetensors_header import TensorInfo
from thunderloom.models.spec.tensor_parallel import EXPERTS
from thunderloom.models.spec.weights import Tensors, total_bytes

_SCALING = re.compile(r"[._](?:scales|biases|qzeros|weight_scale\w*|weight_shape)$")
_PACKED = re.compile(r"(?:weight_packed|qweight)$")  # eight to a 32-bit word
_EXPERT_NUMBER = re.compile(r"(?<=experts)\.\d+")
# N-gram and engram embeddings, and DeepSeek V4's experts for each token id.
_LOOKUP = re.compile(r"(?:^|\.)(?:ngram_embedding\.|engram\.embed\w*\.|tid2eid$)")
_AFFINE_GROUP = 64

# Each weight and bias is applied by one kernel. The kernels below have no weights. Their counts
# come from mlx-lm's code, and each pattern matches a tensor that shows the layer has them.
_RESIDUAL_KERNELS = 2
_EXTRA_KERNELS = {
    re.compile(r"(?:up_proj|w[13]|fc1|c_fc)[._]"): 1,  # the activation
    # RoPE twice, two cache writes, attention.
    re.compile(r"(?:o_proj|out_proj|c_proj|wo|dense)\."): 5,
    re.compile(r"kv_a_proj"): 6,  # MLA attends without the fused kernel
    re.compile(r"indexer\."): 4,
    re.compile(r"A_log$"): 6,  # a recurrence's gates and state
    EXPERTS: 7,  # routing, gather, weighting and summing
    re.compile(r"shared_expert"): 2,
    re.compile(r"e_score_correction_bias"): 6,  # choosing among groups of experts first
}


def layer_work(dims: ModelDims, tensors: Tensors, quantisation: Quantisation | None) -> LayerWork:
    multiplied = (name for name in tensors if not _LOOKUP.search(name))
    parameters = {name: _parameters(name, tensors, quantisation) for name in multiplied}
    applied = {_EXPERT_NUMBER.sub("", name) for name, count in parameters.items() if count}
    extra = (n for mark, n in _EXTRA_KERNELS.items() if any(map(mark.search, applied)))
    key_size = dims.number("qk_nope_head_dim") + dims.number("qk_rope_head_dim")
    return LayerWork(
        parameters=sum(parameters.values()),
        lookup_bytes=total_bytes(tensors, _LOOKUP),
        kernels=len(applied) + _RESIDUAL_KERNELS + sum(extra),
        head_width=(key_size or dims.head_size) + dims.value_size,
        latent_width=dims.latent_size,
        experts=_experts(dims, tensors, parameters),
        selection=_selection(dims, has_indexer=any("index" in name for name in tensors)),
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
    """In an MXFP or NVFP model, a module whose scales are floats is still affine-quantised."""
    if quantisation and (quantisation.mode == "affine" or scales.dtype == "U8"):
        return quantisation.group_size
    return _AFFINE_GROUP


def _experts(dims: ModelDims, tensors: Tensors, parameters: dict[str, int]) -> Experts | None:
    routed = [name for name in tensors if EXPERTS.search(name)]
    if not routed:
        return None
    numbered = {match[0] for name in routed if (match := _EXPERT_NUMBER.search(name))}
    count = len(numbered) or max((tensors[name].shape for name in routed), key=len)[0]
    return Experts(
        count=count,
        per_token=min(count, dims.experts_per_token or count),
        weight_bytes=total_bytes(tensors, EXPERTS),
        parameters=sum(parameters[name] for name in routed),
    )


def _selection(dims: ModelDims, has_indexer: bool) -> SparseAttention | None:
    """A layer with no indexer of its own reuses an earlier layer's choice."""
    tokens, heads = dims.number("index_topk"), dims.number("index_n_heads")
    head_size = dims.number("index_head_dim")
    return (
        SparseAttention(tokens=tokens, heads=heads * has_indexer, head_size=head_size)
        if tokens and heads
        else None
    )
