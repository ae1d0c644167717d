"""Whatever the leader does to the caches, each sequence gets the logits that it would alone."""

from functools import cache

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.architectures import tiny_config
from tests.support.architectures.caching import batch, exact
from tests.support.architectures.pipeline import TOLERANCE, cut
from tests.support.architectures.stores import BLOCK_TOKENS, Feeder, Stores, Texts
from tests.support.architectures.walk import try_caching
from tests.support.architectures.weights import opener
from thunderloom.engine.loop.step import (
    Close,
    KeepBlocks,
    KeepState,
    Mark,
    Merge,
    Open,
    Rewind,
    Split,
)
from thunderloom.models.spec.architectures import caching_of

MOVES = 14
MIXED = {"num_hidden_layers": 3, "sliding_window_layers": [1]}  # plain, windowed and recurrent


@cache
def mixed_model():
    """Its first stage needs a dummy window, and its second a dummy plain cache."""
    open_model = opener(tiny_config("baichuan_m1", **MIXED))
    return cut(open_model, [1, 2]), Texts(open_model(), length=MOVES * 7)


@pytest.fixture
def feeder():
    shards, texts = mixed_model()
    return Feeder(Stores(shards), texts)


# Sinks and windows; recurrence; latent and sparse attention; chunks; a cache class of its own.
@pytest.mark.parametrize("name", ["gpt_oss", "lfm2", "deepseek_v32", "llama4", "deepseek_v41"])
def test_each_kind_of_cache_does_what_the_table_says(name):
    assert try_caching(name, every_plan=False) == caching_of(name, {})


def test_dynamic_rotary_scaling_rules_out_batches():
    config = tiny_config("llama", rope_scaling={"type": "dynamic", "factor": 2.0})
    open_model = opener(config)
    assert not exact(batch, Stores(cut(open_model, [])), Texts(open_model()))
    assert caching_of("llama", {}).batches
    assert not caching_of("llama", config).batches
    assert caching_of("hunyuan", tiny_config("hunyuan")).batches


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.randoms(use_true_random=True))
def test_any_order_of_operations_leaves_the_logits_alone(random):
    shards, texts = mixed_model()
    feeder, groups = Feeder(Stores(shards), texts), {row: [row] for row in range(4)}
    feeder.apply(*(Open(cache=number) for number in groups))
    for new in range(100, 100 * MOVES + 1, 100):
        number = random.choice(list(groups))
        rows = groups.pop(number)
        if groups and random.random() < 0.4:
            other = random.choice(list(groups))
            feeder.apply(Merge(caches=(number, other), into=new))
            rows += groups.pop(other)
        elif len(rows) > 1:
            order, count = (
                random.sample(range(len(rows)), len(rows)),
                random.randrange(1, len(rows)),
            )
            into = {new: tuple(order[:count]), new + 1: tuple(order[count:])}
            feeder.apply(Split(cache=number, into=into))
            rows, groups[new + 1] = ([rows[index] for index in part] for part in into.values())
        else:
            length = feeder.positions[rows[0]]
            blocks = tuple(range(new, new + -(-length // BLOCK_TOKENS)))
            feeder.apply(
                KeepBlocks(cache=number, start=0, stop=length, blocks=blocks),
                KeepState(cache=number, state=new),
                Close(cache=number),
                Open(cache=new, length=length, blocks=blocks, state=new),
            )
        groups[new] = rows
        feeder.feed(new, rows, random.choice([1, 2, 7]) if len(rows) == 1 else 1)
    assert np.max(feeder.errors) <= TOLERANCE


def test_blocks_and_states_serve_again_after_a_sequence_has_overwritten_their_place(feeder):
    feeder.apply(Open(cache=0))
    feeder.feed(0, [0], 7)
    feeder.apply(KeepBlocks(cache=0, start=0, stop=7, blocks=(0, 1)), KeepState(cache=0, state=0))
    for number in (1, 2):
        feeder.apply(Open(cache=number, length=7, blocks=(0, 1), state=0))
        feeder.positions[0] = 7
        feeder.decode(number, [0], 6)
    assert np.max(feeder.errors) <= TOLERANCE


def test_a_batch_grows_past_the_room_that_it_started_with(feeder):
    feeder.apply(Open(cache=0), Open(cache=1), Merge(caches=(0, 1), into=2))
    feeder.decode(2, [0, 1], 66)
    assert np.max(feeder.errors) <= TOLERANCE


def test_a_row_that_leaves_a_batch_has_whole_numbers_for_offsets_again(feeder):
    feeder.apply(Open(cache=0), Open(cache=1), Merge(caches=(0, 1), into=2))
    feeder.feed(2, [0, 1])
    feeder.apply(Split(cache=2, into={3: (1,)}))
    for store in feeder.stores.stores:
        offsets = [leaf.offset for leaf in store.cache(3).leaves if hasattr(leaf, "offset")]
        assert [(type(offset), offset) for offset in offsets] == [(int, 1)] * 2


def test_a_mark_lasts_for_one_pass(feeder):
    feeder.apply(Open(cache=0), Mark(cache=0))
    feeder.decode(0, [0], 2)
    with pytest.raises(ValueError, match="from 2 tokens to 0"):
        feeder.apply(Rewind(cache=0, length=0))


@pytest.mark.parametrize(
    ("operations", "message"),
    [
        ([Open(cache=1, length=5, blocks=(0,), state=0)], "blocks of 4 tokens"),
        ([Open(cache=1, length=3, blocks=(0,), state=0)], "needs the state"),
        ([Open(cache=1, length=4, blocks=(0,))], "needs the state"),
        ([KeepBlocks(cache=0, start=4, stop=8, blocks=(1,))], "a cache of 4 tokens"),
        ([Open(cache=1), Merge(caches=(0, 1), into=2), Mark(cache=2)], "a batch of 2 rows"),
    ],
)
def test_what_would_give_wrong_logits_is_refused(feeder, operations, message):
    feeder.apply(Open(cache=0))
    feeder.feed(0, [0], 4)
    feeder.apply(KeepBlocks(cache=0, start=0, stop=4, blocks=(0,)), KeepState(cache=0, state=0))
    with pytest.raises(ValueError, match=message):
        feeder.apply(*operations)
