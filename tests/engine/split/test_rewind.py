"""Rewinding a cache, as speculative decoding and prefix reuse do."""

import sys

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.architectures import tiny_config
from tests.support.architectures.pipeline import Pipeline, agree, cut, whole_logits
from tests.support.architectures.pool import VOCABULARY, WINDOW
from tests.support.architectures.weights import opener
from tests.support.sweeps import sampled

# How many tokens to take back, if that is allowed, and then which to feed.
turns = st.lists(
    st.tuples(st.integers(0, 4), st.lists(st.integers(0, VOCABULARY - 1), min_size=1, max_size=3)),
    min_size=2,
    max_size=6,
)


@pytest.fixture(scope="module", params=sampled(["gpt_oss", "llama4", "mistral4"], ["gpt_oss"]))
def whole_and_shards(request):
    open_model = opener(tiny_config(request.param))
    return open_model(), cut(open_model, [1, 3, 4])


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(turns=turns)
def test_rewound_tokens_leave_no_trace(whole_and_shards, turns):
    whole, shards = whole_and_shards
    pipeline, history = Pipeline(shards), []
    for taken_back, tokens in turns:
        if taken_back <= len(history) < pipeline.rewind_limit:
            del history[len(history) - taken_back :]
            pipeline.rewind(len(history))
        history += tokens
        logits = np.array(pipeline.step(mx.array([tokens])))
    assert agree(logits, whole_logits(whole, [mx.array([history])])[:, -len(tokens) :])


@pytest.mark.parametrize(
    ("name", "limit"),
    [("qwen3", sys.maxsize), ("gemma3", WINDOW), ("llama4", WINDOW), ("qwen3_next", 0)],
)
def test_every_stage_has_the_limit_of_the_whole_model(name, limit):
    shards = cut(opener(tiny_config(name)), [2, 3])
    assert [shard.rewind_limit for shard in shards] == [limit] * 3


@pytest.mark.parametrize("name", ["gemma3", "mamba"])
def test_a_cache_that_has_lost_tokens_refuses_to_go_back(name):
    pipeline = Pipeline(cut(opener(tiny_config(name)), []))
    pipeline.step(mx.array([[1] * WINDOW]))
    with pytest.raises(ValueError, match=f"from {WINDOW} tokens to 2"):
        pipeline.rewind(2)
