"""One config's trial: `models check` refuses it, or two nodes answer as the whole model does."""

from typing import Literal, NamedTuple

import mlx.core as mx
import numpy as np
from mlx_lm.models.cache import make_prompt_cache
from typer.testing import CliRunner

from tests.real_configs.shrink import END_TOKEN, LAYERS
from tests.support.architectures.weights import describe_folder
from tests.support.cluster import deploy, stop_all
from tests.support.split_checkpoints import opened
from thunderloom.cli.main import app
from thunderloom.domain.model_check import ModelCheck
from thunderloom.domain.plan import Plan, Stage
from thunderloom.domain.request import Request, Token
from thunderloom.domain.sampling import Sampling

PROMPT = tuple(np.random.default_rng(0).integers(0, END_TOKEN, 136).tolist())  # past a 128 window
REPLY_TOKENS = 8
TOLERANCE = 2e-3


class Outcome(NamedTuple):
    status: Literal["ran", "refused", "failed"]
    detail: str


async def trial(folder, client):
    """Without a client, it only checks that the whole model runs."""
    command = ["models", "check", str(folder), "--json"]
    printed = CliRunner().invoke(app, command, catch_exceptions=False).stdout
    if not (check := ModelCheck.model_validate_json(printed)).loads:
        return Outcome("refused", check.problems[0].cause)
    tokens, logprobs = _whole(folder)
    if not np.isfinite(logprobs).all():
        return Outcome("failed", f"the whole model gave the log-probabilities {logprobs}")
    if client is None:
        return Outcome("ran", "whole")
    cut, split_tokens, split_logprobs = await _on_two_nodes(folder, client)
    if split_tokens != tokens or not np.allclose(split_logprobs, logprobs, rtol=0, atol=TOLERANCE):
        return Outcome("failed", f"{split_tokens} {split_logprobs}, and whole {tokens} {logprobs}")
    return Outcome("ran", f"cut at layer {cut}")


def _whole(folder):
    """Greedy tokens and their log-probabilities, in float32 as on a CPU node."""
    model = opened(folder)
    model.set_dtype(mx.float32)
    cache, fed, tokens, logprobs = make_prompt_cache(model), PROMPT, [], []
    for _ in range(REPLY_TOKENS):
        logits = model(mx.array([fed]), cache=cache)[0, -1]
        scores = np.array(logits - mx.logsumexp(logits))
        scores[END_TOKEN] = -np.inf
        fed = [int(scores.argmax())]
        tokens += fed
        logprobs.append(float(scores.max()))
    return tokens, logprobs


async def _on_two_nodes(folder, client):
    allowed = set(range(1, LAYERS)) - describe_folder(folder).splitting.forbidden_cuts
    cut = min(allowed, key=lambda cut: abs(cut - LAYERS / 2))
    plan = Plan.of(Stage.on("node1", 0, cut - 1), Stage.on("node2", cut, LAYERS - 1))
    sampling = Sampling(temperature=0, logprobs=0, min_tokens=REPLY_TOKENS, max_tokens=REPLY_TOKENS)
    try:
        deployment = await deploy(client, folder, plan, context_tokens=256)
        events = client.generate(deployment.id, Request(prompt=PROMPT, sampling=sampling))
        tokens = [event async for event in events if isinstance(event, Token)]
    finally:
        await stop_all(client)
    return cut, [token.id for token in tokens], [token.logprob.logprob for token in tokens]
