"""The quantised KV cache."""

import mlx.core as mx
import numpy as np
import pytest
from mlx_lm.models.cache import KVCache

from tests.support.architectures import tiny_config, tiny_model
from tests.support.architectures.caching import batch, errors, widened
from tests.support.architectures.stores import Stores, Texts
from thunderloom.engine.kv import store
from thunderloom.engine.kv.quantised import QUANTISED_ATTENTION_MODELS, QuantisedCache
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.models.spec.architectures import caching_of


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16, mx.float16])
@pytest.mark.parametrize(("bits", "size", "group"), [(8, 128, 64), (4, 96, 32)])
def test_packing_loses_nothing_beyond_the_rounding(dtype, bits, size, group):
    keys = mx.random.normal((1, 2, 3, size), dtype, key=mx.random.key(0))
    undivided = keys[..., :80]
    fetched = QuantisedCache(KVCache(), bits, direct=False).update_and_fetch(keys, undivided)
    form = {"group_size": group, "bits": bits}
    assert mx.array_equal(fetched[0], mx.dequantize(*mx.quantize(keys, **form), **form))
    assert mx.array_equal(fetched[1], undivided)


@pytest.mark.parametrize("bits", [8, 4])
def test_quantised_attention_equals_attention_on_dequantised_values(bits, monkeypatch):
    kinds = ["sliding_attention", "full_attention"]
    model = tiny_model(widened(tiny_config("llama", num_hidden_layers=2, layer_types=kinds)))
    shards, texts = [ModelShard(model, range(2))], Texts(model)
    stores = Stores(shards, bits)
    direct = errors(batch, stores, texts)
    assert stores.stores[0].cache(9).slots[0].bits == bits
    monkeypatch.setattr(store, "has_quantised_attention", lambda _: False)
    assert np.median(np.abs(np.subtract(direct, errors(batch, Stores(shards, bits), texts)))) < 1e-4


def test_every_family_with_quantised_attention_was_verified_with_it():
    assert [name for name in QUANTISED_ATTENTION_MODELS if not caching_of(name, {}).quantises] == []
