"""Long prompts: the time to the first token."""

from tests.benchmarks.versus.models import QWEN2, SMALL_QWEN2, prompt, seeded
from tests.benchmarks.versus.sides.library import mlx_lm
from tests.benchmarks.versus.sides.ours import thunderloom
from tests.benchmarks.versus.turns import WARM_UP, alternate, quickest
from tests.benchmarks.versus.verdict import Comparison, faster_by

PROMPT_TOKENS = 1024
CHUNK_SIZES = (64, 128, 256, 512)
PREFIX_TOKENS = 2048
QUESTION_TOKENS = 16
STORED_TOKENS = 4096
WARM_UP_TOKENS = 256


async def fresh_prompt(runs):
    async def wait_s(side, run, **settings):
        return (await side.generate(prompt(PROMPT_TOKENS, run), 1, **settings)).first_token_s

    model = seeded(QWEN2)
    async with mlx_lm(model, "pipeline") as theirs, thunderloom(model, "pipeline") as ours:
        for side in theirs, ours:
            await side.generate(prompt(WARM_UP_TOKENS, WARM_UP), 1)
        best = await quickest(CHUNK_SIZES, lambda n: wait_s(theirs, WARM_UP, prefill_step_size=n))
        ours_s, default_s, best_s = await alternate(
            runs,
            lambda run: wait_s(ours, run),
            lambda run: wait_s(theirs, run),
            lambda run: wait_s(theirs, run, prefill_step_size=best),
        )
        bubbles = await ours.bubbles()
    work = f"Prefill of {PROMPT_TOKENS:,} tokens, two stages"
    against = "mlx-lm pipeline, as it comes"
    yield Comparison(work, against, "s", ours_s, default_s, faster_by(1.9), bubbles)
    against = f"mlx-lm pipeline, chunks of {best}"
    swept = f"its best of {', '.join(map(str, CHUNK_SIZES))}"
    yield Comparison(work, against, "s", ours_s, best_s, faster_by(1.2), swept)


async def shared_prefix(runs):
    """Each run asks two questions after a new prefix: the first is cold, the second finds it."""

    async def wait_s(run, question):
        asked = prompt(PREFIX_TOKENS, run) + prompt(QUESTION_TOKENS, run, question)
        return (await ours.generate(asked, 1)).first_token_s

    async with thunderloom(seeded(QWEN2), "pipeline") as ours:
        await ours.generate(prompt(WARM_UP_TOKENS, WARM_UP), 1)
        waits_s = await alternate(
            runs, lambda run: wait_s(run, "second"), lambda run: wait_s(run, "first")
        )
    work = f"First token after a shared {PREFIX_TOKENS:,}-token prefix, two stages"
    note = f"{QUESTION_TOKENS} new tokens follow the prefix"
    yield Comparison(work, "our own cold time", "s", *waits_s, faster_by(20), note)


async def after_restart(runs):
    """Each run asks with a new prefix, and then again of new workers, twice."""
    same, other = "node1:0-3,node2:4-7", "node1:0-5,node2:6-7"

    async def ask(plan, run):
        await ours.restart(plan)
        await ours.generate(prompt(QUESTION_TOKENS, WARM_UP), 2)
        return await ours.generate(prompt(STORED_TOKENS + QUESTION_TOKENS, run), 8)

    async with thunderloom(seeded(SMALL_QWEN2), "pipeline") as ours:
        moved, cold, kept = await alternate(
            runs,
            lambda run: ask(other, run),
            lambda run: ask(same, run),
            lambda run: ask(same, run),
        )
    for cuts, replies in ("the same", kept[:-1]), ("new", moved):
        if any(a.token_ids != b.token_ids for a, b in zip(replies, cold, strict=False)):
            raise RuntimeError(f"A reply changed after a restart with {cuts} cuts.")
        work = f"First token after a restart, {STORED_TOKENS:,}-token prefix, {cuts} cuts"
        waits_s = ([reply.first_token_s for reply in side] for side in (replies, cold))
        yield Comparison(work, "our own cold time", "s", *waits_s, faster_by(8), "the same tokens")
