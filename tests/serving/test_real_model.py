"""SmolLM2 on real workers, against plain mlx-lm."""

import pytest

from tests.support.cluster import STORY, ask, deploy
from tests.support.reference import greedy_tokens
from tests.support.sweeps import sampled
from thunderloom.domain.deployment import Workload
from thunderloom.planner.memory_model.footprint import footprints

PLANS = {
    "alone": "node1:0-29",
    "pipeline": "node1:0-11,node2:12-12,node3:13-29",
    "tensor": "node1*2+node2:0-29",
    "tensor on three": "node1+node2+node3:0-29",
    "hybrid": "node1+node2:0-19,node3:20-29",
    "interleaved": "node1:0-6,node2:7-14,node1:15-22,node2:23-29",
    "interleaved hybrid": "node1+node2:0-4,node3:5-14,node1+node2:15-19,node3:20-29",
}


@pytest.mark.parametrize("kind", sampled(PLANS, ["interleaved hybrid"]))
async def test_any_plan_gives_the_tokens_of_mlx_lm(client, smollm, smollm_folder, kind):
    deployment = await deploy(client, smollm, PLANS[kind])
    count = 8 if "+" in PLANS[kind] else 32  # ranks busy-wait in an all-reduce
    result = await ask(client, deployment, STORY, max_tokens=count)
    assert result.token_ids == greedy_tokens(smollm_folder, STORY, 32)[:count]

    spec = await client.describe(smollm)
    shares = footprints(spec, deployment.plan, Workload())
    for worker in deployment.workers:
        own_weights = shares[worker.node].widened(spec).weight_bytes
        assert worker.weight_bytes == pytest.approx(own_weights, rel=0.02)


async def test_a_chat_on_two_nodes(client, smollm, smollm_folder):
    deployment = await deploy(client, smollm, "node2:0-6,node1:7-29")
    assert {worker.device.dtype for worker in deployment.workers} == {"float32"}
    story = await ask(client, deployment, STORY, max_tokens=32)
    assert story.token_ids == greedy_tokens(smollm_folder, STORY, 32)
    assert (story.finish_reason, story.cached_tokens) == ("max_tokens", 0)

    # The next turn prefills only its new tokens.
    turns = (STORY, story.text, "Go on.")
    warm = await ask(client, deployment, *turns, max_tokens=6)
    assert warm.cached_tokens >= story.prompt_tokens + 31

    # Each of these characters takes several tokens, and none may arrive in pieces.
    echo = await ask(client, deployment, "Say 雷霆", "雷霆", "Say 雷霆", max_tokens=12)
    assert echo.text.startswith("雷霆")
    assert echo.tokens[0] == ""
    assert not any("\ufffd" in piece for piece in echo.tokens)
    assert echo.finish_reason == "end_of_sequence"

    # Another conversation in between does not evict this one's cached prefix.
    again = await ask(client, deployment, *turns, max_tokens=6)
    assert again.cached_tokens == again.prompt_tokens - 1
    assert again.token_ids == warm.token_ids
