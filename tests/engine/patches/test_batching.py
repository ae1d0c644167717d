"""Families that batch only with a patch, against each sequence run alone."""

import pytest

from tests.support.architectures import tiny_config, tiny_model
from tests.support.architectures.caching import batch, errors, exact, prefill_together
from tests.support.architectures.pipeline import cut
from tests.support.architectures.stores import Stores, Texts
from tests.support.architectures.weights import opener

MINIMAX_M3 = ["minimax_m3_vl", "minimax_m3"]  # mlx-lm's and mlx-vlm's


@pytest.mark.parametrize("script", [batch, prefill_together])
@pytest.mark.parametrize("name", MINIMAX_M3)
def test_minimax_m3_chooses_each_rows_blocks_as_if_it_ran_alone(name, script):
    config = tiny_config(name)
    assert exact(script, Stores(cut(opener(config), [2])), Texts(tiny_model(config)))


@pytest.mark.parametrize("name", MINIMAX_M3)
def test_the_libraries_still_shift_minimax_m3s_blocks_by_a_rows_padding(name):
    config = tiny_config(name)
    shards = cut(lambda: tiny_model(config), [])
    assert 0.1 < max(errors(batch, Stores(shards), Texts(tiny_model(config)))) < 100


def test_gemma2_batches_only_with_its_mask_given_an_axis_for_the_kv_heads():
    config = tiny_config("gemma2")
    texts = Texts(tiny_model(config))
    assert exact(batch, Stores(cut(opener(config), [2])), texts)
    assert not exact(batch, Stores(cut(lambda: tiny_model(config), [])), texts)
