"""The self-test's models and their reference results, from the process that builds them."""

from thunderloom.domain.base import Frozen
from thunderloom.domain.request import Request

LAYERS = 4
TIMED_TOKENS = 64
TIMED_RUNS = 3  # the fastest counts, since the first builds kernels


class SelfTestCase(Frozen):
    model: str  # a folder
    request: Request
    token_ids: tuple[int, ...]  # what the library gives alone, on the CPU
    library: str = "mlx-lm"


class TimedModel(Frozen):
    model: str
    request: Request
    weight_bytes: int
    tokens_per_second: float  # of mlx-lm alone, on the device that workers would choose


class SelfTestModels(Frozen):
    text: SelfTestCase
    drafter: SelfTestCase
    picture: SelfTestCase | None  # None without mlx-vlm
    timed: TimedModel
