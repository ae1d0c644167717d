"""MTP heads and DFlash change no token, and draft what mlx-vlm's own drafters would."""

import mlx.core as mx
import pytest

from tests.engine.single_node import Engine, always_draft
from tests.support.architectures import tiny_config
from tests.support.architectures.pool import ROPE, VOCABULARY
from tests.support.architectures.weights import describe_folder, save_model
from tests.support.drafters import LIBRARY_HEADS, embed_head, save_dflash, save_library_head
from tests.support.sweeps import sampled
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Request
from thunderloom.domain.sampling import Sampling
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.speculative import drafter_proposer
from thunderloom.engine.speculative.taps import outer_module

EMBEDDED = ["qwen3_5", "qwen3_5_moe", "deepseek_v3", "deepseek_v32", "glm4_moe", "glm4_moe_lite"]
CASES = [
    *(("embedded", name) for name in [*EMBEDDED, "glm_moe_dsa"]),
    *(("apart", name) for name in [*LIBRARY_HEADS, "glm_moe_dsa_shared"]),
    *(("dflash", name) for name in ("qwen3", "qwen3_5", "gemma3_text")),
]
USUAL = [("embedded", "qwen3_5"), ("embedded", "deepseek_v3"), ("apart", "deepseek_v4")]
QWEN_ROPE = {  # mlx-vlm reads only this form
    "rope_parameters": ROPE | {"partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}
}
PROMPT = [(7 * at + 3) % VOCABULARY for at in range(40)]


@pytest.fixture(scope="module")
def tokenizer_info(tokenizer_info_of):
    real = tokenizer_info_of("qwen3")
    small = TokenizerInfo(real.tokenizer, real.defaults, VOCABULARY)
    small.eos_token_ids = frozenset()
    return small


def saved(tmp_path, place, name):
    """The model's folder, the settings that use its drafter, and mlx-vlm's model of that."""
    config = tiny_config(name, **QWEN_ROPE if name.startswith("qwen3_5") else {})
    folder, own = save_model(tmp_path / "model", config), tmp_path / "drafter"
    if place == "embedded":
        embed_head(folder, config)
        return folder, {"speculation": "mtp"}, None
    library = (
        save_dflash(own, config, [0, 2, 5]) if place == "dflash" else save_library_head(own, config)
    )
    return folder, {"speculation": "model", "draft_model": str(own)}, library


def requests():
    """With the same noise for its drafts, even a random drafter is often right when it is hot."""
    hot = {"temperature": 1.5, "top_k": 0, "top_p": 1}
    settings = [hot, hot | {"repetition_penalty": 1.2, "num_sequences": 2}, {"temperature": 0}]
    return [
        Request(prompt=PROMPT[: 40 - 13 * at], sampling=Sampling(max_tokens=14, seed=at, **each))
        for at, each in enumerate(settings)
    ]


@pytest.mark.parametrize(("place", "name"), sampled(CASES, [*USUAL, ("dflash", "qwen3")]))
def test_a_drafter_changes_no_token_alone_or_in_a_batch(
    place, name, tmp_path, tokenizer_info, monkeypatch
):
    folder, tuning, _ = saved(tmp_path, place, name)
    expected = Engine(folder, tokenizer_info, speculation="off").run(*requests())
    always_draft(monkeypatch, 3)
    engine = Engine(folder, tokenizer_info, chunk_tokens=16, concurrency=8, **tuning)
    assert engine.run(requests()[0]) == expected[:1]
    assert 0 < (alone := engine.stats.accepted_tokens) < engine.stats.drafted_tokens
    assert engine.run(*requests()) == expected
    assert engine.stats.accepted_tokens > alone


def drafts_of(engine, monkeypatch, count):
    """Each greedy draft, by the tokens that it continues."""
    proposer, found = engine.proposers[0].proposer, {}
    propose_all = proposer.propose_all

    def watched(requests, count):
        rows = propose_all(requests, count)
        found.update({tuple(requests[0].tokens): rows[0]} if len(rows[0]) > 1 else {})
        return rows

    always_draft(monkeypatch, count)
    monkeypatch.setattr(proposer, "propose_all", watched)
    monkeypatch.setattr(drafter_proposer, "DRAFTER_BACKLOG_TOKENS", 5)
    engine.run(Request(prompt=PROMPT, sampling=Sampling(max_tokens=10, temperature=0)))
    assert len(found) >= 3
    return found


@pytest.mark.parametrize(
    "name", sampled(["qwen3_5", "qwen3_5_moe", "glm_moe_dsa"], usual=["qwen3_5"])
)
def test_a_head_drafts_what_mlx_vlms_does(name, tmp_path, tokenizer_info, monkeypatch):
    folder, tuning, library = saved(tmp_path, "apart", name)
    model = open_model(folder, "whole")
    text = getattr(model, "language_model", model)
    engine = Engine(folder, tokenizer_info, chunk_tokens=16, **tuning)
    for tokens, drafts in drafts_of(engine, monkeypatch, 2).items():
        hidden, following = text.model(mx.array([tokens[:-1]])), list(tokens[1:])
        for _ in drafts:
            library.reset(text)
            last = library._forward_tokens(mx.array([following]), hidden, mx.int32)[:, -1:]
            hidden = mx.concatenate([hidden, last], axis=1)
            following.append(text.lm_head(last).argmax().item())
        expected = following[-len(drafts) :]
        assert drafts == expected


def test_dflash_drafts_what_mlx_vlms_does(tmp_path, tokenizer_info, monkeypatch):
    folder, tuning, library = saved(tmp_path, "dflash", "qwen3")
    model = open_model(folder, "whole")
    engine = Engine(folder, tokenizer_info, chunk_tokens=16, **tuning)
    for tokens, drafts in drafts_of(engine, monkeypatch, 4).items():
        states = [outer_module(model, "embed_tokens")(mx.array([tokens[:-1]]))]
        for layer in model.layers:
            states.append(layer(states[-1], "causal"))
        hidden = mx.concatenate([states[1 + layer] for layer in (0, 2, 5)], axis=-1)
        block = library.draft_block(
            tokens[-1], hidden, library.reset(model), 1 + len(drafts), lambda x: x.argmax(-1)
        )
        assert drafts == block[0].tolist()


def test_qwens_own_checkpoints_store_a_heads_norms_less_one(tmp_path, tokenizer_info):
    config = tiny_config("qwen3_5")
    folder = save_model(tmp_path, config)
    stored = embed_head(folder, config)
    weights = mx.load(str(folder / "model.safetensors"))
    weights |= {name: w.moveaxis(1, 2) for name, w in weights.items() if "conv1d" in name}
    mx.eval(weights)
    mx.save_safetensors(str(folder / "model.safetensors"), weights)
    head = Engine(folder, tokenizer_info).proposers[0].proposer._drafter._head
    assert mx.allclose(head.fusion.hnorm.weight, stored["pre_fc_norm_hidden.weight"] + 1)
    attention = head.model.layers[0].self_attn
    assert mx.allclose(attention.q_norm.weight, stored["layers.0.self_attn.q_norm.weight"] + 1)


def test_a_head_that_cannot_be_loaded_is_an_error_only_if_it_was_asked_for(
    tmp_path, tokenizer_info
):
    config = tiny_config("deepseek_v3")
    folder = save_model(tmp_path, config)
    embed_head(folder, config)
    weights = mx.load(str(folder / "model-head.safetensors"))
    mx.eval(weights)
    del weights["model.layers.6.self_attn.o_proj.weight"]
    mx.save_safetensors(str(folder / "model-head.safetensors"), weights)
    assert describe_folder(folder).own_drafter
    assert [each.is_drafter for each in Engine(folder, tokenizer_info).proposers] == [False]
    with pytest.raises(ThunderloomError, match="cannot draft for"):
        Engine(folder, tokenizer_info, speculation="mtp")
