"""Stores float weights in the number format that a config states, as published files are laid out.

The layouts are those of DeepSeek's and Mistral's FP8, ModelOpt, compressed-tensors, AutoAWQ,
AutoGPTQ and gpt-oss. This shares no code with the conversions that it tests.
"""

import json
import re
import struct
from fnmatch import fnmatch

import mlx.core as mx
import numpy as np

_LINEAR = re.compile(r"(?:(?<!_res_)proj\w*|\.w[123qkvo](?:_[ab])?|\.wkv)\.weight$")
_STACKED = re.compile(r"(.*)\.(mlp|block_sparse_moe|ffn)\.switch_mlp\.(gate|down|up)_proj\.weight")
_NUMBERED = {"gate": "w1", "down": "w2", "up": "w3"}
_DTYPES = {"bfloat16": "BF16", "float16": "F16", "float32": "F32", "bool": "BOOL"}
_AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def save_in_format(folder, config, weights):
    """Writes config.json and model.safetensors, and returns the values that they hold, as floats.

    `weights` may have MLX's names: experts are stored one by one, and MLA's `kv_b_proj` whole.
    A weight whose inputs are no multiple of an integer or MXFP4 group stays as it is.
    """
    settings = (config | (config.get("text_config") or {})).get("quantization_config")
    if settings and settings.get("quant_method") == "mxfp4":
        stored, exact = _gpt_oss(weights)
    else:
        stored, exact = {}, _as_published(weights, config["model_type"])
        for name, weight in exact.items():
            module = name.removesuffix(".weight")
            is_linear = _LINEAR.search(name) and weight.ndim == 2
            if settings and is_linear and not _is_spared(module, settings):
                parts, exact[name] = _encode(module, weight, settings, config)
                stored |= {f"{module}.{part}": tensor for part, tensor in parts.items()}
            else:
                stored[name] = weight
    folder.mkdir(parents=True, exist_ok=True)
    save_tensors(folder / "model.safetensors", stored)
    (folder / "config.json").write_text(json.dumps(config))
    return exact


def save_tensors(path, tensors):
    """A tensor is an array, or (dtype, bytes as an array) for the types that MLX cannot save."""
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, tensor in tensors.items():
        dtype, values = tensor if isinstance(tensor, tuple) else (None, tensor)
        values = mx.array(values)
        kind = str(values.dtype).rpartition(".")[2]
        dtype = dtype or _DTYPES.get(kind) or f"{kind[0].upper()}{8 * values.itemsize}"
        begin = len(data)
        data += np.array(values.flatten().view(mx.uint8)).tobytes()
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [begin, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def _as_published(weights, model_type):
    published = {}
    for name, weight in weights.items():
        if match := _STACKED.fullmatch(name):
            layer, block, role = match.groups()
            block = "block_sparse_moe" if model_type == "kimi_k3" else block
            own = f"{role}_proj" if block == "mlp" else _NUMBERED[role]
            for index, expert in enumerate(weight):
                published[f"{layer}.{block}.experts.{index}.{own}.weight"] = expert
        elif name.endswith(".embed_q.weight"):
            values = weights[name.replace("embed_q", "unembed_out")]
            joined = mx.concatenate([weight.swapaxes(1, 2), values], axis=1)
            published[name.replace("embed_q", "kv_b_proj")] = joined.flatten(0, 1)
        elif not name.endswith(".unembed_out.weight"):
            published[name] = weight
    return published


def _is_spared(module, settings):
    names = settings.get("ignore") or settings.get("modules_to_not_convert") or ()
    return any(
        re.match(name[3:], module) if name.startswith("re:") else fnmatch(module, name)
        for name in names
    )


def _encode(module, weight, settings, config):
    method, values = settings.get("quant_method"), np.array(weight.astype(mx.float32))
    scheme = next(iter(settings.get("config_groups", {}).values()), {}).get("weights", {})
    group = scheme.get("group_size") or settings.get("group_size") or -1
    if values.shape[1] % group:
        return {"weight": weight}, weight
    group = values.shape[1] if group < 0 else group
    if method in ("awq", "gptq"):
        parts, exact = _awq_or_gptq(values, settings, group, weight.dtype)
    elif settings.get("format") == "mxfp4-pack-quantized":
        codes, scales, exact = _mxfp4(weight)
        parts = {"weight_packed": codes, "weight_scale": scales}
    elif scheme.get("type") == "int":
        parts, exact = _compressed(values, settings["format"], scheme, group, weight.dtype)
    elif "expert_dtype" in config:
        parts, exact = _deepseek_v4(module, weight, values)
    else:
        parts, exact = _plain_fp8(values, settings, scheme)
    return parts, mx.array(exact).astype(weight.dtype)


def _fp8(values, block, powers_of_two=False):
    """Blocks at the edges may be cut short."""
    rows, columns = (np.arange(n) // size for n, size in zip(values.shape, block, strict=True))
    scales = np.maximum.reduceat(np.abs(values), range(0, len(rows), block[0]), axis=0)
    scales = np.maximum.reduceat(scales, range(0, len(columns), block[1]), axis=1) / 448
    scales = 2 ** np.ceil(np.log2(scales)) if powers_of_two else scales
    spread = scales[rows][:, columns]
    codes = mx.to_fp8(mx.array(values / spread))
    return ("F8_E4M3", codes), scales, np.array(mx.from_fp8(codes, mx.float32)) * spread


def _plain_fp8(values, settings, scheme):
    method, one = settings.get("quant_method"), np.ones((), np.float32)
    if method == "mxfp8":
        codes, scales, exact = _fp8(values, (1, 32), powers_of_two=True)
        return {"weight": codes, "weight_scale_inv": _exponents(scales)}, exact
    if block := settings.get("weight_block_size"):
        codes, scales, exact = _fp8(values, block, settings.get("scale_fmt") == "ue8m0")
        return {"weight": codes, "weight_scale_inv": scales}, exact
    by_row = scheme.get("strategy") == "channel" or method == "fbgemm_fp8"
    block = scheme.get("block_structure") or (1 if by_row else len(values), values.shape[1])
    codes, scales, exact = _fp8(values, block)
    if block != values.shape:
        return {"weight": codes, "weight_scale": scales}, exact
    names = ("weight_scale", "input_scale")
    if "weight_block_size" in settings:  # Mistral's, where it is null
        names = ("weight_scale_inv", "activation_scale")
    return {"weight": codes, names[0]: scales.reshape(()), names[1]: one}, exact


def _deepseek_v4(module, weight, values):
    if ".experts." in module and values.shape[1] % 32 == 0:
        codes, scales, exact = _mxfp4(weight)
        return {"weight": codes.view(mx.int8), "scale": ("F8_E8M0", scales)}, exact
    codes, scales, exact = _fp8(values, (128, 128), powers_of_two=True)
    return {"weight": codes, "scale": ("F8_E8M0", _exponents(scales))}, exact


def _exponents(scales):
    return (np.log2(scales) + 127).astype(np.uint8)


def _mxfp4(weight):
    codes, scales = mx.quantize(weight, mode="mxfp4")
    return codes.view(mx.uint8), scales, mx.dequantize(codes, scales, mode="mxfp4")


def _gpt_oss(weights):
    """Its gate and up projections are interleaved row by row."""
    stored, exact = {}, dict(weights)
    for name, weight in weights.items():
        module, _, kind = name.rpartition(".")
        if ".experts." not in name:
            stored[name] = weight
            continue
        if kind == "weight":
            exact[name] = _mxfp4(weight)[2].astype(weight.dtype)
        if module.endswith("gate_proj"):
            pair = mx.stack([weight, weights[name.replace("gate_proj", "up_proj")]], axis=2)
            module, weight = module.replace("gate_proj", "gate_up_proj"), pair.flatten(1, 2)
        elif module.endswith("up_proj"):
            continue
        if kind == "bias":
            stored[f"{module}_bias"] = weight
        else:
            codes, stored[f"{module}_scales"], _ = _mxfp4(weight)
            stored[f"{module}_blocks"] = mx.unflatten(codes, -1, (-1, 16))
    return stored, exact


def _integers(values, bits, group, is_symmetric, is_shuffled, dtype):
    """Unsigned codes, zero points and scales, each input's group, and the values that they give."""
    random, (rows, inputs), middle = np.random.default_rng(0), values.shape, 1 << (bits - 1)
    groups = (random.permutation(inputs) if is_shuffled else np.arange(inputs)) // group
    largest = np.abs(values[:, np.argsort(groups)]).reshape(rows, -1, group).max(-1)
    scales = mx.array(largest / middle).astype(dtype)
    zeros = middle + random.integers(-1, 2, largest.shape) * (not is_symmetric)
    steps = np.array(scales.astype(mx.float32))[:, groups]
    codes = np.clip(np.round(values / steps) + zeros[:, groups], 0, 2 * middle - 1)
    return codes, zeros, scales, groups.astype(np.int32), (codes - zeros[:, groups]) * steps


def _pack(codes, bits, order=slice(None)):
    """Along the last axis, with the first code in a word's lowest bits."""
    codes = np.pad(codes, ((0, 0), (0, -codes.shape[1] % (32 // bits))))
    fields = codes.astype(np.uint32).reshape(len(codes), -1, 32 // bits)[..., order]
    return (fields << np.arange(0, 32, bits, dtype=np.uint32)).sum(-1, np.uint32).view(np.int32)


def _awq_or_gptq(values, settings, group, dtype):
    bits, is_symmetric = settings["bits"], settings.get("sym", False)
    codes, zeros, scales, groups, exact = _integers(
        values, bits, group, is_symmetric, settings.get("desc_act"), dtype
    )
    if settings["quant_method"] == "awq":
        qweight, qzeros = (_pack(each.T, bits, _AWQ_ORDER) for each in (codes, zeros))
        return {"qweight": qweight, "qzeros": qzeros, "scales": scales.T}, exact
    qzeros = _pack(zeros.T - (settings.get("checkpoint_format") != "gptq_v2"), bits)
    parts = {"qweight": _pack(codes, bits).T, "qzeros": qzeros}
    return parts | {"scales": scales.T, "g_idx": groups}, exact


def _compressed(values, layout, scheme, group, dtype):
    bits, is_symmetric = scheme["num_bits"], scheme.get("symmetric", True)
    is_shuffled = scheme.get("actorder") == "group"
    codes, zeros, scales, groups, exact = _integers(
        values, bits, group, is_symmetric, is_shuffled, dtype
    )
    parts = {"weight_scale": scales} | ({"weight_g_idx": groups} if is_shuffled else {})
    if layout == "pack-quantized":
        parts |= {"weight_packed": _pack(codes, bits), "weight_shape": np.int32(values.shape)}
        zeros = _pack(zeros.T, bits).T
    else:
        parts["weight"], zeros = ((each - 128).astype(np.int8) for each in (codes, zeros))
    return parts | ({} if is_symmetric else {"weight_zero_point": zeros}), exact
