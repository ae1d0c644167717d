"""What a store really holds, against what the planner counts."""

import mlx.core as mx
import pytest

from tests.support.architectures import save_model, tiny_config, tiny_model
from tests.support.architectures.caching import widened
from tests.support.architectures.stores import Stores
from tests.support.architectures.weights import describe_folder
from thunderloom.domain.deployment import Workload
from thunderloom.domain.plan import Plan
from thunderloom.domain.tuning import Tuning
from thunderloom.engine.kv.store import KVStore
from thunderloom.engine.loop.step import (
    Close,
    Evict,
    KeepBlocks,
    KeepState,
    Mark,
    Merge,
    Open,
    Rewind,
    Split,
)
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.planner.memory_model.footprint import footprints
from thunderloom.planner.memory_model.kv_budget import kv_costs


def active_bytes():
    mx.synchronize()
    return mx.get_active_memory()


@pytest.mark.parametrize("kv_bits", [None, 8, 4])
@pytest.mark.parametrize("name", ["qwen3", "gpt_oss", "qwen3_next", "deepseek_v32", "baichuan_m1"])
def test_a_store_stays_within_what_the_scheduler_is_charged(name, kv_bits, tmp_path):
    config = widened(tiny_config(name))
    spec = describe_folder(save_model(tmp_path, config))
    tuning = Tuning(chunk_tokens=65, block_tokens=32, kv_bits=kv_bits)
    workload, plan = Workload(context_tokens=256, tuning=tuning), Plan.parse("a:0-5")
    costs = kv_costs(spec, plan.replicas[0], workload)
    budget = footprints(spec, plan, workload)["a"].kv_bytes
    shard = ModelShard(tiny_model(config), range(6))
    store = KVStore(shard, tuning.block_tokens, kv_bits)

    def held(*operations, feed=None):
        """Sizes need no evaluation."""
        for operation in operations:
            store.apply(operation)
        if feed:
            number, *shape = feed
            shard.forward(mx.zeros(shape, mx.int32), [], store.cache(number))
        return store.nbytes / (budget + 1) - 1e-9

    held(Open(cache=0), feed=(0, 1, 63))
    blocks = KeepBlocks(cache=0, start=0, stop=63, blocks=(0, 1))
    kept = 2 * costs.block + costs.state
    assert 0.3 * kept < held(blocks, KeepState(cache=0, state=0), Close(cache=0)) <= kept
    held(Open(cache=1, length=63, blocks=(0, 1), state=0), feed=(1, 1, 1))
    assert held(Evict(blocks=(0, 1), states=(0,)), feed=(1, 1, 65)) <= costs.sequence(129)
    assert held(Mark(cache=1), feed=(1, 1, 17)) <= costs.sequence(146) + costs.state
    assert held(Rewind(cache=1, length=129)) <= costs.sequence(129)
    join = [Open(cache=2), Open(cache=3), Merge(caches=(1, 2, 3), into=4)]
    assert held(*join, feed=(4, 3, 1)) <= 3 * costs.sequence(130)
    assert held(Split(cache=4, into={5: (1, 2)}), feed=(5, 2, 1)) <= 2 * costs.sequence(2)
    assert held(Close(cache=5)) <= 0


@pytest.mark.usefixtures("no_garbage_collection")
def test_copies_keep_no_running_buffer_alive_and_a_batch_is_never_held_twice():
    kinds = ["sliding_attention", "full_attention", "full_attention", "full_attention"] * 4
    sizes = {"num_hidden_layers": 16, "layer_types": kinds, "head_dim": 128}
    model = tiny_model(tiny_config("llama", **sizes))
    mx.eval(model.parameters())
    stores = Stores([ModelShard(model, range(16))], block_tokens=16)
    (store,), before = stores.stores, active_bytes()

    def peak_of(number, rows, *operations):
        stores.apply(*operations)
        mx.reset_peak_memory()
        stores.step(number, rows)
        assert active_bytes() - before < 1.1 * store.nbytes
        return mx.get_peak_memory() - before

    stores.apply(Open(cache=0))
    stores.step(0, [[1] * 64])
    keep = [KeepBlocks(cache=0, start=0, stop=16, blocks=(0,)), KeepState(cache=0, state=0)]
    peak_of(1, [[1]], *keep, Close(cache=0), Open(cache=1))
    opened = [Open(cache=number) for number in range(2, 9)]
    peak_of(9, [[1]] * 8, *opened, Merge(caches=tuple(range(1, 9)), into=9))
    whole = store.nbytes
    assert peak_of(10, [[1]] * 8, Open(cache=0), *rejoin(9, 0, 10)) < 1.6 * whole
    store.clear()
    assert active_bytes() - before < 10_000


def rejoin(batch, newcomer, into):
    """The first row leaves, and the newcomer takes its place."""
    return [
        Split(cache=batch, into={98: tuple(range(1, 8)), 99: (0,)}),
        Merge(caches=(98, newcomer), into=into),
    ]
