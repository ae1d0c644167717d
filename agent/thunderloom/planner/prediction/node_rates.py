"""A node's time per byte, FLOP and kernel launch, from its profile or else its chip's preset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from thunderloom.domain.chips import Chip, find_chip
from thunderloom.domain.model import PLAIN_LAYER_KERNELS, ModelSpec
from thunderloom.domain.node import Node
from thunderloom.domain.speed import NodeSpeed
from thunderloom.domain.units import GB
from thunderloom.planner.prediction.op_counts import (
    OpCounts,
    ShardFractions,
    StepShape,
    attention_counts,
    heads_of,
    kernels_of,
)

# Fitted to published speeds, and the same for every model.
BANDWIDTH_REACHED = 0.87
ARITHMETIC_REACHED = 0.77
KERNEL_MS = 0.0028
TWO_DIE_KERNEL_MS = 0.0043
EMULATED_BFLOAT16 = 0.55  # of the arithmetic rate, on a chip that converts to float32

_PROFILED_CONTEXT = 1024


@dataclass(frozen=True)
class NodeRates:
    weight_byte_ms: float
    cache_byte_ms: float
    flop_ms: float
    kernel_ms: float
    basis: Literal["presets", "profiles"]
    machine: str | None = None
    crowding: float = 1.0

    def ms(self, work: OpCounts) -> float:
        return (
            work.weight_bytes * self.weight_byte_ms
            + work.cache_bytes * self.cache_byte_ms
            + (work.flops + work.padding_flops * (self.basis == "presets")) * self.flop_ms
            + work.kernels * self.kernel_ms
        )

    def slowed(self, factor: float) -> "NodeRates":
        costs = (self.weight_byte_ms, self.cache_byte_ms, self.flop_ms, self.kernel_ms)
        weight, cache, flop, kernel = (cost * factor for cost in costs)
        return NodeRates(weight, cache, flop, kernel, self.basis, self.machine, self.crowding)

    def among(self, members: Sequence["NodeRates"]) -> "NodeRates":
        """These rates under memory and CPU contention from stage members on the same computer."""
        sharing = sum(other.machine == self.machine for other in members) if self.machine else 1
        factor = 1 + (self.crowding - 1) * (sharing - 1)
        return replace(self.slowed(factor), flop_ms=self.flop_ms) if factor > 1 else self


def rates_of(node: Node, spec: ModelSpec) -> NodeRates | None:
    if speed := node.speeds.get(spec.fingerprint):
        kernels = sum(map(kernels_of, spec.layers)) / spec.layer_count
        return _profiled(node, speed, kernels, cache_read_factor(spec))
    if chip := chip_of(node):
        byte_ms = 1e3 / (chip.bandwidth_gb_per_s * 1e9 * BANDWIDTH_REACHED)
        flop_ms = 1e3 / (chip.flops_per_s * ARITHMETIC_REACHED)
        if spec.dtype == "bfloat16" and not chip.has_bfloat16:
            flop_ms /= EMULATED_BFLOAT16
        kernel_ms = TWO_DIE_KERNEL_MS if chip.has_slow_kernels else KERNEL_MS
        return NodeRates(byte_ms, byte_ms, flop_ms, kernel_ms, "presets")
    if node.speeds:
        return _profiled(
            node, [*node.speeds.values()][-1], PLAIN_LAYER_KERNELS, cache_read_factor(spec)
        )
    return None


def chip_of(node: Node) -> Chip | None:
    """The node's preset. None if it computes on its CPU, since presets describe GPUs."""
    hardware = node.hardware
    if hardware is None or hardware.chip is None or computes_on_cpu(node):
        return None
    return find_chip(hardware.chip, hardware.cores, hardware.memory_bytes / GB)


def computes_on_cpu(node: Node) -> bool:
    if node.settings.device != "auto":
        return node.settings.device == "cpu"
    return bool(node.hardware and node.hardware.device and node.hardware.device.device == "cpu")


def _profiled(node: Node, speed: NodeSpeed, kernels: float, cache_factor: float) -> NodeRates:
    return NodeRates(
        weight_byte_ms=1e3 / speed.weight_bytes_per_s,
        cache_byte_ms=1e3 / speed.cache_bytes_per_s / cache_factor,
        flop_ms=1e3 / speed.flops_per_s,
        kernel_ms=speed.layer_ms / kernels,
        basis="profiles",
        machine=node.hardware.machine if node.hardware else None,
        crowding=speed.crowding,
    )


def cache_read_factor(spec: ModelSpec) -> float:
    """The cost model's effective cache bytes per stored byte, which is what a profile counts."""
    layer = max(spec.layers, key=lambda layer: layer.cache_bytes_per_token)
    token_bytes = layer.cache_bytes_per_token
    tokens = min(_PROFILED_CONTEXT, layer.cache_window or _PROFILED_CONTEXT)
    work = attention_counts(
        layer, heads_of(spec, layer), token_bytes, ShardFractions(), StepShape(1, 1, tokens)
    )
    return work.cache_bytes / (tokens * token_bytes + 2 * layer.state_bytes) if token_bytes else 1
