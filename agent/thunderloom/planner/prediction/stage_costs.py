"""The compute and all-reduce time of one stage for one step.

A model has only a few kinds of layer. A stage's time is each kind's time multiplied by the number
of such layers in its range, and that number is a difference of prefix sums.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate
from math import inf

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import LayerSpec, ModelSpec
from thunderloom.domain.plan import Stage
from thunderloom.planner.memory_model.cache_bytes import CacheBytes
from thunderloom.planner.prediction.link_costs import LinkCosts
from thunderloom.planner.prediction.node_rates import NodeRates
from thunderloom.planner.prediction.op_counts import (
    ShardFractions,
    StepShape,
    attention_counts,
    heads_of,
    mlp_counts,
    output_head_counts,
    shardings,
)

_ALL_REDUCES_PER_LAYER = 2


class StageCosts:
    def __init__(self, spec: ModelSpec, workload: Workload, rates: Mapping[str, NodeRates]) -> None:
        self._spec = spec
        self._rates = rates
        numbers = {layer: number for number, layer in enumerate(dict.fromkeys(spec.layers))}
        kinds = [numbers[layer] for layer in spec.layers]
        self._kinds = [(layer, CacheBytes.of(spec, layer, workload)) for layer in numbers]
        self._prefix_counts = [
            list(accumulate((kind == number for kind in kinds), initial=0))
            for number in numbers.values()
        ]
        self._times = lru_cache(maxsize=4096)(self._measure)

    def compute_ms(self, stage: Stage, step: StepShape, with_logits: bool = True) -> float:
        """The time of the stage's layers, plus the output head if the step needs its logits."""
        last = self._spec.layer_count - 1
        if (times := self._times(stage.nodes, stage.shares, step)) is None or stage.last > last:
            return inf
        layers_ms, head_ms = times
        total_ms = head_ms if with_logits and stage.last == last else 0.0
        for layer_ms, counts in zip(layers_ms, self._prefix_counts, strict=True):
            total_ms += layer_ms * (counts[stage.last + 1] - counts[stage.first])
        return total_ms

    def collectives_ms(
        self, stage: Stage, step: StepShape, link_costs: LinkCosts, with_logits: bool = True
    ) -> float:
        """All communication within a tensor-parallel group: all-reduces and forwarding the step."""
        if len(stage.members) == 1:
            return 0.0
        spec, nodes, vectors = self._spec, stage.nodes, step.rows * step.tokens
        embeds, ends = stage.first == 0, stage.last == spec.layer_count - 1
        shards_embedding = spec.splitting.shares == "any"
        all_reduces = _ALL_REDUCES_PER_LAYER * len(stage.layers) + (embeds and shards_embedding)
        values = vectors * spec.hidden_size
        total_ms = all_reduces * link_costs.all_reduce_ms(nodes, values, embeds and ends)
        if ends and with_logits and shards_embedding:
            # An all-gather moves half an all-reduce's bytes.
            total_ms += link_costs.all_reduce_ms(nodes, step.rows * spec.vocab_size / 2, embeds)
        return total_ms + link_costs.forward_ms(nodes, 0 if embeds else vectors)

    def sequences_in_budget(self, tokens: int) -> int:
        """How many sequences of this length the KV budget holds at once."""
        caches = [
            (c, counts[-1]) for (_, c), counts in zip(self._kinds, self._prefix_counts, strict=True)
        ]
        budget = sum(cache.budget * count for cache, count in caches)
        return max(1, budget // max(1, sum(c.sequence(tokens) * count for c, count in caches)))

    def _measure(
        self, nodes: tuple[str, ...], shares: tuple[int, ...], step: StepShape
    ) -> tuple[list[float], float] | None:
        """The time of each kind of layer, and of the output head. None if a rate is unknown."""
        if not all(node in self._rates for node in nodes):
            return None
        spec, alone = self._spec, [self._rates[node] for node in nodes]
        rates = [rate.among(alone) for rate in alone]
        layers_ms = [self._layer_ms(*kind, rates, shares, step) for kind in self._kinds]
        divided = spec.splitting.shares == "any"
        head_ms = max(
            rate.ms(output_head_counts(spec, share / sum(shares) if divided else 1, step.rows))
            for rate, share in zip(rates, shares, strict=True)
        )
        return layers_ms, head_ms

    def _layer_ms(
        self,
        layer: LayerSpec,
        cache: CacheBytes,
        rates: list[NodeRates],
        shares: tuple[int, ...],
        step: StepShape,
    ) -> float:
        """One layer's time. At each of its two all-reduces, the members wait for the slowest."""
        heads = heads_of(self._spec, layer)
        ways = shardings(heads, layer.mlp_units, shares)
        cuts = {(part.query, part.kv) for parts, _ in ways for part in parts}
        attention = {
            cut: attention_counts(layer, heads, cache.per_token, ShardFractions(*cut), step)
            for cut in cuts
        }
        whole_mlp = mlp_counts(layer, step)
        mlps_ms = [rate.ms(whole_mlp) for rate in rates]
        total_ms = 0.0
        for parts, frequency in ways:
            members = zip(rates, parts, strict=True)
            attention_ms = max(rate.ms(attention[part.query, part.kv]) for rate, part in members)
            mlp_ms = max(ms * part.mlp for ms, part in zip(mlps_ms, parts, strict=True))
            total_ms += frequency * (attention_ms + mlp_ms)
        return total_ms
