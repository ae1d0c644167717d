"""The architectures that come from mlx-vlm, on real agents and workers."""

import shutil

import mlx.core as mx
import pytest
from mlx_lm.utils import load_tokenizer

from tests.support.architectures import VLM_NAMES, save_model, tiny_config, tiny_model
from tests.support.architectures.walk import allowed_cuts
from tests.support.architectures.weights import describe_folder
from tests.support.checkpoints import TINY_LLAMA
from tests.support.cluster import STORY, ask, deploy
from tests.support.sweeps import sampled
from thunderloom.domain.tuning import Tuning
from thunderloom.engine.schedule.admission import STATE_TAIL_TOKENS

COUNT = 6
CHUNK_TOKENS = 16


def whole_model_s_tokens(model, tokenizer):
    turn = [{"role": "user", "content": STORY}]
    prompt = mx.array(tokenizer.apply_chat_template(turn, add_generation_prompt=True))
    cache, tokens = model.make_cache(), []
    for start in range(0, len(prompt), CHUNK_TOKENS):
        logits = model(prompt[None, start : start + CHUNK_TOKENS], cache)
    for _ in range(COUNT):
        tokens.append(int(logits[0, -1].argmax()))
        logits = model(mx.array([tokens[-1:]]), cache)
    return tuple(tokens)


@pytest.mark.parametrize("name", sampled(VLM_NAMES, usual=["deepseek_v4"]))
async def test_a_pipeline_prefills_in_chunks_and_keeps_its_prefixes_through_a_move(
    name, client, smollm_folder, tmp_path, monkeypatch
):
    config = tiny_config(name, vocab_size=TINY_LLAMA["vocab_size"])
    folder = save_model(tmp_path / name, config)
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(smollm_folder / file, folder)
    model = tiny_model(config)
    monkeypatch.setattr("mlx_vlm.models.deepseek_v41.fakequant.DISABLE", False)  # as in a worker
    expected = whole_model_s_tokens(model, load_tokenizer(smollm_folder))
    spec = describe_folder(folder)
    first, *_, last = allowed_cuts(spec.splitting, spec.layer_count)

    async def answer(cut):
        plan = f"node1:0-{cut - 1},node2:{cut}-{spec.layer_count - 1}"
        # One sequence fills the budget of a stage that has only short windows, leaving no room.
        options = {"concurrency": 2, "tuning": Tuning(chunk_tokens=CHUNK_TOKENS)}
        deployment = await deploy(client, folder, plan, **options)
        return await ask(client, deployment, STORY, max_tokens=COUNT)

    fresh, moved = await answer(first), await answer(last)
    assert fresh.token_ids == moved.token_ids == expected
    has_state = any(layer.state_bytes or layer.cache_window for layer in spec.layers)
    tail = STATE_TAIL_TOKENS if has_state else 1
    assert (fresh.cached_tokens, moved.cached_tokens) == (0, moved.prompt_tokens - tail)
