"""One answer at a time: its rate after the first token."""

from tests.benchmarks.versus.models import QWEN2, TWO_LAYERS, prompt, seeded, smollm
from tests.benchmarks.versus.sides.library import mlx_lm
from tests.benchmarks.versus.sides.ours import thunderloom
from tests.benchmarks.versus.turns import WARM_UP, alternate, cpu_note, with_cpu_s
from tests.benchmarks.versus.verdict import Comparison, added_at_most, rate_at_least

PROMPT_TOKENS = 16
NEW_TOKENS = 24
TINY_NEW_TOKENS = 256


async def on_one_node(runs):
    yield await _decode(runs, "alone", "Decode, one node", rate_at_least(0.98))


async def in_two_stages(runs):
    yield await _decode(runs, "pipeline", "Decode, two stages", rate_at_least(1.0))


async def tensor_on_two(runs):
    yield await _decode(runs, "tensor", "Decode, tensor on two", rate_at_least(1.1))


async def overhead(runs):
    """On a model so small that the system is most of a token. Both are against mlx-lm alone."""
    model = seeded(TWO_LAYERS)
    async with mlx_lm(model, "alone") as theirs:
        for split, work, ms in ("alone", "one node", 0.3), ("pipeline", "two stages", 1.0):
            cpu_s = [], []
            async with thunderloom(model, split) as ours:
                replies = await _race(2 * runs, ours, theirs, TINY_NEW_TOKENS, cpu_s)
            times_ms = ([reply.ms_per_token for reply in side] for side in replies)
            note = f"{cpu_note(*cpu_s, TINY_NEW_TOKENS)}; {_agreement(*replies)}"
            work = f"Added time per token, two layers, {work}"
            yield Comparison(work, "mlx-lm alone", "ms", *times_ms, added_at_most(ms), note)


async def after_long_prompt(runs):
    """A real model, whose greedy reply is the same on both sides."""
    asked, new_tokens = prompt(1024, "long"), 32
    async with (
        thunderloom(smollm(), "alone", context_tokens=2048) as alone,
        thunderloom(smollm(), "pipeline", context_tokens=2048) as split,
    ):
        for side in alone, split:
            await side.generate(asked, 2)
        replies = await alternate(
            runs,
            lambda _: split.generate(asked, new_tokens),
            lambda _: alone.generate(asked, new_tokens),
        )
    rates = ([reply.tokens_per_s for reply in side] for side in replies)
    work, note = "SmolLM2 after 1,024 tokens, two stages", _agreement(*replies)
    yield Comparison(work, "our one node", "tokens/s", *rates, rate_at_least(0.95), note)


async def _decode(runs, split, work, target):
    model = seeded(QWEN2)
    async with mlx_lm(model, split) as theirs, thunderloom(model, split) as ours:
        replies = await _race(runs, ours, theirs, NEW_TOKENS)
    rates = ([reply.tokens_per_s for reply in side] for side in replies)
    return Comparison(work, f"mlx-lm {split}", "tokens/s", *rates, target, _agreement(*replies))


async def _race(runs, ours, theirs, new_tokens, cpu_s=None):
    def measure(side, spent_s):
        return with_cpu_s(
            lambda run: side.generate(prompt(PROMPT_TOKENS, run), new_tokens), spent_s
        )

    for side in theirs, ours:
        await side.generate(prompt(PROMPT_TOKENS, WARM_UP), new_tokens // 4)
    return await alternate(runs, *map(measure, (ours, theirs), cpu_s or ([], [])))


def _agreement(ours, theirs):
    same = sum(a.token_ids == b.token_ids for a, b in zip(ours, theirs, strict=False))
    return f"same tokens in {same} of {len(ours)} runs"
