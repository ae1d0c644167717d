"""Tuning flags change only what they name."""

import pytest

from thunderloom.cli.commands.tuning_flags import read_tuning
from thunderloom.domain.engine_summary import describe_engine_stats, describe_tuning
from thunderloom.domain.metrics import EngineStats
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.tuning import Compression, Tuning

RUNNING = Tuning(
    depth=3,
    kv_bits=8,
    speculation="model",
    draft_model="org/small",
    compression=Compression(kind="top-k", amount=0.5),
)


@pytest.mark.parametrize(
    ("flags", "changes"),
    [
        ({}, {}),
        ({"depth": "3", "draft_model": "https://hf.co/org/small"}, {}),
        ({"depth": "auto", "kv_bits": "off"}, {"depth": None, "kv_bits": None}),
        ({"speculation": "lookup"}, {"speculation": "lookup", "draft_model": None}),
        ({"compression": "random-k"}, {"compression": Compression(kind="random-k", amount=0.5)}),
    ],
)
def test_what_is_not_named_is_kept(flags, changes):
    assert read_tuning(**flags).over(RUNNING) == RUNNING.model_copy(update=changes)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"depth": "deep"}, "--depth cannot be 'deep'. It must be a whole number or auto."),
        ({"kv_bits": "5"}, "--kv-bits cannot be '5'. It must be 8 or 4."),
        ({"compression": "top-k", "compression_amount": 2}, "--compression-amount cannot be"),
        ({"compression": "8-bit", "compression_amount": 0.5}, "applies only to top-k"),
        ({"speculation": "model"}, "Name one with --draft-model"),
        ({"speculation": "off", "draft_model": "org/small"}, "Leave out one"),
    ],
)
def test_a_bad_value_names_its_flag(flags, message):
    with pytest.raises(ThunderloomError, match=message) as refusal:
        read_tuning(**flags)
    assert not refusal.value.is_fault


def test_only_unusual_settings_and_measured_figures_are_described():
    assert describe_tuning(Tuning()) == describe_engine_stats([]) == []
    assert describe_tuning(RUNNING)[2:] == ["drafts from small", "top-k compression at 0.5"]
    fresh = EngineStats(leader="a", running=2, waiting=1, running_kv=0.5)
    assert describe_engine_stats([fresh]) == ["2 running, 1 waiting", "KV 50% used, 0% cached"]
    used = EngineStats(leader="b", busy_ms=10, compute_ms=8, drafted_tokens=4, accepted_tokens=3)
    assert describe_engine_stats([fresh, used])[2:] == [
        "bubble ratio 20%",
        "75% of drafts accepted",
    ]
