"""One step of a few tokens on latent attention with a long cache, in this process."""

import time

from tests.benchmarks.versus.models import written_once
from tests.benchmarks.versus.turns import alternate
from tests.benchmarks.versus.verdict import Comparison, faster_by

CACHED_TOKENS = 8192
STEP = [[1, 2, 3]]
_CONFIG = {  # DeepSeek V3's attention with a quarter of its heads, as on one of four Macs
    "model_type": "deepseek_v3",
    "hidden_size": 1024,
    "num_hidden_layers": 2,
    "first_k_dense_replace": 2,
    "intermediate_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "q_lora_rank": 512,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "vocab_size": 1024,
    "max_position_embeddings": 16_384,
}


async def short_step(runs):
    """Both caches hold the same random latents, since reading 8,192 tokens would take minutes."""
    import mlx.core as mx
    from mlx_lm.models.cache import make_prompt_cache
    from mlx_lm.utils import load_model

    from tests.support.checkpoints import write_checkpoint
    from thunderloom.engine.loading.model import open_model

    folder = written_once("deepseek_v3-1024x2", lambda folder: write_checkpoint(folder, _CONFIG))
    cached = [mx.random.normal((1, 1, CACHED_TOKENS, width)) for width in (512, 64)]
    logits = {}

    def measure(model):
        caches = make_prompt_cache(model)
        for cache in caches:
            cache.update_and_fetch(*cached)

        async def step_ms(_):
            started_s = time.perf_counter()
            logits[id(model)] = model(mx.array(STEP), caches)
            mx.eval(logits)
            took_ms = (time.perf_counter() - started_s) * 1000
            for cache in caches:
                cache.trim(len(STEP[0]))
            return took_ms

        return step_ms

    sides = [measure(model) for model in (open_model(folder, "latent"), load_model(folder)[0])]
    for side in sides:
        await side(0)
    times_ms = await alternate(runs, *sides)
    ours, theirs = logits.values()
    note = f"logits within {mx.abs(ours - theirs).max().item():.0e}"
    work = f"A step of three tokens on latent attention, {CACHED_TOKENS:,} cached"
    yield Comparison(work, "mlx-lm alone", "ms", *times_ms, faster_by(3), note)
