"""How a reply's tokens are chosen, and when it ends."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from thunderloom.domain.base import Frozen

MAX_SEQUENCES = 16
MAX_TOP_LOGPROBS = 20

_Fraction = Annotated[float, Field(gt=0, le=1)]
_Cutoff = Annotated[float, Field(ge=0, lt=1)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Count = Annotated[int, Field(ge=0, lt=1 << 31)]
_Stop = Annotated[str, Field(min_length=1, max_length=256)]
_Bias = dict[_Count, Annotated[float, Field(ge=-100, le=100)]]


class Sampling(Frozen):
    """None takes the model's own default; failing that, temperature 0.7, top-p 0.9 and top-k 50.

    The bias and the penalties are applied first, then the temperature, then each filter in turn.
    """

    max_tokens: Annotated[int, Field(ge=1)] | None = None  # None: until the context is full
    min_tokens: _Count = 0  # before the model may end, or a stop sequence counts
    stop: Annotated[tuple[_Stop, ...], Field(max_length=16)] = ()
    seed: Annotated[int, Field(ge=0, lt=1 << 63)] | None = None

    logit_bias: Annotated[_Bias, Field(max_length=1024)] = Field(default_factory=dict)
    repetition_penalty: Annotated[float, Field(ge=0.01, le=10)] | None = None  # the prompt counts
    frequency_penalty: _Penalty | None = None  # these two count only the reply
    presence_penalty: _Penalty | None = None

    temperature: Annotated[float, Field(ge=0, le=100)] | None = None  # 0 is greedy
    top_k: _Count | None = None  # 0: no limit
    top_p: _Fraction | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    typical_p: _Fraction | None = None
    epsilon_cutoff: _Cutoff | None = None
    eta_cutoff: _Cutoff | None = None

    # With a number, each token comes with its log-probability and that many of the likeliest.
    logprobs: Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)] | None = None
    num_sequences: Annotated[int, Field(ge=1, le=MAX_SEQUENCES)] = 1

    # Beam search is deterministic: it ignores the seed, the temperature and the filters.
    num_beams: Annotated[int, Field(ge=1, le=MAX_SEQUENCES)] = 1
    length_penalty: Annotated[float, Field(ge=-10, le=10)] = 1.0
    early_stopping: bool = False

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise ValueError("min_tokens must not exceed max_tokens")
        if 1 < self.num_beams < self.num_sequences:
            raise ValueError("num_sequences must not exceed num_beams")
        return self
