"""The embedding worker's vectors, against those that sentence-transformers recorded."""

import json

import mlx.core as mx
import numpy as np
import pytest
from mlx import nn
from mlx.utils import tree_flatten

from tests.embeddings.checkpoints import MINILM, TEXTS, TINY, write_tiny
from tests.embeddings.reference import least_cosine, reference
from tests.support.real_models import downloaded
from thunderloom.domain.embedding import decode_vector
from thunderloom.domain.model import ModelSource
from thunderloom.engine.embedding import model as model_module
from thunderloom.engine.embedding.embedder import Embedder, batches
from thunderloom.models.spec.checkpoint import read_checkpoint
from thunderloom.models.spec.embedding import describe_embedding
from thunderloom.protocol.embedding import EmbeddingConfig, EmbedJob


def load(folder):
    spec = describe_embedding(ModelSource(ref=str(folder)), read_checkpoint(folder))
    return Embedder.load(EmbeddingConfig(spec=spec, folder=str(folder), node="n", device="cpu"))


def outcomes(embedder, *jobs):
    numbered = [EmbedJob(model="m", number=number, **job) for number, job in enumerate(jobs)]
    done = sorted(embedder.run(numbered, lambda: None), key=lambda each: each.number)
    return [each.outcome for each in done]


def vectors(embedder, texts=TEXTS, **settings):
    (outcome,) = outcomes(embedder, {"texts": texts, "truncate": True} | settings)
    return np.array([decode_vector(vector) for vector in outcome.vectors])


def in_one_padded_batch(embedder, monkeypatch):
    monkeypatch.setattr("thunderloom.engine.embedding.embedder._MAX_PADDING", 1)
    return vectors(embedder)


@pytest.fixture(autouse=True)
def keep_cache_limit():
    mx.set_cache_limit(limit := mx.set_cache_limit(0))
    yield
    mx.set_cache_limit(limit)


@pytest.fixture
def tiny(tmp_path):
    return load(write_tiny(tmp_path, "xlm-roberta"))


def test_minilm_matches_alone_and_in_a_padded_batch(monkeypatch):
    embedder, expected = load(downloaded(MINILM)), reference(MINILM)
    alone = least_cosine([vectors(embedder, [text])[0] for text in TEXTS], expected)
    padded = least_cosine(in_one_padded_batch(embedder, monkeypatch), expected)
    print(f"Least cosine: {alone:.8f} alone, {padded:.8f} padded")
    assert min(alone, padded) > 0.9999


@pytest.mark.parametrize("name", TINY)
def test_each_family_matches_with_its_own_pooling(tmp_path, name, monkeypatch):
    embedder = load(write_tiny(tmp_path, name))
    np.testing.assert_allclose(vectors(embedder), reference(name), atol=5e-6)
    padded = in_one_padded_batch(embedder, monkeypatch)
    np.testing.assert_allclose(padded, reference(name), atol=5e-6)


@pytest.mark.parametrize(
    ("name", "patch", "without"),
    [
        ("modernbert", "use_exact_gelu", lambda model: None),
        ("modernbert-5", "with_rope_bases", lambda config, name: config),
    ],
)
def test_each_patch_is_still_needed(tmp_path, monkeypatch, name, patch, without):
    monkeypatch.setattr(model_module, patch, without)
    assert np.abs(vectors(load(write_tiny(tmp_path, name))) - reference(name)).max() > 2e-5


def test_a_quantised_model_stays_close(tmp_path):
    folder = write_tiny(tmp_path, "qwen3")
    model = load(folder)._model._model
    nn.quantize(model, 32, 8, class_predicate=lambda path, _: path.endswith(("q_proj", "o_proj")))
    weights = dict(tree_flatten(model.parameters()))
    mx.eval(weights)
    mx.save_safetensors(str(folder / "model.safetensors"), weights)
    config = json.loads((folder / "config.json").read_text())
    quantised = config | {"quantization": {"bits": 8, "group_size": 32}}
    (folder / "config.json").write_text(json.dumps(quantised))
    assert 0.99 < least_cosine(vectors(load(folder)), reference("qwen3")) < 0.9999999


def test_fewer_dimensions_are_the_first_ones_at_unit_length(tiny):
    short = vectors(tiny, dimensions=8)
    assert least_cosine(short, reference("xlm-roberta")[:, :8]) > 0.9999
    np.testing.assert_allclose(np.linalg.norm(short, axis=1), 1, atol=1e-6)


def test_a_text_that_is_too_long_is_refused_without_harm_to_other_jobs(tiny):
    jobs = {"texts": TEXTS, "first_index": 256}, {"texts": ["Hi " * 298]}, {"texts": ["Hi " * 299]}
    refused, fitting, over = outcomes(tiny, *jobs)
    assert (refused.code, refused.field, over.code) == ("too_long", "texts.261", "too_long")
    assert "is 300 tokens, and it has 352 tokens" in refused.cause
    assert fitting.tokens == 300


def test_only_the_start_of_a_huge_text_is_read(tiny):
    huge, sparse = TEXTS[-1] + " Hi" * 10**6, "Hi" + " " * 10**6 + "lamp"
    assert least_cosine(vectors(tiny, [huge]), reference("xlm-roberta")[-1:]) > 0.999999
    assert [each.code for each in outcomes(tiny, {"texts": [sparse]})] == ["too_long"]


def test_batches_keep_within_their_budget_and_pad_little():
    lengths = np.random.default_rng(0).integers(1, 300, 500).tolist()
    made = list(batches(lengths, 1024))
    assert sorted(index for batch in made for index in batch) == list(range(500))
    for own in ([lengths[index] for index in batch] for batch in made):
        assert sum(own) / 0.8 >= max(own) * len(own) <= 1024
