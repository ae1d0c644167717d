"""Runs a stored case as a worker would: through `open_model`, in chunks and then token by token."""

from itertools import pairwise

import mlx.core as mx
import numpy as np
from safetensors.numpy import save_file

from tests.conformance.references import draw_weights, kept, prompt
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.loading.view import checkpoint_view
from thunderloom.engine.split.model_shard import ModelShard

# Of the logits' spread. Rounding in float32 stays well below it.
TOLERANCE = 2e-4

_DECODED = 6
_CUTS_FROM_END = (73, 72, 41, 38, *range(_DECODED, -1, -1))
_LONG_CHUNK = 1000


def write_checkpoint(folder, reference):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(reference["config"])
    weights = draw_weights(reference["shapes"], reference["constants"])
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def our_logits(folder, length, cuts=()):
    """`cuts`: the layers at which further pipeline stages start."""
    with checkpoint_view(folder) as view:
        models = [open_model(view, folder.name, length) for _ in range(len(cuts) + 1)]
        bounds = pairwise([0, *cuts, len(models[0].layers)])
        shards = [ModelShard(model, range(*own)) for model, own in zip(models, bounds, strict=True)]
        caches = [shard.new_cache() for shard in shards]
        tokens, logits = mx.array([prompt(length)]), []
        ends = [length - back for back in _CUTS_FROM_END]
        for start, stop in pairwise([*range(0, ends[0], _LONG_CHUNK), *ends]):
            passed = []
            for shard, cache in zip(shards, caches, strict=True):
                passed = shard.forward(tokens[:, start:stop], passed, cache)
            logits.append(np.array(passed[0][0]))
    return kept(np.concatenate(logits))


def difference(ours, reference):
    theirs = np.array(reference["logits"])
    return np.abs(ours - theirs).max() / theirs.std()
