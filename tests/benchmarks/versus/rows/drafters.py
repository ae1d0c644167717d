"""A model with constructed MTP heads, against itself without: the rate after one token."""

from tests.benchmarks.versus.constructed import model_and_heads, prompt
from tests.benchmarks.versus.sides.ours import thunderloom
from tests.benchmarks.versus.turns import WARM_UP, alternate
from tests.benchmarks.versus.verdict import Comparison, rate_at_least

PROMPT_TOKENS = 16
NEW_TOKENS = 64


def on_attention(runs):
    model, good, useless = model_and_heads(attention_interval=1)
    heads = (good, "right 75% of the time", 1.4), (useless, "useless", 0.97)
    return _compare(runs, model, heads)


def on_recurrent_layers(runs):
    model, good, _ = model_and_heads(attention_interval=4)
    return _compare(runs, model, [(good, "right 75% of the time, on a hybrid model", 1.4)])


async def _compare(runs, model, heads):
    for split, place in ("alone", "one node"), ("pipeline", "two stages"):
        async with thunderloom(model, split) as plain:
            for head, name, target in heads:
                async with thunderloom(model, split, "model", head) as drafting:
                    rates, note = await _race(runs, drafting, plain)
                work = f"A constructed MTP head that is {name}, {place}"
                against = "our own plain decode"
                yield Comparison(work, against, "tokens/s", *rates, rate_at_least(target), note)


async def _race(runs, drafting, plain):
    def measure(side):
        return lambda run: side.generate(prompt(PROMPT_TOKENS, run), NEW_TOKENS)

    await plain.generate(prompt(PROMPT_TOKENS, WARM_UP), 8)
    await measure(drafting)(WARM_UP)
    before = await drafting.tally()
    replies = await alternate(runs, measure(drafting), measure(plain))
    after = await drafting.tally()
    if any(a.token_ids != b.token_ids for a, b in zip(*replies, strict=False)):
        raise RuntimeError("The drafter changed a reply.")
    accepted = after.accepted_tokens - before.accepted_tokens
    drafted = after.drafted_tokens - before.drafted_tokens
    rates = [[reply.tokens_per_s for reply in side] for side in replies]
    return rates, f"{accepted} of {drafted} drafted tokens accepted; the same tokens"
