"""The name and shape of every weight, worked out from a config."""

from collections.abc import Iterator

from thunderloom.models.planner_inputs.config_only.families import Family
from thunderloom.models.spec.config_checks import MAX_LAYERS
from thunderloom.models.spec.dimensions import ModelDims

WeightShapes = dict[str, tuple[int, ...]]

_Weights = Iterator[tuple[str, tuple[int, ...]]]


def weight_shapes(dims: ModelDims, family: Family) -> WeightShapes:
    count, hidden = _required(dims, "num_hidden_layers"), _required(dims, "hidden_size")
    _required(dims, "num_attention_heads")
    if count > MAX_LAYERS:
        raise ValueError(f"it has {count} layers, and the limit is {MAX_LAYERS}")
    table = (_required(dims, "vocab_size"), hidden)
    shapes: WeightShapes = {"model.embed_tokens.weight": table, "model.norm.weight": (hidden,)}
    if not dims.settings.get("tie_word_embeddings", family.tied):
        shapes["lm_head.weight"] = table
    for layer in range(count):
        norms = ((f"norm_{number}.weight", (hidden,)) for number in range(family.norms))
        weights = (*norms, *_mixer(dims, family, layer), *_feed_forward(dims, family, layer))
        shapes |= {f"model.layers.{layer}.{name}": sizes for name, sizes in weights}
    return shapes


def _mixer(dims: ModelDims, family: Family, layer: int) -> _Weights:
    if dims.number("kv_lora_rank"):
        return _within("self_attn", _latent_attention(dims, family))
    if family.gated and (layer + 1) % (dims.number("full_attention_interval") or 4):
        return _within("linear_attn", _gated_delta(dims, family))
    return _within("self_attn", _attention(dims, family))


def _attention(dims: ModelDims, family: Family) -> _Weights:
    hidden, size = dims.hidden_size, dims.head_size
    queries, keys = dims.query_heads * size, dims.kv_heads * size
    biases = family.biases or ("qkvo" if dims.settings.get("attention_bias") else "")
    if family.fused:
        yield from _linear("qkv_proj", queries + 2 * keys, hidden)
    else:
        for name, width in (("q", queries * (1 + family.gated)), ("k", keys), ("v", keys)):
            yield from _linear(f"{name}_proj", width, hidden, name in biases)
    yield from _linear("o_proj", hidden, queries, "o" in biases)
    if family.head_norms != "none" or dims.settings.get("use_qk_norm"):
        yield "q_norm.weight", (queries if family.head_norms == "all" else size,)
        yield "k_norm.weight", (keys if family.head_norms == "all" else size,)
    if family.sinks:
        yield "sinks", (dims.query_heads,)


def _latent_attention(dims: ModelDims, family: Family) -> _Weights:
    hidden, heads, rank = dims.hidden_size, dims.query_heads, dims.number("kv_lora_rank")
    plain, rotary = _required(dims, "qk_nope_head_dim"), _required(dims, "qk_rope_head_dim")
    value = _required(dims, "v_head_dim")
    if query_rank := dims.number("q_lora_rank"):
        yield from _linear("q_a_proj", query_rank, hidden)
        yield "q_a_layernorm.weight", (query_rank,)
    yield from _linear("q_b_proj", heads * (plain + rotary), query_rank or hidden)
    yield from _linear("kv_a_proj_with_mqa", rank + rotary, hidden)
    yield "kv_a_layernorm.weight", (rank,)
    if family.expands_latent:
        yield from _linear("kv_b_proj", heads * (plain + value), rank)
    else:
        yield "embed_q.weight", (heads, rank, plain)
        yield "unembed_out.weight", (heads, value, rank)
    yield from _linear("o_proj", hidden, heads * value)
    if index_heads := dims.number("index_n_heads"):
        size = _required(dims, "index_head_dim")
        yield from _linear("indexer.wq_b", index_heads * size, query_rank)
        yield from _linear("indexer.wk", size, hidden)
        yield from _linear("indexer.weights_proj", index_heads, hidden)
        yield from ((f"indexer.k_norm.{part}", (size,)) for part in ("weight", "bias"))


def _gated_delta(dims: ModelDims, family: Family) -> _Weights:
    hidden, heads = dims.hidden_size, _required(dims, "linear_num_value_heads")
    size = _required(dims, "linear_value_head_dim")
    keys = _required(dims, "linear_num_key_heads") * _required(dims, "linear_key_head_dim")
    mixed = 2 * keys + heads * size
    inputs = {"qkv": mixed, "z": heads * size, "b": heads, "a": heads}
    if family.fused_delta:
        inputs = {"qkvz": mixed + heads * size, "ba": 2 * heads}
    for name, width in inputs.items():
        yield from _linear(f"in_proj_{name}", width, hidden)
    yield "conv1d.weight", (mixed, _required(dims, "linear_conv_kernel_dim"), 1)
    yield from (("A_log", (heads,)), ("dt_bias", (heads,)), ("norm.weight", (size,)))
    yield from _linear("out_proj", hidden, heads * size)


def _feed_forward(dims: ModelDims, family: Family, layer: int) -> _Weights:
    hidden = dims.hidden_size
    experts = dims.number("n_routed_experts", "num_local_experts", "num_experts")
    if not (experts and _is_sparse(dims, layer)):
        width = _required(dims, "intermediate_size")
        yield from _mlp("mlp", hidden, width, bool(dims.settings.get("mlp_bias")), family.fused)
        return
    _required(dims, "num_experts_per_tok")
    width = _required(dims, "moe_intermediate_size", "intermediate_size")
    yield from _linear("mlp.gate", experts, hidden, family.expert_biases)
    if family.score_bias:
        yield "mlp.gate.e_score_correction_bias", (experts,)
    for name, sizes in _mlp("mlp.switch_mlp", hidden, width, family.expert_biases):
        yield name, (experts, *sizes)
    if shared := dims.number("shared_expert_intermediate_size"):
        yield from _linear("mlp.shared_expert_gate", 1, hidden)
    if shared := shared or width * dims.number("n_shared_experts"):
        yield from _mlp("mlp.shared_experts", hidden, shared)


def _is_sparse(dims: ModelDims, layer: int) -> bool:
    return (
        layer >= dims.number("first_k_dense_replace")
        and layer not in (dims.settings.get("mlp_only_layers") or ())
        and layer % (dims.number("moe_layer_freq") or 1) == 0
        and (layer + 1) % (dims.number("decoder_sparse_step") or 1) == 0
    )


def _mlp(name: str, hidden: int, width: int, bias: bool = False, fused: bool = False) -> _Weights:
    for part in ("gate_up",) if fused else ("gate", "up"):
        yield from _linear(f"{name}.{part}_proj", width * (1 + fused), hidden, bias)
    yield from _linear(f"{name}.down_proj", hidden, width, bias)


def _linear(name: str, outputs: int, inputs: int, bias: bool = False) -> _Weights:
    yield f"{name}.weight", (outputs, inputs)
    if bias:
        yield f"{name}.bias", (outputs,)


def _within(module: str, weights: _Weights) -> _Weights:
    return ((f"{module}.{name}", sizes) for name, sizes in weights)


def _required(dims: ModelDims, *names: str) -> int:
    if number := dims.number(*names):
        return number
    raise ValueError(f"{names[0]} is missing, or is not a positive whole number")
