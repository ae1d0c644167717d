"""Seeded Markdown, in the shapes that are hardest to stream."""

import random
from itertools import count

CHARACTERS_PER_TOKEN = 4

_LINE = "the keeper climbed stairs and lit a lamp over grey water while ships passed north"
_WORDS = _LINE.split()


def _sentence(rng):
    words = rng.choices(_WORDS, k=rng.randint(6, 14))
    words[3] = rng.choice(["{}", "{}", "**{}**", "`{}`"]).format(words[3])
    return " ".join(words).capitalize() + ". "


def _code(rng, n):
    a, b = rng.sample(_WORDS, 2)
    return f'def {a}_{n}({b}_x):  # {_WORDS[n % 9]}\n    return len({b}_x) * {n} or "{a}"\n\n'


# For each shape: its opening, a function that returns its n-th part, and its ending.
SHAPES = {
    "prose": ("", lambda rng, n: _sentence(rng) + "\n\n" * (n % 5 == 0), ""),
    "code": ("```python\n", _code, "```"),
    "list": ("", lambda rng, n: f"{n}. {_sentence(rng)}\n", ""),
    "table": (
        "| Ship | Heading | Knots |\n|---|---|--:|\n",
        lambda rng, n: f"| {rng.choice(_WORDS)} {n} | {rng.choice(_WORDS)} | {n % 30} |\n",
        "",
    ),
    "paragraph": ("", lambda rng, _: _sentence(rng), ""),
}


def block(shape, tokens):
    """Return one Markdown block of about `tokens` tokens."""
    text, part, ending = SHAPES[shape]
    rng, numbers = random.Random(0), count(1)
    while len(text) < tokens * CHARACTERS_PER_TOKEN:
        text += part(rng, next(numbers))
    return f"{text}{ending}\n\n"


def long_reply():
    """Return 10,000 tokens. The first and last thousand are the same, to compare their cost."""
    middle = {"code": 2500, "list": 1500, "table": 1500, "paragraph": 2500}
    parts = [("prose", 1000), *middle.items(), ("prose", 1000)]
    return "".join(block(*part) for part in parts)[: 10_000 * CHARACTERS_PER_TOKEN]


def tokens_of(text):
    return [
        text[at : at + CHARACTERS_PER_TOKEN] for at in range(0, len(text), CHARACTERS_PER_TOKEN)
    ]
