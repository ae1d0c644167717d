"""Each setting against its definition, written out plainly in numpy."""

import mlx.core as mx
import numpy as np
import pytest

from thunderloom.domain.sampling import Sampling
from thunderloom.engine.sampling.logits_processors import LogitsProcessors
from thunderloom.engine.sampling.sampler import Sampler, filtered, model_defaults, with_defaults

ROWS = np.random.default_rng(0).standard_normal((6, 40)) * np.linspace(0.5, 4, 6)[:, None]


def softmax(logits):
    return np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()


def entropy(p):
    return -(p * np.log(p)).sum()


def until_mass(p, order, mass):
    return set(order[: np.searchsorted(np.cumsum(p[order]), mass) + 1])


def at_least(p, floor):
    return {*np.flatnonzero(p >= floor), p.argmax()}


DEFINITIONS = {
    "top_k": lambda p, k: set(np.argsort(-p)[:k]),
    "top_p": lambda p, mass: until_mass(p, np.argsort(-p), mass),
    "min_p": lambda p, fraction: at_least(p, fraction * p.max()),
    "typical_p": lambda p, mass: until_mass(p, np.argsort(abs(-np.log(p) - entropy(p))), mass),
    "epsilon_cutoff": at_least,
    "eta_cutoff": lambda p, eta: at_least(p, min(eta, np.sqrt(eta) * np.exp(-entropy(p)))),
}


def kept(row, **settings):
    return set(np.flatnonzero(np.isfinite(filtered(mx.array(row[None]), Sampling(**settings))[0])))


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_filter_keeps_what_its_definition_does(name):
    for row in ROWS:
        for value in (1, 7, 1000) if name == "top_k" else (1e-9, 0.02, 0.3, 0.9):
            assert kept(row, **{name: value}) == DEFINITIONS[name](softmax(row), value), value


def test_each_filter_sees_what_the_ones_before_it_left():
    values = {"top_k": 30, "top_p": 0.95, "min_p": 0.02, "typical_p": 0.9}
    values |= {"epsilon_cutoff": 0.02, "eta_cutoff": 0.04}
    for row in ROWS:
        left = np.arange(len(row))
        for name, value in values.items():
            left = left[sorted(DEFINITIONS[name](softmax(row[left]), value))]
        assert kept(row, **values) == set(left)


@pytest.mark.parametrize("temperature", [0, 0.5, 2])
def test_draws_follow_the_tempered_probabilities(temperature):
    logits, sampler = (
        np.log([0.05, 0.5, 0.3, 0.15]),
        Sampler(Sampling(temperature=temperature, seed=0)),
    )
    draws = [sampler.sample(mx.array(logits[None]), 0, position).item() for position in range(2000)]
    expected = softmax(logits / max(temperature, 1e-9))
    assert np.bincount(draws, minlength=4) / 2000 == pytest.approx(expected, abs=0.035)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"logit_bias": {1: 0.5, 4: -3}}, [2, -1.5, 4, -4, -2]),
        ({"repetition_penalty": 2}, [1, -2, 2, -8, 1]),
        ({"frequency_penalty": 0.1}, [2, -2, 1, -4.1, 1]),
        ({"presence_penalty": 0.5}, [2, -2, 3.5, -4.5, 1]),
        ({"min_tokens": 32}, [2, -2, 4, -4, -1e9]),
        ({"min_tokens": 31}, [2, -2, 4, -4, 1]),
    ],
)
def test_bias_and_penalties_match_their_definitions(settings, expected):
    logits, reply = mx.array([[2.0, -2, 4, -4, 1]]), [3, *[2] * 30]
    processed = LogitsProcessors(Sampling(**settings), prompt=[0, 0], eos_token_ids={4}).apply(
        logits, reply
    )
    assert processed[0].tolist() == pytest.approx(expected, abs=1e-4)
    assert logits[0].tolist() == [2, -2, 4, -4, 1]


def test_a_request_wins_over_the_model_and_the_model_over_the_fallback():
    defaults = model_defaults({"temperature": 0.6, "top_k": -1, "repetition_penalty": 1.1})
    settings = with_defaults(Sampling(repetition_penalty=1), defaults)
    assert (settings.temperature, settings.top_k, settings.top_p) == (0.6, 50, 0.9)
    assert settings.repetition_penalty == 1
    assert model_defaults({"do_sample": False, "temperature": 0.6}).temperature == 0
