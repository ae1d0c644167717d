"""A test prompt and its expected output, from the process that builds the self-test model."""

from thunderloom.domain.base import Frozen

LAYERS = 4


class SelfTestCase(Frozen):
    prompt: str
    token_ids: tuple[int, ...]  # its greedy continuation
