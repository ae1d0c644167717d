"""Caches go to other stages after every step, and the logits stay mlx-lm's."""

from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, pairwise
from queue import Queue

import mlx.core as mx
import numpy as np
import pytest

from tests.support.architectures import caching, tiny_config
from tests.support.architectures.pipeline import TOLERANCE, cut
from tests.support.architectures.stores import Feeder, Stores, Texts
from tests.support.architectures.walk import RUNNABLE, allowed_cuts
from tests.support.architectures.weights import opener
from tests.support.specs import make_spec
from tests.support.sweeps import sampled
from thunderloom.domain.plan import Plan
from thunderloom.domain.ring import Ring
from thunderloom.engine.loop.step import Mark
from thunderloom.engine.move.kv_transfer import KVTransfer
from thunderloom.engine.move.resharder import first_used_slots
from thunderloom.engine.split.layer_output import arrays_in
from thunderloom.models.spec.architectures import caching_of
from thunderloom.models.spec.forbidden_cuts import safe_splitting
from thunderloom.planner.resharding import head_transfers

_THREADS = ThreadPoolExecutor(3)  # kept, since MLX gives each thread a stream for good


class Wire:
    """A send returns once it has been received, as over RDMA."""

    def __init__(self, links, rank):
        self._out, self._in = links[rank], links[rank - 1]

    def send(self, data):
        taken = Queue()
        self._out.put((data, taken))
        taken.get(timeout=60)

    def receive(self, size):
        data, taken = self._in.get(timeout=60)
        taken.put(None)
        assert len(data) == size
        return data

    def await_data(self):
        return False


def evaluated(snapshot):
    """A lazy array cannot pass to another thread."""
    mx.eval(list(arrays_in(list(snapshot.columns.values()))))
    return snapshot


class MovingStores(Stores):
    def __init__(self, open_model, plans, kv_bits=None):
        self._slots, self._kv_bits = first_used_slots(open_model()), kv_bits
        self._turns = cycle([(self._ring_of(cuts), cut(open_model, cuts)) for cuts in plans])
        self._take_turn()

    def apply(self, *operations):
        self._is_drafting = isinstance(operations[-1], Mark)
        super().apply(*operations)

    def step(self, number, rows):
        logits = super().step(number, rows)
        if not self._is_drafting:  # a leader rewinds rejected drafts before a move
            self._move()
        return logits

    def _move(self):
        old = self._ring
        old_snapshots = [evaluated(store.take_snapshot()) for store in self.stores]
        self._take_turn()
        links, spec = [Queue() for _ in old_snapshots], make_spec(len(self._slots))

        def carry(rank):
            held, layouts = {0: old_snapshots[rank]}, {0: self.shards[rank].layout}
            kv_transfer = KVTransfer(Wire(links, rank), rank, len(links), held, layouts)
            for layer, slots in enumerate(self._slots):
                kv_transfer.transfer_layer(slots, head_transfers(spec, old, self._ring, layer))
            return evaluated(kv_transfer.snapshot(0))

        for store, snapshot in zip(
            self.stores, _THREADS.map(carry, range(len(links))), strict=True
        ):
            store.restore_snapshot(snapshot)

    def _take_turn(self):
        self._ring, shards = next(self._turns)
        super().__init__(shards, self._kv_bits)

    def _ring_of(self, cuts):
        ranges = enumerate(pairwise([0, *cuts, len(self._slots)]))
        plan = Plan.parse(",".join(f"n{rank}:{first}-{stop - 1}" for rank, (first, stop) in ranges))
        return Ring.of(plan.replicas[0])


def far_apart_plans(name, config):
    """With three stages where there is room, so that some caches pass through a rank."""
    count = len(opener(config)().layers)
    cuts = allowed_cuts(safe_splitting(name, config, count), count)
    if len(cuts) < 2:
        pytest.skip("it has no two ways to be cut")
    size = 2 if len(cuts) > 2 else 1
    return cuts[:size], cuts[-size:]


def scripts_for(name):
    return [caching.resume, *[caching.batch] * caching_of(name, {}).batches]


def errors(script, stores, texts):
    feeder = Feeder(stores, texts)
    script(feeder)
    return feeder.errors


@pytest.mark.parametrize(
    "name",
    sampled(
        (name for name in RUNNABLE if caching_of(name, {}).resumes),
        usual=["llama", "gemma3_text", "qwen3_next", "glm5_next"],
    ),
)
def test_sequences_batches_and_prefixes_survive_moves(name):
    config = tiny_config(name)
    open_model, plans = opener(config), far_apart_plans(name, config)
    texts = Texts(open_model())
    for script in scripts_for(name):
        assert np.max(errors(script, MovingStores(open_model, plans), texts)) <= TOLERANCE


@pytest.mark.parametrize("name", sampled(["llama", "gemma3_text", "gpt_oss"], usual=["llama"]))
def test_a_quantised_cache_moves_without_further_loss(name):
    config = caching.widened(tiny_config(name))
    open_model, plans = opener(config), far_apart_plans(name, config)
    texts = Texts(open_model())
    for script in scripts_for(name):
        still = errors(script, Stores(cut(open_model, plans[0]), kv_bits=8), texts)
        moved = errors(script, MovingStores(open_model, plans, kv_bits=8), texts)
        assert max(still) > 10 * TOLERANCE, "or nothing was quantised"
        np.testing.assert_allclose(moved, still, atol=TOLERANCE)
