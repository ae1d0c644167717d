"""Each setting against its definition, written out plainly in numpy."""

from functools import partial

import mlx.core as mx
import numpy as np
import pytest

from thunderloom.domain.sampling import Sampling
from thunderloom.engine.sampling.filters import MAX_SORTED, Filters, filtered
from thunderloom.engine.sampling.logits_processors import LogitsProcessors
from thunderloom.engine.sampling.sampler import Draw, model_defaults, sample_tokens, with_defaults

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


def spread(row, width):
    """The row at scattered ids of a wider vocabulary, whose other tokens are impossible."""
    ids = np.sort(np.random.default_rng(1).choice(width, len(row), replace=False))
    wide = np.full(width, -np.inf, np.float32)
    wide[ids] = row
    return wide, ids


def kept(row, width=40, **settings):
    wide, ids = spread(row, width)
    left = filtered(mx.array(wide[None]), Filters.of(Sampling(temperature=1, **settings)))
    return set(np.flatnonzero(np.isfinite(left[0])[ids]))


def sampled(rows, samplings, names):
    draws = [Draw(Filters.of(each), str(name)) for each, name in zip(samplings, names, strict=True)]
    return np.array(sample_tokens(mx.array(rows), draws)[0])


@pytest.mark.parametrize("width", [40, MAX_SORTED + 1])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_filter_keeps_what_its_definition_does(name, width):
    for row in ROWS if width == 40 else ROWS[::5]:
        for value in (1, 7, 1000) if name == "top_k" else (1e-60, 0.02, 0.3, 0.9):
            expected = DEFINITIONS[name](softmax(row), value)
            assert kept(row, width, **{name: value}) == expected, value


def test_each_filter_sees_what_the_ones_before_it_left():
    values = {"top_k": 30, "top_p": 0.95, "min_p": 0.02, "typical_p": 0.9}
    values |= {"epsilon_cutoff": 0.02, "eta_cutoff": 0.04}
    for row in ROWS:
        left = np.arange(len(row))
        for name, value in values.items():
            left = left[sorted(DEFINITIONS[name](softmax(row[left]), value))]
        assert kept(row, **values) == set(left)


SETTINGS = [
    {"temperature": 0},
    {"temperature": 2},
    {"temperature": 0.7, "top_k": 5},
    {"temperature": 2, "top_k": 12, "top_p": 0.8},
    {"temperature": 1.5, "top_p": 0.5},
    {"temperature": 2, "top_p": 0.9, "min_p": 0.2},
    {"temperature": 2, "top_p": 0.9, "typical_p": 0.5},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_draws_follow_the_tempered_and_filtered_probabilities(settings):
    count, filters = 4000, dict(settings)
    row = ROWS[2] / max(filters.pop("temperature"), 1e-9)
    left = sorted(kept(row, **filters))
    wide, ids = spread(ROWS[2], 450)
    tokens = sampled(np.tile(wide, (count, 1)), [Sampling(**settings)] * count, range(count))
    assert set(tokens) <= set(ids[left])
    found, expected = np.bincount(tokens, minlength=450)[ids[left]] / count, softmax(row[left])
    assert (abs(found - expected) <= 4 * np.sqrt(expected / count)).all()


def test_a_row_gets_the_same_token_in_any_batch_and_after_rounding():
    samplings = [Sampling(**settings) for settings in SETTINGS] * 2
    generator, names = np.random.default_rng(0), range(len(samplings))
    rows = 3 * generator.standard_normal((len(samplings), MAX_SORTED + 100), np.float32)
    together = sampled(rows, samplings, names)
    rounded = rows + 1e-6 * generator.standard_normal(rows.shape, np.float32)
    assert list(together) == [sampled(rounded[[at]], [samplings[at]], [at])[0] for at in names]
    assert together[0] == rows[0].argmax()
    assert together[2] in np.argsort(-rows[2])[:5]


def test_no_setting_sorts_the_vocabulary_or_draws_for_each_token(monkeypatch):
    widths = []

    def watched(call, array, *args, **kwargs):
        widths.append(array.shape[-1] if array.ndim else 1)
        return call(array, *args, **kwargs)

    for name in ("argsort", "sort", "argpartition", "partition", "log"):
        monkeypatch.setattr(mx, name, partial(watched, getattr(mx, name)))
    samplings = [Sampling(**each) for each in [*SETTINGS, {"temperature": 1, "top_k": 9000}]]
    rows = np.random.default_rng(0).standard_normal((len(samplings), 20_000), np.float32)
    sampled(rows, samplings, range(len(samplings)))
    assert 0 < max(widths) < 1000


@pytest.mark.parametrize("width", [40, MAX_SORTED + 1])
def test_a_row_with_nan_is_flagged_and_spoils_no_other(width):
    rows = np.tile(spread(ROWS[0], width)[0], (2, 1))
    rows[0, 3] = np.nan
    for settings in SETTINGS:
        draw = Draw(Filters.of(Sampling(**settings)), "0")
        tokens, has_nan = sample_tokens(mx.array(rows), [draw, draw])
        assert has_nan.tolist() == [True, False]
        assert tokens.max() < width
        assert tokens[1] == sample_tokens(mx.array(rows[1:]), [draw])[0][0]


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
