import mlx.core as mx
import numpy as np
import pytest

from tests.support.architectures import tiny_config
from tests.support.architectures.pipeline import cut
from tests.support.architectures.weights import opener
from thunderloom.domain.tuning import Tuning
from thunderloom.engine.loop.frame import Lap
from thunderloom.engine.loop.step import Open, Step
from thunderloom.engine.model_runner import ModelRunner
from thunderloom.engine.split.stage_shard import StageShard
from thunderloom.engine.tensor.vocabulary import VocabularyShard


# dbrx evaluates its router in mid-pass, and so would read the placeholder.
@pytest.mark.parametrize(("name", "builds_early"), [("qwen3", True), ("dbrx", False)])
def test_a_stage_prebuilds_its_graph_only_if_that_changes_nothing(name, builds_early):
    def logits(prebuilding):
        shards = cut(opener(tiny_config(name)), [3])
        first, last = (
            ModelRunner([StageShard(p, VocabularyShard())], None, p is shards[1], Tuning())
            for p in shards
        )
        opening = Step((Open(cache=0),), 0, ((1,),), needs_logits=True)
        last.check_prebuild(Lap(opening, tensors=first.run(Lap(opening))))
        step, length = Step((), 0, ((2,),), needs_logits=True), last.stores[0].cache(0).length
        if prebuilding:
            last.prebuild(Lap(step))
            assert last.stores[0].cache(0).length == length + builds_early
        return np.array(mx.concatenate(last.build(Lap(step, tensors=first.run(Lap(step))))))

    if builds_early:
        np.testing.assert_array_equal(logits(prebuilding=True), logits(prebuilding=False))
    else:
        logits(prebuilding=True)
