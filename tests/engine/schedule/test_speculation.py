import random
import sys

import pytest

from tests.engine.schedule.simulation import Simulation, plain_reply
from thunderloom.domain.tuning import Tuning
from thunderloom.engine.schedule.kv_cache_manager import CacheCapabilities
from thunderloom.engine.schedule.speculation import ProposerConfig
from thunderloom.planner.prediction.drafts import expected_tokens

PASSAGE = list(range(200))


def copying(history):
    return PASSAGE[(len(history) + 1) % len(PASSAGE)] if len(history) % 70 else 999


def inventing(history):
    return hash(tuple(history)) % 6  # so few that prompt lookup always proposes something


def run(model, step_ms=lambda output: 1.0, rewind_limit=sys.maxsize, **settings):
    simulation = Simulation(
        Tuning(speculation="lookup", **settings), 3, CacheCapabilities(rewind_limit), model=model
    )
    simulation.step_ms = step_ms
    request = simulation.submit([*PASSAGE, 0], 190)
    simulation.finish()
    assert simulation.replies[request] == plain_reply([*PASSAGE, 0], 190, model)
    return [output for output in simulation.scheduler_outputs if output.logit_columns]


@pytest.mark.parametrize("rewind_limit", [sys.maxsize, 0])
def test_a_copy_takes_few_steps_even_with_caches_that_cannot_be_trimmed(rewind_limit):
    assert len(run(copying, rewind_limit=rewind_limit)) < 190 / 4


@pytest.mark.parametrize("rewind_limit", [sys.maxsize, 0])
def test_the_rows_of_a_batch_are_drafted_for_together(rewind_limit):
    capabilities = CacheCapabilities(rewind_limit, retracts=True)
    simulation = Simulation(Tuning(speculation="lookup"), 1, capabilities, model=copying)
    prompts = [[*PASSAGE, *PASSAGE[:length]] for length in (1, 20, 45)]
    requests = [simulation.submit(prompt, 150) for prompt in prompts]
    simulation.finish()
    for request, prompt in zip(requests, prompts, strict=True):
        assert simulation.replies[request] == plain_reply(prompt, 150, copying)
    outputs = [output for output in simulation.scheduler_outputs if output.logit_columns]
    assert len(outputs) < 150 / 2
    assert any(output.num_draft_tokens and output.step.tokens[2:] for output in outputs)


def test_only_zero_bubble_drafts_on_top_of_drafts_in_flight():
    def follow_ons(schedule):
        outputs = run(copying, schedule=schedule)
        return sum(output.num_draft_tokens == len(output.logit_columns) for output in outputs)

    assert follow_ons("zero-bubble") > 0 == follow_ons("one-in-one-out")


def test_drafting_stops_when_drafts_are_rejected():
    outputs = run(
        inventing,
        step_ms=lambda output: 1.5 if output.num_draft_tokens else 1.0,
    )
    assert sum(output.num_draft_tokens > 0 for output in outputs[-100:]) <= 5


def test_drafting_stops_when_wide_steps_cost_more_than_they_save():
    outputs = run(copying, step_ms=lambda output: 1.0 + 3 * output.num_draft_tokens)
    assert sum(output.num_draft_tokens > 0 for output in outputs[-100:]) <= 5


class Head:
    """Knows that `counting` counts, but is right about only this share of the positions."""

    def __init__(self, share):
        self.share, self.passes = share, 0

    def propose_all(self, requests, count):
        self.passes += count
        places = [range(len(each.tokens), len(each.tokens) + count) for each in requests]
        return [[at * (random.Random(at).random() < self.share) for at in row] for row in places]

    def forget(self, key):
        pass


def counting(history):
    return len(history)


def speed_up(share, tokens=600):
    """A pass of the head takes a seventh of a step, and times vary by a tenth."""
    head, chance = Head(share), random.Random(0)
    drafter = ProposerConfig(head, 0.7, 4, counts=(1, 2, 3), is_drafter=True)
    capabilities = CacheCapabilities(rewind_limit=0, retracts=True)
    simulation = Simulation(Tuning(), 2, capabilities, model=counting, drafter=drafter)
    simulation.step_ms = lambda output: (1 + output.num_draft_tokens / 5) * chance.gauss(1, 0.1)
    simulation.submit([0], tokens)
    simulation.finish()
    widths = [each.num_draft_tokens for each in simulation.scheduler_outputs if each.logit_columns]
    return tokens / (len(widths) + sum(widths) * (1 / 5 - 1 / 7) + head.passes / 7)


def test_a_good_head_gains_nearly_all_that_it_could_and_a_useless_one_costs_little():
    best = max(expected_tokens(0.75, count) / (1 + count / 5) for count in (1, 2, 3))
    assert speed_up(0.75) > 0.9 * best
    assert speed_up(0) > 0.99
    assert speed_up(0, tokens=100) > 0.97
