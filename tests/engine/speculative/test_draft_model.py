"""The draft model proposes what a fresh run would, whatever it was asked before."""

import json
import random
from unittest.mock import Mock

import mlx.core as mx
import pytest

from tests.support.architectures import weights
from tests.support.architectures.configs import tiny_config
from tests.support.checkpoints import TINY_LLAMA, write_checkpoint
from tests.support.split_checkpoints import describe_model
from thunderloom.domain.deployment import Workload
from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.loading.tokenizer import open_tokenizer
from thunderloom.engine.speculative.draft_model import (
    CATCH_UP_TOKENS,
    DraftModelProposer,
    open_draft_model,
)
from thunderloom.protocol.worker import Assignment, ModelFolders, WorkerConfig

VOCABULARY = 50


def is_greedy(model, tokens, draft_tokens):
    logits = model(mx.array([tokens + draft_tokens]))[0, len(tokens) - 1 : -1, :VOCABULARY]
    return bool(draft_tokens) and mx.argmax(logits, axis=-1).tolist() == draft_tokens


def text(length, seed=0):
    return random.Random(seed).choices(range(VOCABULARY), k=length)


@pytest.fixture(scope="module")
def llama():
    return weights.tiny_model(tiny_config("llama", num_hidden_layers=2))


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "falcon_h1"])
def test_drafts_stay_greedy_across_rejections_chains_and_other_sequences(family):
    model = weights.tiny_model(tiny_config(family))
    proposer = DraftModelProposer(model, VOCABULARY, 1000)
    tokens = text(20)
    for accepted in (0, 4, 6):
        draft_tokens = proposer.propose(1, tokens, 3)
        draft_tokens += proposer.propose(1, tokens + draft_tokens, 3)
        assert len(draft_tokens) == 6
        assert is_greedy(model, tokens, draft_tokens)
        tokens += [*draft_tokens[:accepted], accepted]
    proposer.forget(1)
    other = tokens[:25] + text(3, seed=1)
    for _ in range(2):
        assert is_greedy(model, other, proposer.propose(2, other, 2))


def test_one_sequence_has_the_cache_until_it_is_forgotten(llama):
    proposer = DraftModelProposer(llama, VOCABULARY, 1000)
    assert proposer.propose(1, text(5), 2)
    proposer.forget(2)
    assert proposer.propose(2, text(6), 2) == []
    proposer.forget(1)
    assert proposer.propose(2, text(6), 2)


@pytest.mark.parametrize(("scope", "tokens_read"), [("owner", 1), ("api", 40)])
def test_a_prompt_is_reused_only_within_its_scope(llama, scope, tokens_read):
    counted = Mock(wraps=llama, spec=["__call__", "layers"], layers=llama.layers)
    proposer, prompt = DraftModelProposer(counted, VOCABULARY, 1000), text(39)
    proposer.propose_all([Mock(arrival=1, tokens=[*prompt, 1], scope="owner")], 1)
    proposer.forget(1)
    counted.reset_mock()
    assert all(proposer.propose_all([Mock(arrival=2, tokens=[*prompt, 2], scope=scope)], 1))
    assert sum(call.args[0].size for call in counted.call_args_list) == tokens_read


def test_accepted_drafts_are_not_computed_again(llama):
    counted = Mock(wraps=llama, spec=["__call__", "layers"], layers=llama.layers)
    proposer, tokens = DraftModelProposer(counted, VOCABULARY, 1000), text(5)
    draft_tokens = proposer.propose(1, tokens, 4)
    counted.reset_mock()
    assert proposer.propose(1, tokens + draft_tokens[:2], 3)[:2] == draft_tokens[2:]
    assert counted.call_count == 1


def test_a_long_prompt_is_prefilled_over_several_calls_and_only_once(llama):
    proposer, prompt = DraftModelProposer(llama, VOCABULARY, 1000), text(2 * CATCH_UP_TOKENS + 9)
    assert proposer.propose(1, prompt, 2) == proposer.propose(1, prompt, 2) == []
    assert is_greedy(llama, prompt, proposer.propose(1, prompt, 2))
    proposer.forget(1)
    assert proposer.propose(2, prompt[:-3] + text(20), 1)


def test_drafts_stay_within_the_context_and_the_shared_vocabulary(llama):
    proposer = DraftModelProposer(llama, 3, 12)
    draft_tokens = proposer.propose(1, [*text(8), 1 << 20], 16)
    assert len(draft_tokens) == 3
    assert set(draft_tokens) <= {0, 1, 2}
    assert proposer.propose(1, text(12), 1) == []


def test_padding_may_differ_but_not_what_an_id_means(tiny_model, tmp_path):
    config = TINY_LLAMA | {"num_hidden_layers": 1, "vocab_size": 49152 + 128}
    folder = write_checkpoint(tmp_path / "small", config, tokenizer_from=tiny_model)
    spec = describe_model(str(tiny_model)).drafted_by(describe_model(str(folder)))
    assignment = Assignment.model_construct(spec=spec, workload=Workload())
    worker_config = WorkerConfig.model_construct(
        assignment=assignment, draft_folders=ModelFolders(model=str(folder)), float32_fits=True
    )
    tokenizer = open_tokenizer(tiny_model, "tiny")
    assert open_draft_model(worker_config, tokenizer, float32=True).propose(1, text(4), 2)

    stored = json.loads((folder / "tokenizer.json").read_bytes())
    ids = stored["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.json").write_text(json.dumps(stored))
    with pytest.raises(ThunderloomError, match="small cannot draft for tiny-llama"):
        open_draft_model(worker_config, tokenizer, float32=True)
