"""Model shards as a worker loads them: lazily, from disk, in any precision."""

import gc
from itertools import pairwise

import mlx.core as mx
import pytest

from tests.support.architectures import resized, save_model, tiny_config, tiny_model
from tests.support.architectures.pipeline import agree, cut, split_logits, whole_logits
from tests.support.architectures.walk import RUNNABLE, UNLIKE, allowed_cuts
from tests.support.architectures.weights import describe_folder
from tests.support.sweeps import sampled
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.planner.memory_model.footprint import embedding_head_bytes

NEEDS_METAL = {"bitnet"}

TOKEN = mx.array([[1]])


def open_lazily(folder):
    return open_model(folder, "tiny")


def active_bytes():
    mx.synchronize()
    return mx.get_active_memory()


@pytest.fixture
def no_garbage_collection():
    """Memory that it freed in mid-test would hide memory that is taken."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_garbage_collection")
@pytest.mark.parametrize("name", sampled(sorted({*RUNNABLE} - NEEDS_METAL), UNLIKE))
def test_a_stage_reads_only_the_weights_that_the_planner_counts(name, tmp_path):
    config = tiny_config(name)
    if name != "phi3small":  # whose vocabulary is large already
        config = resized(config, vocab_size=4096, num_vocab=4096)
    spec = describe_folder(save_model(tmp_path, config))
    cuts = allowed_cuts(spec.splitting, spec.layer_count)[:2]
    token_map_bytes = 8 * spec.vocab_size * (tmp_path / "engram_token_map.json").exists()
    kept, received = [], []
    for start, stop in pairwise([0, *cuts, spec.layer_count]):
        before = active_bytes()
        shard = ModelShard(open_lazily(tmp_path), range(start, stop))
        assert active_bytes() - before < 30_000 + token_map_bytes

        received = shard.forward(TOKEN, received, shard.new_cache())
        mx.eval(received)
        kept += [shard, received]

        layers = sum(layer.weight_bytes for layer in spec.layers[start:stop])
        counted = layers + embedding_head_bytes(spec, start, stop - 1) + spec.other_bytes
        rounding = layers / 2 + 60_000  # Metal allocates whole pages
        assert active_bytes() - before < counted + received[0].nbytes + rounding


NARROW = [  # on a CPU, MLX runs experts only in float32 or quantised
    *((name, None) for name in ("llama", "gemma3n", "qwen3_5", "falcon_h1", "rwkv7")),
    *((name, 4) for name in ("llama", "gpt_oss", "deepseek_v3", "gemma4", "kimi_k3")),
]


@pytest.mark.parametrize(("name", "bits"), sampled(NARROW, NARROW[::2]))
def test_bfloat16_and_quantised_checkpoints_split_without_any_change(name, bits, tmp_path):
    spec = describe_folder(save_model(tmp_path, tiny_config(name), mx.bfloat16, bits))
    shards = cut(lambda: open_lazily(tmp_path), allowed_cuts(spec.splitting, spec.layer_count))
    assert agree(split_logits(shards), whole_logits(open_lazily(tmp_path)), tolerance=0)


@pytest.mark.parametrize("name", ["llama", "kimi_k3"])
def test_shards_can_be_cast_to_float32_after_they_are_made(name):
    def narrow():
        return tiny_model(tiny_config(name), mx.bfloat16)

    whole, shards = narrow(), cut(narrow, [1, 4])
    for model in [whole, *(shard.model for shard in shards)]:
        model.set_dtype(mx.float32)
    assert agree(split_logits(shards), whole_logits(whole))


@pytest.mark.parametrize(
    ("sender", "receiver"), [(mx.float32, mx.bfloat16), (mx.float16, mx.float32)]
)
def test_a_stage_computes_in_its_own_precision_whatever_it_is_sent(sender, receiver):
    config = tiny_config("rwkv7")
    first = ModelShard(tiny_model(config, sender), range(2))
    second = ModelShard(tiny_model(config, receiver), range(2, 4))
    sent = first.forward(TOKEN, [], first.new_cache())
    passed_on = second.forward(TOKEN, sent, second.new_cache())
    assert [array.dtype for array in passed_on] == [receiver, receiver]


@pytest.mark.parametrize(
    ("name", "stop", "count"),
    [("llama", 3, 1), ("gemma4_text", 3, 1), ("hunyuan", 2, 1), ("hunyuan", 3, 3)],
)
def test_only_what_the_next_layer_takes_is_sent(name, stop, count):
    shard = ModelShard(tiny_model(tiny_config(name)), range(stop))
    assert len(shard.forward(TOKEN, [], shard.new_cache())) == count


def test_a_shard_with_every_layer_leaves_the_model_alone():
    model = tiny_model(tiny_config("llama"))
    classes = [type(layer) for layer in model.layers]
    assert [type(layer) for layer in ModelShard(model, range(6)).own_layers] == classes


def test_a_stage_refuses_the_wrong_number_of_arrays():
    shard = ModelShard(tiny_model(tiny_config("rwkv7")), range(2, 4))
    with pytest.raises(ValueError, match="takes 2 arrays, not 1"):
        shard.forward(TOKEN, [mx.zeros((1, 1, 64))], shard.new_cache())


@pytest.mark.parametrize("layers", [range(2, 2), range(-1, 3), range(3, 7)])
def test_a_range_that_the_model_lacks_is_refused(layers):
    with pytest.raises(ValueError, match="6 layers"):
        ModelShard(tiny_model(tiny_config("llama")), layers)
