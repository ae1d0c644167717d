"""Every architecture, each stage with only its own files. `make architectures` runs this."""

from itertools import pairwise

import mlx.core as mx
import pytest

from tests.support.architectures.configs import tiny_config
from tests.support.architectures.pipeline import agree, split_logits, whole_logits
from tests.support.architectures.walk import RUNNABLE, allowed_cuts
from tests.support.architectures.weights import describe_folder, save_model
from tests.support.split_checkpoints import opened, split_weights, store_share
from thunderloom.domain.plan import Plan
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.models.local.copies import read_model_folder
from thunderloom.models.spec.from_manifest import needed_files
from thunderloom.protocol.home import Home


@pytest.mark.parametrize("name", [name for name in RUNNABLE if name != "bitnet"])  # needs Metal
def test_no_stage_reads_a_file_that_it_would_not_fetch(tmp_path, name):
    folder = split_weights(save_model(tmp_path / "model", tiny_config(name)))
    manifest, spec = (
        read_model_folder(folder, str(folder), "folder").manifest,
        describe_folder(folder),
    )
    edges = [0, *allowed_cuts(spec.splitting, spec.layer_count), spec.layer_count]
    stages = (f"mac{first}:{first}-{stop - 1}" for first, stop in pairwise(edges))
    (replica,) = Plan.parse(",".join(stages)).replicas
    shards = []
    for stage in replica.stages:
        (node,) = stage.nodes
        entry = store_share(Home(tmp_path / node), folder, needed_files(manifest, replica, node))
        shards.append(shard := ModelShard(opened(entry.folder), stage.layers))
        mx.eval([layer.parameters() for layer in shard.own_layers])
    assert agree(split_logits(shards), whole_logits(opened(folder)))
