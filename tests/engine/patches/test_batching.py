"""Families that batch only with a patch, against each sequence run alone."""

import pytest
from mlx_lm.utils import load_model

from tests.support.architectures import save_model, tiny_config
from tests.support.architectures.caching import batch, errors, exact, prefill_together
from tests.support.architectures.pipeline import cut
from tests.support.architectures.stores import Stores, Texts
from thunderloom.engine.loading.model import open_model


@pytest.fixture(scope="module")
def minimax_m3(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("m3"), tiny_config("minimax_m3_vl"))


@pytest.mark.parametrize("script", [batch, prefill_together])
def test_minimax_m3_chooses_each_rows_blocks_as_if_it_ran_alone(minimax_m3, script):
    alone = Texts(load_model(minimax_m3)[0])
    assert exact(script, Stores(cut(lambda: open_model(minimax_m3, "m3"), [2])), alone)


def test_mlx_lm_still_shifts_minimax_m3s_blocks_by_a_rows_padding(minimax_m3):
    alone = Texts(load_model(minimax_m3)[0])
    shards = cut(lambda: load_model(minimax_m3)[0], [])
    assert 0.1 < max(errors(batch, Stores(shards), alone)) < 100
