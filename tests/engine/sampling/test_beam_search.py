"""Beam search on a tiny model of four tokens, of which 2 ends a reply."""

from functools import cache
from itertools import product

import mlx.core as mx
import mlx.nn as nn
import pytest

from tests.engine.decode_loop import decode
from tests.support.architectures import tiny_config, tiny_model
from thunderloom.client import Request, Sampling
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo

END, LENGTH = 2, 3


@cache
def model():
    return tiny_model(tiny_config("llama", vocab_size=4, num_hidden_layers=3, layer_types=None))


@cache
def logits(tokens):
    return model()(mx.array([tokens]))[:, -1]


def score(prompt, reply, length_penalty):
    steps = (nn.log_softmax(logits(prompt + reply[:n]))[0, t].item() for n, t in enumerate(reply))
    return sum(steps) / len(reply) ** length_penalty


@pytest.fixture
def search(tokenizer_info_of):
    full = tokenizer_info_of("strict")
    tokenizer_info = TokenizerInfo(full.tokenizer, full.defaults, vocab_size=4)

    def run(prompt, logits=logits, **settings):
        request = Request(prompt=prompt, sampling=Sampling(**{"max_tokens": LENGTH} | settings))
        _, sequences = decode(request, tokenizer_info, lambda tokens, _: logits(tuple(tokens)))
        return [tuple(event.id for event in events) for events, _ in sequences]

    return run


@pytest.mark.parametrize("length_penalty", [0, 1, 2])
@pytest.mark.parametrize("prompt", [(0, 1), (3, 3, 1), (1,)])
def test_enough_beams_find_what_brute_force_does(search, prompt, length_penalty):
    every = {r[: r.index(END) + 1] if END in r else r for r in product(range(4), repeat=LENGTH)}
    ranked = sorted(every, key=lambda reply: -score(prompt, reply, length_penalty))
    assert (
        search(prompt, num_beams=16, num_sequences=8, length_penalty=length_penalty) == ranked[:8]
    )


def test_two_beams_escape_a_first_token_that_leads_nowhere(search):
    odds = {(3,): [50, 40, 1, 9], (3, 0): [26, 25, 24, 25], (3, 1): [4, 4, 2, 90]}

    def table(tokens):
        return mx.log(mx.array([odds[tokens]]))

    assert search((3,), table, max_tokens=2, temperature=0) == [(0, 0)]
    assert search((3,), table, max_tokens=2, num_beams=2) == [(1, 3)]


def test_early_stopping_settles_for_the_first_replies_to_end(search):
    settings = {"num_beams": 2, "max_tokens": 12, "length_penalty": 3, "logit_bias": {END: 1.5}}
    lengths = [
        [len(search(prompt, early_stopping=early, **settings)[0]) for early in (True, False)]
        for prompt in product((0, 1, 3), repeat=2)
    ]
    assert all(early <= patient for early, patient in lengths)
    assert any(early < patient for early, patient in lengths)
