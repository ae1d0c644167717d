"""The model runner: runs one node's layers on its KV stores, a lap at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten

from thunderloom.domain.model import DrafterSpec
from thunderloom.domain.tuning import Tuning
from thunderloom.engine.compression.codecs import compress, expand
from thunderloom.engine.disk_cache.parts import StageParts
from thunderloom.engine.disk_cache.saver import save
from thunderloom.engine.disk_cache.writer import EntryWriter
from thunderloom.engine.kv.store import KVStore
from thunderloom.engine.loop.frame import Lap, RankTiming, Tensor
from thunderloom.engine.loop.timed_steps import kind_of
from thunderloom.engine.placeholder import Placeholder, to_array, to_tensor
from thunderloom.engine.speculative.taps import Taps
from thunderloom.engine.split.stage_shard import StageShard
from thunderloom.engine.tensor.group import TensorParallelGroup
from thunderloom.engine.tensor.step_timer import StepTimer


class ModelRunner:
    def __init__(
        self,
        shards: Sequence[StageShard | None],
        tp_group: TensorParallelGroup | None,
        has_head: bool,
        tuning: Tuning,
        drafter: DrafterSpec | None = None,
        writer: EntryWriter | None = None,
    ) -> None:
        """One shard per lap, or None where this node idles. `has_head`: the last has the head."""
        self.tp_group = tp_group
        self._tuning, self._drafter, self.writer = tuning, drafter, writer
        self._own_taps: list[mx.array] = []  # of the latest lap
        self._timer = StepTimer(tp_group) if tp_group else None
        self._has_new_lap = False
        self._head_lap = len(shards) - 1 if has_head else None
        self._unevaluated: list[mx.array] = []
        self._prebuilt: tuple[Placeholder, list[mx.array]] | None = None
        self.set_shards(shards)

    def set_shards(self, shards: Sequence[StageShard | None]) -> None:
        """Replace the shards, and start with empty KV stores."""
        tuning = self._tuning
        self.shards = {lap: shard for lap, shard in enumerate(shards) if shard}
        self.stores = {
            lap: KVStore(shard.model_shard, tuning.block_tokens, tuning.kv_bits)
            for lap, shard in self.shards.items()
        }
        self.disk_parts = [(StageParts(s), self.stores[lap]) for lap, s in self.shards.items()]
        for parts, store in self.disk_parts:
            if self.writer:
                store.on_save = partial(save, self.writer, parts)
        self._taps = {
            lap: Taps(shard.model_shard, self._drafter)
            for lap, shard in self.shards.items()
            if self._drafter
        }
        self.retracts = all(shard.model_shard.retracts for shard in self.shards.values())
        self.rewind_limit = min(shard.model_shard.rewind_limit for shard in self.shards.values())
        self._can_prebuild: dict[int, bool] = {}  # by lap
        # The latest input's shape and dtype, by `_shape_key`.
        self._inputs: dict[tuple[int, int, int], Tensor] = {}

    def load(self, on_progress: Callable[[float], None]) -> None:
        """Read the weights one tensor at a time, to keep peak memory low.

        MLX may raise a failed read again in a later evaluation, so the worker must exit on one.
        """
        modules = [module for shard in self.shards.values() for module in shard.modules]
        for done, module in enumerate(modules, 1):
            for weight in dict(tree_flatten(module.parameters())).values():
                mx.eval(weight)
            mx.clear_cache()
            on_progress(done / len(modules))

    def clear_caches(self) -> None:
        for store in self.stores.values():
            store.clear()
        mx.clear_cache()

    def account(self, timings: tuple[RankTiming, ...]) -> tuple[RankTiming, ...]:
        """Add this rank's memory. The last member of a tensor stage also divides its time."""
        timings = (*timings[:-1], timings[-1]._replace(memory_bytes=mx.get_active_memory()))
        has_run, self._has_new_lap = self._has_new_lap, False
        group = self.tp_group
        if has_run and self._timer and group and group.rank == group.size - 1:
            return (*timings[: -group.size], *self._timer.divide(timings[-group.size :]))
        return timings

    def run(self, lap: Lap) -> tuple[Tensor, ...]:
        """Return the next stage's input. Logits are dropped: the leader gets them from `build`."""
        if lap.number not in self.shards:
            return lap.tensors
        outputs = self.build(lap)
        if lap.number == self._head_lap:
            self.evaluate([])
            return ()
        sent = [mx.contiguous(array) for array in compress(outputs, lap.step.compression)]
        taps = [mx.contiguous(array) for array in self._own_taps]
        self.evaluate([sent, taps])
        return (*map(to_tensor, sent), *self._divide(lap)[1], *map(to_tensor, taps))

    def taps(self, lap: Lap) -> list[mx.array]:
        """The drafter's hidden states from every stage, for the last lap that was built."""
        return [*map(to_array, self._divide(lap)[1]), *self._own_taps]

    def check_prebuild(self, lap: Lap) -> None:
        """Enable `prebuild` for this lap if it gives the same result with this model and device."""
        if self.tp_group or len(lap.tensors) != 1 or lap.number not in self.shards:
            return
        expected = self.build(lap)
        self.evaluate(expected)
        self._can_prebuild[lap.number] = True
        self.prebuild(lap)
        found = self.build(lap)
        self.evaluate(found)
        self._can_prebuild[lap.number] = all(map(mx.array_equal, expected, found))

    def prebuild(self, lap: Lap) -> None:
        """Build the graph of a lap that is still on an earlier stage. It must run next."""
        like = self._inputs.get(_shape_key(lap))
        if like and self._can_prebuild.get(lap.number) and lap.step.compression.kind == "none":
            placeholder = Placeholder(like)
            self._prebuilt = placeholder, self._build(lap, [placeholder.array])

    def build(self, lap: Lap, tokens: mx.array | None = None) -> list[mx.array]:
        """Return this node's lazy outputs. `tokens` override the step's, and may be lazy too."""
        inputs = self._divide(lap)[0]
        if self._prebuilt:
            (placeholder, outputs), self._prebuilt = self._prebuilt, None
            placeholder.fill(*inputs)
            return outputs
        if lap.step.needs_logits and len(inputs) == 1 and lap.step.compression.kind == "none":
            self._inputs[_shape_key(lap)] = replace(inputs[0], data=b"")
        received = expand([to_array(tensor) for tensor in inputs], lap.step.compression)
        if self._timer is None:
            return self._build(lap, received, tokens)
        self._has_new_lap = True
        with self._timer.step((lap.number, kind_of(lap.step)), lap.is_timed):
            return self._build(lap, received, tokens)

    def evaluate_async(self, outputs: Any) -> None:
        """Start evaluating `outputs` and the pending cache updates, without waiting."""
        mx.async_eval(outputs, self._take_unevaluated())

    def evaluate(self, outputs: Any) -> None:
        mx.eval(outputs, self._take_unevaluated())

    def _build(
        self, lap: Lap, received: Sequence[mx.array], tokens: mx.array | None = None
    ) -> list[mx.array]:
        shard, store, step = self.shards[lap.number], self.stores[lap.number], lap.step
        for operation in step.operations:
            store.apply(operation)
        outputs = []
        if step.tokens:
            cache = store.cache(step.cache)
            shard.vocabulary.gathers = step.needs_logits
            if shard.pictures:
                shard.pictures.prepare(step, cache.lengths)
            tokens = mx.array(step.tokens) if tokens is None else tokens
            outputs = shard.model_shard.forward(tokens, received, cache)
            self._unevaluated += cache.arrays()
        taps = self._taps[lap.number].take() if self._taps else []
        self._own_taps = taps if step.needs_taps else []
        # Every member of a tensor stage evaluates them, since they may depend on an all-reduce.
        self._unevaluated += [*store.take_unevaluated(), *self._own_taps]
        return outputs

    def _divide(self, lap: Lap) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """This stage's inputs, and the earlier stages' taps, which come after them."""
        count = len(lap.tensors) - (self._taps[lap.number].received if lap.step.needs_taps else 0)
        return lap.tensors[:count], lap.tensors[count:]

    def _take_unevaluated(self) -> list[mx.array]:
        arrays, self._unevaluated = self._unevaluated, []
        return arrays + self.tp_group.take_chain_end() if self.tp_group else arrays


def _shape_key(lap: Lap) -> tuple[int, int, int]:
    tokens = lap.step.tokens
    return lap.number, len(tokens), len(tokens[0]) if tokens else 0
