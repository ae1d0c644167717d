"""The engine settings of a deployment. The defaults suit most; the manual explains each."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from thunderloom.domain.base import Frozen

MAX_BATCH = 256
MAX_CHUNK_TOKENS = 8192
MAX_DEPTH = 64
MAX_DRAFT_TOKENS = 16
MAX_DRAFTED_SEQUENCES = 8  # in one micro-batch; a larger one already keeps the device busy
DRAFTER_PROMPT_TOKENS = 4096  # a drafter reads only this much of the end of a prompt
DRAFTER_BACKLOG_TOKENS = 256  # whose hidden states may wait, for each sequence, to be read

Schedule = Literal["zero-bubble", "one-in-one-out", "interleaved", "fill-drain"]
Speculation = Literal["auto", "mtp", "lookup", "model", "off"]
CompressionKind = Literal["none", "16-bit", "8-bit", "4-bit", "top-k", "random-k", "threshold"]

SPARSE_KINDS: tuple[CompressionKind, ...] = ("top-k", "random-k", "threshold")  # with an amount


class Compression(Frozen):
    """How the hidden state is compressed between one stage and the next."""

    kind: CompressionKind = "none"
    # top-k and random-k: the fraction of each vector that is sent.
    # threshold: values below this many times the vector's root mean square are not sent.
    amount: Annotated[float, Field(gt=0, le=1)] = 0.25


class Tuning(Frozen):
    """None leaves a value to the engine, which chooses it from the plan and from its timings."""

    schedule: Schedule = "zero-bubble"
    depth: Annotated[int, Field(ge=1, le=MAX_DEPTH)] | None = None  # micro-batches in flight
    chunk_tokens: Annotated[int, Field(ge=1, le=MAX_CHUNK_TOKENS)] | None = None
    batch_limit: Annotated[int, Field(ge=1, le=MAX_BATCH)] = 64  # sequences at once, per replica
    block_tokens: Annotated[int, Field(ge=4, le=1024)] = 64  # the prefix cache's block size
    kv_bits: Literal[8, 4] | None = None
    speculation: Speculation = "auto"
    draft_model: str | None = None  # a Hub id or URL, a catalogue name or an absolute folder
    compression: Compression = Compression()

    def over(self, base: "Tuning") -> "Tuning":
        """`base`, overridden by the fields that were explicitly set on this one."""
        given = self.model_dump(exclude_unset=True)
        compression = base.compression.model_dump() | given.get("compression", {})
        return Tuning.model_validate(base.model_dump() | given | {"compression": compression})

    @model_validator(mode="after")
    def _has_a_draft_model_to_use(self) -> Self:
        if (self.speculation == "model") != bool(self.draft_model):
            raise ValueError("speculation from a model and a draft model go together")
        return self
