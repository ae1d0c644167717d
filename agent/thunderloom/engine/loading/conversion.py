"""Carries out the conversions that `models/spec/conversions.py` plans, lazily.

A stage evaluates only its own weights, so it reads and converts no others.
"""

from collections.abc import Mapping

import mlx.core as mx

from thunderloom.models.spec.conversions import Conversion

Arrays = dict[str, mx.array]

_AWQ_ORDER = (0, 4, 1, 5, 2, 6, 3, 7)  # the place in a word of each of its eight codes


def convert(conversion: Conversion, stored: Mapping[str, mx.array], dtype: mx.Dtype) -> Arrays:
    """The weight under its name in MLX, with its scales and biases if it stays packed."""
    parts = {role: stored[name] for role, name in conversion.parts.items()}
    packing, module = conversion.packing, conversion.name.removesuffix("weight")
    scales = _scales(conversion, parts)
    if packing is None:
        return {conversion.name: _widened(conversion, parts, _as_float(scales), dtype)}
    converted = {conversion.name: _words(conversion, parts["codes"])}
    if packing.mode != "affine":
        return converted | {f"{module}scales": _spread(conversion, scales, packing.group_size)}
    biases = -_zeros(conversion, parts) * _as_float(scales)
    for name, values in (("scales", _as_float(scales)), ("biases", biases)):
        converted[module + name] = _spread(conversion, values.astype(dtype), packing.group_size)
    return converted


def _widened(conversion: Conversion, parts: Arrays, scales: mx.array, dtype: mx.Dtype) -> mx.array:
    def by_input(grid: mx.array) -> mx.array:
        return grid[..., parts["groups"]] if "groups" in parts else _spread(conversion, grid)

    def matrix(codes: mx.array, scales: mx.array) -> mx.array:
        if conversion.layout == "fp8":
            values = mx.from_fp8(codes, mx.float32)
        elif conversion.layout == "fp4":
            ones = mx.full((len(codes), codes.shape[-1] // 16), 127, mx.uint8)
            values = mx.dequantize(codes.view(mx.uint32), ones, mode="mxfp4", dtype=mx.float32)
        else:
            values = _unpack(_words(conversion, codes), conversion.bits)
            values = values - by_input(_zeros(conversion, parts))
        return (values * by_input(scales)).astype(dtype)

    codes = parts["codes"]
    if codes.ndim == 2:
        return matrix(codes, scales)
    # Expert by expert, since all of a layer's at once take many gigabytes in float32.
    scales = mx.broadcast_to(scales, (len(codes), *scales.shape[1:]))
    return mx.stack([matrix(codes[at], scales[at]) for at in range(len(codes))])


def _words(conversion: Conversion, codes: mx.array) -> mx.array:
    """As MLX packs codes: unsigned, along the inputs, and the first in a word's lowest bits."""
    if conversion.layout == "awq":
        rows = _unpack_awq(codes).T
        fields = mx.unflatten(rows, -1, (-1, 8)) << mx.arange(0, 32, 4, dtype=mx.uint32)
        return fields.sum(-1)
    if conversion.layout == "int8":
        codes = codes.view(mx.uint8) ^ 0x80
    return (mx.contiguous(codes.T) if conversion.is_transposed else codes).view(mx.uint32)


def _scales(conversion: Conversion, parts: Arrays) -> mx.array:
    if rows := conversion.head_rows:
        heads = conversion.shape[0] // len(rows)
        grids = [mx.unflatten(parts[f"{kind}_scales"], 0, (heads, -1)) for kind in "kv"]
        blocks = mx.arange(rows.start, rows.stop) // conversion.block[0]
        return mx.concatenate(grids, axis=1)[:, blocks].flatten(0, 1)
    scales = parts["scales"]
    return scales.T if conversion.is_transposed else scales.reshape(conversion.grid)


def _zeros(conversion: Conversion, parts: Arrays) -> mx.array:
    """The unsigned code that stands for zero, in each block."""
    bits, middle = conversion.bits, 1 << (conversion.bits - 1)
    if (stored := parts.get("zeros")) is None:
        return mx.full(conversion.grid, middle, mx.float32)
    if conversion.layout == "awq":
        zeros = _unpack_awq(stored).T
    elif conversion.layout == "gptq":
        zeros = (_unpack(stored, bits).T + 1) % (1 << bits)
    elif conversion.layout == "gptq_words":
        ones = mx.array(sum(1 << shift for shift in range(0, 32, bits)), mx.uint32)
        zeros = _unpack(stored.view(mx.uint32) + ones, bits).T
    elif conversion.layout == "gptq_v2":
        zeros = _unpack(stored, bits).T
    elif stored.dtype == mx.int32:  # compressed-tensors packs these along the outputs
        zeros = _unpack(stored.T, bits).T[: conversion.grid[0]]
    else:
        zeros = stored.astype(mx.int32).reshape(conversion.grid) + middle
    return zeros.astype(mx.float32)


def _spread(conversion: Conversion, grid: mx.array, group_size: int = 1) -> mx.array:
    """From a value for each block, one for each row and each group of inputs."""
    rows, inputs = conversion.shape[-2:]
    if grid.shape[-2] != rows:
        grid = mx.repeat(grid, conversion.block[0], -2)[..., :rows, :]
    grid = mx.repeat(grid, conversion.block[1] // group_size, -1)[..., : inputs // group_size]
    return mx.contiguous(grid)


def _as_float(scales: mx.array) -> mx.array:
    """A scale of one byte is the exponent field of a float32."""
    if scales.dtype == mx.uint8:
        return (scales.astype(mx.uint32) << 23).view(mx.float32)
    return scales.astype(mx.float32)


def _unpack(words: mx.array, bits: int) -> mx.array:
    shifts = mx.arange(0, 32, bits, dtype=mx.uint32)
    return ((words.view(mx.uint32)[..., None] >> shifts) & ((1 << bits) - 1)).flatten(-2)


def _unpack_awq(words: mx.array) -> mx.array:
    return mx.unflatten(_unpack(words, 4), -1, (-1, 8))[..., mx.array(_AWQ_ORDER)].flatten(-2)
