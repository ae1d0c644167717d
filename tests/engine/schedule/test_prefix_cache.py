import sys

import pytest

from tests.engine.schedule.simulation import BLOCK, Simulation
from thunderloom.domain.tuning import Tuning
from thunderloom.engine.schedule.kv_cache_manager import CacheCapabilities

TUNING = Tuning(chunk_tokens=16, block_tokens=BLOCK, speculation="off")
SYSTEM = list(range(100, 201))


def cached(simulation, prompt):
    request = simulation.submit(prompt, 1)
    simulation.finish()
    return request.num_cached_tokens


def test_a_shared_prefix_is_cached_once_and_reused_to_the_token():
    simulation = Simulation(TUNING, 2)
    assert [cached(simulation, [*SYSTEM, n, n]) for n in range(5)] == [0] + [len(SYSTEM)] * 4
    assert len(simulation.store.blocks) == len(SYSTEM) // BLOCK + 5


def test_the_prefix_used_longest_ago_goes_first_and_from_its_end():
    simulation = Simulation(TUNING, 2, budget_tokens=140)
    first, second, third = ([number] * 40 for number in (7, 8, 9))
    for prompt in (first, second, first, third):
        cached(simulation, prompt)
    assert 0 < cached(simulation, second) < 39
    assert cached(simulation, third) == 39


@pytest.mark.parametrize(("rewind_limit", "reading"), [(sys.maxsize, 1), (0, 2)])
def test_prompts_that_arrive_together_prefill_their_shared_prefix_once_or_twice(
    rewind_limit, reading
):
    """A state is saved where prompts diverge, which is known only once the second arrives."""
    simulation = Simulation(TUNING, 2, CacheCapabilities(rewind_limit))
    requests = [simulation.submit([*SYSTEM, *[number] * 20], 3) for number in range(5)]
    simulation.finish()
    assert [request.num_cached_tokens for request in requests] == [0] * reading + [len(SYSTEM)] * (
        5 - reading
    )


def test_a_conversation_that_nearly_fills_the_budget_is_still_reused():
    simulation = Simulation(
        TUNING, 2, CacheCapabilities(rewind_limit=0), budget_tokens=len(SYSTEM) + 40
    )
    cached(simulation, SYSTEM)
    assert cached(simulation, [*SYSTEM, 1, 2, 3]) == len(SYSTEM)
    assert cached(simulation, [*SYSTEM, 1, 2, 3, 4, 5]) == len(SYSTEM) + 3


def test_a_state_is_found_in_a_block_that_another_prompt_went_on_to_fill():
    simulation = Simulation(TUNING, 2, CacheCapabilities(rewind_limit=0))
    for ending in (1, 2):
        cached(simulation, [*SYSTEM, *[ending] * 8])
    assert cached(simulation, [*SYSTEM, *[2] * 8]) == len(SYSTEM)


def agent_step(simulation, prompt, starts_turn=False):
    request = simulation.submit(prompt, 1)
    request.system_tokens, request.starts_turn = len(SYSTEM), starts_turn
    simulation.finish()
    return request.num_cached_tokens


def test_the_states_after_a_system_prompt_and_a_users_message_outlast_many_tool_steps():
    simulation = Simulation(TUNING, 2, CacheCapabilities(rewind_limit=0), 2 * len(SYSTEM) + 180)
    asked = [*SYSTEM, *[1] * 20]
    agent_step(simulation, asked, starts_turn=True)
    for step in range(1, 16):
        assert agent_step(simulation, [*asked, *[2, 3, 4] * step]) >= len(asked) - 8
    assert agent_step(simulation, [*asked[:-3], *[5] * 20], starts_turn=True) == len(asked) - 8
    assert agent_step(simulation, [*SYSTEM, *[6] * 20]) == len(SYSTEM)


def test_a_sequence_that_evicts_its_own_prefix_keeps_its_states():
    simulation = Simulation(TUNING, 2, CacheCapabilities(rewind_limit=0), len(SYSTEM) + 60)
    asked = [*SYSTEM, *[1] * 20]
    found = [agent_step(simulation, asked, starts_turn=True) for _ in range(3)]
    assert found == [0, len(asked) - 8, len(asked) - 8]
    assert agent_step(simulation, [*SYSTEM, *[6] * 20]) == len(SYSTEM)
