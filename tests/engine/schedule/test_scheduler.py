import sys
from itertools import groupby, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.schedule.simulation import BLOCK, Simulation, plain_reply, tunings
from tests.support.specs import make_spec
from thunderloom.domain.deployment import Workload
from thunderloom.domain.tuning import Tuning
from thunderloom.engine.schedule.chunk_sizer import ChunkSizer
from thunderloom.engine.schedule.kv_cache_manager import CacheCapabilities
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.planner.prediction.chunk_costs import ChunkCosts

OPENINGS = [[], [0, 1, 2, 3, 4] * 3, [4] * 70]
prompts = st.builds(
    list.__add__, st.sampled_from(OPENINGS), st.lists(st.integers(0, 4), min_size=1, max_size=10)
)
# Each request, the steps that pass before the next, and whether it is then cancelled.
arrivals = st.lists(
    st.tuples(prompts, st.integers(1, 40), st.integers(0, 25), st.sampled_from([0, 0, 0, 1])),
    max_size=9,
)
all_capabilities = st.builds(
    CacheCapabilities,
    rewind_limit=st.sampled_from([sys.maxsize, 0, 40]),
    batches=st.sampled_from([True, True, False]),
    resumes=st.sampled_from([True, True, False]),
    retracts=st.booleans(),
)


def tuned(**settings):
    return Tuning(**{"chunk_tokens": 8, "block_tokens": BLOCK, "speculation": "off"} | settings)


def kinds(simulation):
    outputs = (output for output in simulation.scheduler_outputs if output.scheduled_requests)
    return "".join("a" if output.logit_columns else "r" for output in outputs)


@settings(max_examples=300)
@given(tunings, st.integers(1, 4), all_capabilities, st.sampled_from([160, 400, 10**6]), arrivals)
def test_every_reply_is_the_plain_one_within_the_budget_and_nothing_leaks(
    tuning, stages, capabilities, budget_tokens, arrivals
):
    simulation, expected = Simulation(tuning, stages, capabilities, budget_tokens), {}
    for prompt, count, steps, cancelled in arrivals:
        request = simulation.submit(prompt, count)
        for _ in range(steps):
            simulation.tick()
            assert len(simulation.scheduler.kv_manager.requests) <= tuning.batch_limit
        if cancelled:
            simulation.cancel(request)
        expected[request] = plain_reply(
            prompt, len(simulation.replies[request]) if cancelled else count
        )
    simulation.finish()
    assert simulation.replies == expected
    assert not simulation.store.caches
    kept_tokens = simulation.scheduler.kv_manager.cached_fraction * budget_tokens
    assert simulation.store.held_tokens == pytest.approx(kept_tokens)


@settings(max_examples=40)
@given(tunings, st.integers(1, 4))
def test_endless_short_requests_starve_no_long_one(tuning, stages):
    simulation = Simulation(tuning, stages, budget_tokens=300)
    long = simulation.submit([1, 2] * 60, 30)
    for number in range(3000):
        if long not in simulation.unfinished:
            break
        if len(simulation.unfinished) < 10:
            simulation.submit([number, 3, 4], 5)
        simulation.tick()
    assert len(simulation.replies[long]) == 30


def test_requests_that_outgrow_the_budget_are_preempted_and_lose_nothing():
    simulation = Simulation(tuned(), 2, budget_tokens=600)
    requests = [simulation.submit([number] * 5, 400) for number in range(4)]
    simulation.finish()
    assert simulation.scheduler.admission.preemptions
    assert [simulation.replies[t] for t in requests] == [
        plain_reply([n] * 5, 400) for n in range(4)
    ]


@pytest.mark.parametrize(("schedule", "chunks"), [("one-in-one-out", 1), ("zero-bubble", 3)])
def test_a_long_prefill_never_blocks_decode_and_may_fill_idle_stages(schedule, chunks):
    simulation = Simulation(tuned(schedule=schedule), 4)
    simulation.submit([1], 100)
    simulation.tick()
    simulation.submit([2] * 200, 1)
    simulation.finish()
    assert max(len(list(run)) for kind, run in groupby(kinds(simulation)) if kind == "r") == chunks


@pytest.mark.parametrize(
    ("settings", "in_flight"),
    [({}, [2, 2, 2, 2]), ({"schedule": "fill-drain"}, [2, 1, 0, 2]), ({"depth": 2}, [1, 1, 1, 1])],
)
def test_a_prompts_chunks_overlap_as_the_schedule_says(settings, in_flight):
    simulation = Simulation(tuned(**settings), 3)
    simulation.submit([2] * 200, 1)
    assert [simulation.tick() and len(simulation.out) for _ in in_flight] == in_flight


@pytest.mark.parametrize("stages", [1, 2, 4])
def test_many_decodes_settle_into_a_micro_batch_for_each_stage(stages):
    simulation = Simulation(tuned(), stages)
    for number in range(32):
        simulation.submit([number, 1, 2], 200)
    for _ in range(200):
        simulation.tick()
    sizes = [len(batch.requests) for batch in simulation.scheduler.kv_manager.batches]
    assert sum(sizes) == 32
    assert stages <= len(sizes) <= 1.5 * stages
    assert not any(output.step.operations for output in simulation.scheduler_outputs[-20:])


def test_short_sequences_are_not_padded_to_a_very_long_one():
    simulation = Simulation(tuned(chunk_tokens=5000), 1)
    requests = [simulation.submit([n] * length, 50) for n, length in enumerate([5000, 3, 3, 3])]
    for _ in range(30):
        simulation.tick()
    beside_long = next(
        b.requests for b in simulation.scheduler.kv_manager.batches if requests[0] in b.requests
    )
    assert len(beside_long) <= 2


def test_chunks_are_sized_to_overlap_and_shrink_beside_decodes():
    def size(stages, prompt_tokens, position=0, others_decode=False):
        sizer = ChunkSizer(None, stages, ChunkCosts(make_spec(), Workload()))
        sizer.observe(1, 0, 16.0)
        sizer.observe(128, 0, 16.0 + 128)
        return sizer.size(prompt_tokens, position, others_decode)

    assert (size(1, 1024), size(2, 1024), size(5, 1024), size(2, 4096)) == (1024, 128, 64, 256)
    assert size(1, 1024, others_decode=True) == 64
    sizes = [size(1, 8000, position) for position in range(0, 8000, 500)]
    assert all(earlier >= later >= 256 for earlier, later in pairwise(sizes))
    assert sizes[-1] == 256


def test_a_latent_caches_expansion_is_a_cost_of_the_chunk_and_makes_it_longer():
    costs = ChunkCosts(describe_for_planning("deepseek-v3"), Workload(context_tokens=131_072))
    sizer, position = ChunkSizer(None, 1, costs), 25_000
    sizer.observe(1, position, 50.0)
    sizer.observe(16, position, 3000.0)  # nearly all of it for the expansion
    assert sizer.size(50_000, position, others_decode=False) == 2048
    assert 256 <= sizer.size(50_000, position, others_decode=True) <= 512


def test_short_prompts_are_prefilled_together():
    simulation = Simulation(tuned(chunk_tokens=128), 2)
    for number in range(16):
        simulation.submit([number] * (15 + number % 3), 1)
    simulation.finish()
    assert kinds(simulation).count("r") <= 6
