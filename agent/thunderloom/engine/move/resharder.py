"""One rank's side of a move: free the old layers, transfer the KV, and load only new weights."""

import gc
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from thunderloom.domain.plan import Replica, Stage
from thunderloom.domain.ring import Ring
from thunderloom.engine.communicator import Communicator
from thunderloom.engine.loading.adapter_view import model_view
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.model_runner import ModelRunner
from thunderloom.engine.move.kv_transfer import KVTransfer
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.engine.split.stage_shard import StageShard, shard_stage
from thunderloom.engine.split.trace import trace_layers
from thunderloom.planner.resharding import head_transfers
from thunderloom.protocol.worker import WorkerConfig


class Resharder:
    def __init__(self, config: WorkerConfig, runner: ModelRunner, float32: bool) -> None:
        self._assignment = config.assignment
        self._folders = config.folders
        self._runner = runner
        self._float32 = float32
        self._ring = _ring_of(self._assignment.replica)

    def move(self, comm: Communicator, replica: Replica, load: Callable[[], object]) -> None:
        """Call with no step in flight. `load` reads the weights and warms up, on empty stores."""
        runner, old, new = self._runner, self._ring, _ring_of(replica)
        old_snapshots = {lap: store.take_snapshot() for lap, store in runner.stores.items()}
        slots = self._replace_shards(old, new)
        gc.collect()  # a model's modules refer to each other
        mx.clear_cache()
        layouts = {lap: shard.model_shard.layout for lap, shard in runner.shards.items()}
        kv_transfer = KVTransfer(comm, comm.rank, comm.size, old_snapshots, layouts)
        for layer, own in enumerate(slots):
            kv_transfer.transfer_layer(own, head_transfers(self._assignment.spec, old, new, layer))
        load()
        for lap, store in runner.stores.items():
            store.restore_snapshot(kv_transfer.snapshot(lap))
        self._ring = new

    def _replace_shards(self, old: Ring, new: Ring) -> list[frozenset[int]]:
        """Give the runner its new shards. Return the model's `first_used_slots`."""
        assignment, runner = self._assignment, self._runner
        stages = old.stages_of(assignment.node), new.stages_of(assignment.node)
        shards: list[StageShard | None] = []
        slots: list[frozenset[int]] = []
        with model_view(self._folders, with_tokenizer=False) as view:
            for lap, (before, after) in enumerate(zip(*stages, strict=True)):
                if before is None or after is None:
                    shards.append(None)
                    continue
                model = open_model(view, assignment.spec.name, assignment.workload.context_tokens)
                slots = slots or first_used_slots(model)  # the same on every lap
                shard = shard_stage(
                    ModelShard(model, after.layers),
                    after,
                    assignment.spec,
                    runner.tp_group,
                    self._float32,
                )
                _reuse_weights(shard, runner.shards[lap], before, after)
                shards.append(shard)
        runner.set_shards(shards)
        return slots


def first_used_slots(model: Any) -> list[frozenset[int]]:
    """The cache slots that each layer is the first to use."""
    slots = [layer.slots for layer in trace_layers(model)]
    return [own.difference(*slots[:index]) for index, own in enumerate(slots)]


def _reuse_weights(new: StageShard, old: StageShard, before: Stage, after: Stage) -> None:
    """Reuse the weights that are already in memory. If the shares changed, none can be reused."""
    if before.shares != after.shares:
        return
    layers = new.model_shard.model.layers
    staying = set(before.layers) & set(after.layers)
    others = {at: layer.parameters() for at, layer in enumerate(layers) if at not in staying}
    new.model_shard.model.update(old.model_shard.model.parameters())
    for at, own in others.items():
        layers[at].update(own)


def _ring_of(replica: Replica) -> Ring:
    ring = Ring.of(replica)
    assert ring, "the coordinator validated the plan"
    return ring
