"""Many sampled streams against as many greedy ones, where the vocabulary is most of a step."""

from tests.benchmarks.versus.models import WIDE_VOCABULARY, prompt, seeded
from tests.benchmarks.versus.replies import steady_tokens_per_s
from tests.benchmarks.versus.sides.ours import thunderloom
from tests.benchmarks.versus.turns import WARM_UP, alternate, cpu_note, with_cpu_s
from tests.benchmarks.versus.verdict import Comparison, rate_at_least

STREAMS, PROMPT_TOKENS, NEW_TOKENS = 32, 8, 48
SETTINGS = {
    "default sampling": ({"temperature": 0.7, "top_k": 50, "top_p": 0.9}, 0.8),
    "top-p alone": ({"temperature": 0.7, "top_k": 0, "top_p": 0.9}, 0.5),
}


async def wide_vocabulary(runs):
    def measure(settings, spent_s):
        async def rate(run):
            prompts = [prompt(PROMPT_TOKENS, run, stream, settings) for stream in range(STREAMS)]
            replies = await ours.generate_all(prompts, NEW_TOKENS, **settings)
            return steady_tokens_per_s([r for r in replies if len(r.token_ids) == NEW_TOKENS])

        return with_cpu_s(rate, spent_s)

    model = seeded(WIDE_VOCABULARY)
    async with thunderloom(model, "alone", context_tokens=256, concurrency=STREAMS) as ours:
        await measure({}, [])(WARM_UP)
        for name, (settings, target) in SETTINGS.items():
            cpu_s = [], []
            rates = await alternate(runs, *map(measure, (settings, {}), cpu_s))
            work = f"{STREAMS} streams, a vocabulary of {WIDE_VOCABULARY['vocab_size']:,}, {name}"
            note = cpu_note(*cpu_s, STREAMS * NEW_TOKENS)
            yield Comparison(work, "our greedy", "tokens/s", *rates, rate_at_least(target), note)
