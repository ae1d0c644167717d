"""Verdicts for the list of models, on simulated clusters."""

from functools import cache

from tests.support.simulated_clusters import macs
from thunderloom.domain.node import Load
from thunderloom.domain.units import GB
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.planner.fit import fit_of

described = cache(describe_for_planning)
SMALL, LARGE = ("M4 Pro", 24), ("M2 Ultra", 64)


def changed(status, **changes):
    return status.model_copy(update={"nodes": (status.nodes[0].model_copy(update=changes),)})


def test_the_verdict_counts_the_fewest_macs_and_prefers_this_one():
    cluster = macs(mini=SMALL, Studio=LARGE)
    assert fit_of(described("qwen3-4b"), cluster).verdict == "Fits this Mac"
    assert fit_of(described("qwen3-30b-a3b"), cluster).verdict == "Fits Studio"
    assert fit_of(described("qwen3-30b-a3b", "16"), cluster).verdict == "Needs 2 Macs"


def test_the_shortfall_is_the_memory_that_would_make_it_fit():
    spec, alone = described("llama-3.3-70b"), macs(mini=SMALL)
    fit = fit_of(spec, alone)
    assert (fit.verdict[-8:], fit.macs_wanted, fit.prediction) == ("GB short", 3, None)
    enough = alone.nodes[0].usable_bytes + fit.short_bytes
    assert fit_of(spec, changed(alone, usable_bytes=enough)).fits
    assert not fit_of(spec, changed(alone, usable_bytes=enough - 1)).fits
    assert fit_of(spec, macs(a=SMALL, b=SMALL, c=SMALL)).verdict == "Needs 3 Macs"


def test_another_mac_lengthens_the_context():
    spec = described("llama-3.1-8b")
    one, two = fit_of(spec, macs(a=SMALL)), fit_of(spec, macs(a=SMALL, b=SMALL))
    assert 8192 < one.longest_context < two.longest_context <= spec.max_context
    assert one.prediction.decode_tokens_per_second > 10


def test_other_apps_count_and_other_models_do_not():
    spec, alone = described("llama-3.1-8b"), macs(a=SMALL)
    assert fit_of(spec, changed(alone, reserved_bytes={"other": 15 * GB})) == fit_of(spec, alone)
    assert not fit_of(spec, changed(alone, load=Load(available_bytes=2 * GB))).fits
