from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import pytest

from tests.support.checkpoints import TINY_LLAMA
from tests.support.split_checkpoints import opened, store_share, write_in_parts
from thunderloom.domain.plan import Plan
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.models.local.copies import read_model_folder
from thunderloom.models.spec.from_manifest import needed_files
from thunderloom.protocol.home import Home

TOKENS = mx.array([[3, 1, 4]])


def parts_of(tmp_path, tied):
    config = TINY_LLAMA | {"vocab_size": 64, "tie_word_embeddings": tied}
    folder = write_in_parts(tmp_path / "model", config)
    return folder, read_model_folder(folder, str(folder), "folder").manifest


@pytest.mark.parametrize("tied", [False, True])
def test_stages_that_hold_only_their_files_give_the_whole_models_logits(tmp_path, tied):
    folder, manifest = parts_of(tmp_path, tied)
    (replica,) = Plan.parse("a:0,b:1-2,a:3,c:4-5").replicas
    carried = []
    for stage in replica.stages:
        (node,) = stage.nodes
        entry = store_share(Home(tmp_path / node), folder, needed_files(manifest, replica, node))
        shard = ModelShard(opened(entry.folder), stage.layers)
        mx.eval(carried := shard.forward(TOKENS, carried, shard.new_cache()))
    assert mx.allclose(carried[0], opened(folder)(TOKENS), atol=1e-6)
    middle = needed_files(manifest, replica, "b")
    assert middle == {"config.json", "model-1.safetensors", "model-2.safetensors"}


def test_a_stub_cannot_be_read_and_is_replaced_once_the_file_arrives(tmp_path):
    folder, manifest = parts_of(tmp_path, tied=True)
    home = Home(tmp_path / "home")
    entry = store_share(home, folder, manifest.names - {"model-3.safetensors"})
    # On the main thread MLX raises a failed read as soon as it queues another task. Reads that are
    # already queued then fail too, and the next evaluation raises their error. Another thread has
    # its own stream, and raises once, after all its reads.
    with ThreadPoolExecutor(1) as thread, pytest.raises(RuntimeError, match="read"):
        thread.submit(lambda: mx.eval(opened(entry.folder).layers[3].parameters())).result()
    store_share(home, folder, {"model-3.safetensors"})
    assert mx.array_equal(opened(entry.folder)(TOKENS), opened(folder)(TOKENS))
