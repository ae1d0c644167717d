"""Batching, the prefix cache and speculative decoding change no token, with any kind of cache."""

import gc
import random

import mlx.core as mx
import pytest
from mlx_lm.models.cache import make_prompt_cache

from tests.engine.decode_loop import decode
from tests.engine.single_node import Engine, always_draft
from tests.support.architectures import tiny_config
from tests.support.architectures.pool import VOCABULARY
from tests.support.architectures.weights import save_model
from tests.support.sweeps import sampled
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.server import DIALECTS
from thunderloom.domain.request import Request
from thunderloom.domain.sampling import Sampling
from thunderloom.engine.inputs.tokenize import tokenize_request
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.schedule.state import common_prefix_length

KINDS = {"full": "qwen3", "sliding": "gemma3_text", "recurrent": "qwen3_next"}
USUAL = [KINDS["sliding"], KINDS["recurrent"]]  # each has layers of full attention too


@pytest.fixture(scope="module", params=sampled(KINDS.values(), USUAL))
def folder(request, tmp_path_factory):
    return save_model(tmp_path_factory.mktemp(request.param), tiny_config(request.param))


@pytest.fixture(scope="module")
def tokenizer_info(tokenizer_info_of):
    real = tokenizer_info_of("qwen3")
    small = TokenizerInfo(real.tokenizer, real.defaults, VOCABULARY)
    small.eos_token_ids = frozenset()
    return small


def requests(count, longest_reply=14, seed=0):
    """Alternately greedy and seeded, of unequal lengths, with shared prefixes."""
    chance = random.Random(seed)
    opening = chance.choices(range(VOCABULARY), k=90)
    for number in range(count):
        prompt = opening[: chance.choice([0, 30, 90])]
        prompt += chance.choices(range(VOCABULARY), k=chance.choice([1, 5, 20]))
        drawn = {"temperature": 0.8, "seed": number, "repetition_penalty": 1.2}
        settings = drawn if number % 2 else {"temperature": 0}
        length = chance.randint(1 + longest_reply // 4, longest_reply)
        yield Request(prompt=prompt, sampling=Sampling(max_tokens=length, **settings))


def plain(folder, tokenizer_info, request):
    """mlx-lm's model and cache, one token at a time."""
    model = open_model(folder, "plain")
    cache = make_prompt_cache(model)

    def logits_after(tokens, generated):
        return model(mx.array([tokens[-1:] if generated else tokens]), cache=cache)[:, -1]

    ((events, _),) = decode(request, tokenizer_info, logits_after)[1]
    return [event.id for event in events]


def test_batching_and_the_prefix_cache_change_no_token(folder, tokenizer_info):
    asked = list(requests(8))
    expected = [plain(folder, tokenizer_info, request) for request in asked]
    engine = Engine(
        folder, tokenizer_info, block_tokens=16, chunk_tokens=32, concurrency=16, depth=2
    )
    assert engine.run(*asked) == expected
    assert engine.run(*asked) == expected
    assert max(item.prompt_tokens - item.cached_tokens for item in engine.prefills) <= 8


class Oracle:
    """Knows the reply, but gets every seventh token wrong."""

    def __init__(self, tokens):
        self._tokens = [(t + (at % 7 == 0)) % VOCABULARY for at, t in enumerate(tokens)]

    def propose(self, key, tokens, count):
        return self._tokens[len(tokens) :][:count]

    def forget(self, key):
        pass


def test_speculative_decoding_changes_no_token(folder, tokenizer_info, monkeypatch):
    always_draft(monkeypatch, 4)
    for request in requests(2, longest_reply=30, seed=1):
        expected = plain(folder, tokenizer_info, request)
        engine = Engine(folder, tokenizer_info, proposer=Oracle([*request.prompt, *expected]))
        assert engine.run(request) == [expected]
        assert 0 < engine.stats.accepted_tokens < engine.stats.drafted_tokens
        greedy = Sampling(temperature=0, max_tokens=3)
        longer = Request(prompt=(*request.prompt, *expected, 1), sampling=greedy)
        assert engine.run(longer) == [plain(folder, tokenizer_info, longer)]


@pytest.mark.parametrize("folder", ["qwen3"], indirect=True)
def test_decode_speed_is_measured_only_on_a_single_sequence(folder, tokenizer_info):
    (first,) = requests(1, longest_reply=60, seed=1)
    engine = Engine(folder, tokenizer_info, speculation="off")
    engine.run(first, first.model_copy(update={"id": "twin"}))
    assert engine.stats.pace is None
    (tokens,) = engine.run(first)
    assert 0 < engine.stats.pace.context_tokens - len(first.prompt) < len(tokens)
    assert engine.stats.pace.compute_ms.keys() == {"a"}


def agent_turn(messages, number):
    system = [f"x-anthropic-billing-header: cch={number};", "You are a coding agent. " * 10]
    body = {
        "model": "m",
        "max_tokens": 3,
        "system": [{"type": "text", "text": text} for text in system],
        "messages": messages,
        "thinking": {"type": "enabled"},
    }
    return DIALECTS["/v1/messages"].read(body).to_request(Translation())


@pytest.mark.parametrize("name", sampled(KINDS.values(), USUAL))
def test_a_tool_conversation_reuses_its_prefix(name, tokenizer_info_of, tmp_path):
    # Whose template opens reasoning that the next turn drops.
    tokenizer_info = tokenizer_info_of("glm")
    config = tiny_config(name, vocab_size=tokenizer_info.vocab_size)
    engine = Engine(
        save_model(tmp_path, config), tokenizer_info, context_tokens=1536, concurrency=1
    )
    messages, before, reusable, reused = [{"role": "user", "content": "Fix the bug."}], [], 0, 0
    for turn in range(20):
        request = agent_turn(messages, turn)
        tokens = tokenize_request(request, tokenizer_info, 1536).tokens
        engine.run(request)
        reusable += common_prefix_length(before, tokens)
        reused += engine.prefills[0].cached_tokens
        before = tokens
        engine.run(Request(prompt=f"Title number {turn}:", sampling=Sampling(max_tokens=2)))
        call = {"type": "tool_use", "id": f"c{turn}", "name": "read", "input": {"line": turn}}
        result = {"type": "tool_result", "tool_use_id": f"c{turn}", "content": "pass\n" * 8}
        messages += [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ]
    assert reused >= 0.9 * reusable > 4000


def test_memory_stays_flat_over_a_thousand_requests(tokenizer_info, tmp_path):
    config = tiny_config("qwen3", num_hidden_layers=1)
    engine = Engine(
        save_model(tmp_path, config), tokenizer_info, context_tokens=512, block_tokens=16
    )

    def held_after(seeds):
        for seed in seeds:
            engine.run(*requests(20, longest_reply=2, seed=seed))
        gc.collect()
        return mx.get_active_memory(), len(gc.get_objects())

    (early_bytes, early_objects), (late_bytes, late_objects) = map(
        held_after, (range(10), range(10, 50))
    )
    assert late_bytes < early_bytes + 100_000  # the caches of a few requests
    assert late_objects < early_objects + 400
    assert engine.stats.running_kv == 0 < engine.stats.cached_kv <= 1
