"""Speculative decoding with a draft model, on real nodes."""

import asyncio
import os
import shutil
import signal

import pytest

from tests.support.answers import Answer
from tests.support.architectures import tiny_config
from tests.support.architectures.weights import save_model
from tests.support.cluster import STORY, ask, deploy, until
from tests.support.drafters import embed_head, save_dflash
from tests.support.reference import greedy_tokens
from tests.support.sweeps import sampled
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.tuning import Tuning


def drafted_by(model):
    return Tuning(speculation="model", draft_model=str(model))


async def test_a_draft_model_changes_no_token(client, tiny_model):
    plan = "node1:0-2,node2:3-5"
    deployment = await deploy(client, tiny_model, plan, tuning=drafted_by(tiny_model))
    result = await ask(client, deployment, STORY, max_tokens=24)
    assert result.token_ids == greedy_tokens(tiny_model, STORY, 24)
    await until(client, lambda s: any(t.accepted_tokens for t in s.deployments[0].tallies))


async def test_a_missing_draft_model_starts_nothing(client, tiny_model, tmp_path):
    with pytest.raises(ThunderloomError, match="The draft model cannot be used"):
        await deploy(client, tiny_model, tuning=drafted_by(tmp_path / "missing"))
    assert not (await client.status()).deployments


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory, tiny_model):
    """A recurrent model with its MTP head inside, and a DFlash drafter for it."""
    config = tiny_config("qwen3_5", vocab_size=49152, max_position_embeddings=8192)
    folder = save_model(tmp_path_factory.mktemp("hybrid") / "model", config)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(tiny_model / name, folder)
    embed_head(folder, config)
    save_dflash(folder.parent / "dflash", config, taps=[0, 2, 5])
    return folder


@pytest.mark.parametrize("drafter", sampled(["mtp", "dflash"], usual=["mtp"]))
async def test_a_drafter_changes_no_token_through_a_move_and_a_recovery(client, hybrid, drafter):
    tuning = Tuning() if drafter == "mtp" else drafted_by(hybrid.parent / "dflash")
    hot = {"temperature": 3, "top_k": 0, "top_p": 1, "seed": 1}  # a random drafter is then right

    async def move(plan):
        deployment = await deploy(client, hybrid, plan, tuning=tuning, concurrency=2)
        await asyncio.gather(*(answer.more(12) for answer in answers))
        return deployment

    answers = []
    first = await move("node1:0-1,node2:2-5")
    answers += [Answer(client, first, STORY, **hot), Answer(client, first, "Hello")]
    await move("node1:0-1,node2:2-5")
    moved = await move("node1:0-3,node2:4-5")
    await until(client, lambda s: any(t.accepted_tokens for t in s.deployments[0].tallies))
    os.kill(moved.workers[0].pid, signal.SIGKILL)
    await asyncio.gather(*(answer.until(lambda a=answer: a.interruptions) for answer in answers))
    await asyncio.gather(*(answer.more(12) for answer in answers))
    await move("node1:0-2,node2+node3:3-5")
    await until(client, lambda s: any(t.drafted_tokens for t in s.deployments[0].tallies))
    results = [await answer.end() for answer in answers]

    plain = await deploy(client, hybrid, "node1:0-5", tuning=Tuning(speculation="off"))
    for answer, result in zip(answers, results, strict=True):
        sampling = answer.request.sampling.model_dump(exclude_unset=True)
        count = dict.fromkeys(("min_tokens", "max_tokens"), len(result.token_ids))
        again = await ask(client, plain, answer.message, **sampling | count)
        assert again.token_ids == result.token_ids
