"""The requests that a benchmark times. They are raw text, so they need no chat template."""

import secrets
from itertools import cycle, islice

from thunderloom.domain.request import Request
from thunderloom.domain.sampling import Sampling

_PASSAGE = (
    "A town that stands on a river has two histories. One is kept in the library, and tells of "
    "charters, fires and famous visitors. The other is kept in the walls, where each flood has "
    "left a line and somebody has painted the year beside it. Builders read the second kind. They "
    "put the kitchens upstairs, hang the doors so that they lift off easily, and lay stone floors "
    "that can be washed with a broom. Strangers find such houses awkward, until the first wet "
    "autumn, when the neighbours carry up their chairs, light the stove and wait for Thursday."
)
_QUESTION = "\nIn short, why?"
_OPENINGS = (
    "The letter arrived on a Tuesday, forty years late, and",
    "To bake good bread at home, you first need to understand",
    "Astronomers have long wondered why the outer planets",
    "When the railway finally reached the valley, the farmers",
    "My grandmother never trusted the weather forecast, because",
    "The hardest part of learning a language as an adult is",
    "At the bottom of the ocean, far from any light,",
    "The committee met at nine, and by noon it was clear that",
)


def prefill_request(words: int) -> Request:
    """A prefill of an uncached prompt, with one output token."""
    text = " ".join(islice(cycle(_PASSAGE.split()), words))
    return Request(prompt=_unique(text), sampling=Sampling(max_tokens=1, temperature=0))


def cached_prefill_request(earlier: Request) -> Request:
    """A prompt that extends an earlier one, and so hits the prefix cache."""
    return Request(prompt=f"{earlier.prompt}{_QUESTION}", sampling=earlier.sampling)


def decode_request(seed: int, tokens: int) -> Request:
    """A decode of exactly `tokens` tokens.

    It is sampled, since greedy text loops, which would inflate the acceptance rate of prompt
    look-up.
    """
    sampling = Sampling(min_tokens=tokens, max_tokens=tokens, temperature=1, seed=seed)
    return Request(prompt=_unique(_OPENINGS[seed % len(_OPENINGS)]), sampling=sampling)


def _unique(text: str) -> str:
    """Put a random number in front, so that the prompt misses the prefix cache."""
    return f"{secrets.randbelow(10**8):08}. {text}"
