"""A step: operations on every stage's KV store, and then a forward pass.

A cache holds one sequence, or a batch of them as rows. Blocks and states form the prefix cache, and
outlive caches: a block is a run of tokens' keys and values, and a state is everything that cannot
be sliced by position (sliding windows, recurrent layers). The leader assigns all their ids.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.tuning import Compression

GROUP_PATTERN, KEY_PATTERN = r"^[0-9a-f-]+(/[0-9a-f]+){2}$", r"^[0-9a-f]+$"  # they name folders


class Open(Frozen):
    """Start a sequence with a copy of the first `length` tokens of these blocks."""

    type: Literal["open"] = "open"
    cache: int
    length: int = 0
    blocks: tuple[int, ...] = ()
    state: int | None = None  # kept at exactly `length`, if the model has any


class Close(Frozen):
    type: Literal["close"] = "close"
    cache: int


class KeepBlocks(Frozen):
    """Copy a sequence's tokens from `start` up to `stop`. Only the last block may be short."""

    type: Literal["keep-blocks"] = "keep-blocks"
    cache: int
    start: int
    stop: int
    blocks: tuple[int, ...]


class KeepState(Frozen):
    """Copy a sequence's sliding windows and recurrent state into the prefix cache."""

    type: Literal["keep-state"] = "keep-state"
    cache: int
    state: int


class Evict(Frozen):
    type: Literal["evict"] = "evict"
    blocks: tuple[int, ...] = ()
    states: tuple[int, ...] = ()


class Merge(Frozen):
    """Replace caches with one that has all their rows, in this order."""

    type: Literal["merge"] = "merge"
    caches: tuple[int, ...]
    into: int


class Split(Frozen):
    """Replace a batch with new caches, each of the given rows."""

    type: Literal["split"] = "split"
    cache: int
    into: dict[int, tuple[int, ...]]


class Mark(Frozen):
    """Allow a rewind to the present length with any kind of layer, for the next step only."""

    type: Literal["mark"] = "mark"
    cache: int


class Rewind(Frozen):
    """Rewind a sequence to its mark, or to any length if it is below the rewind limit."""

    type: Literal["rewind"] = "rewind"
    cache: int
    length: int


class Record(Frozen):
    """Allow the next step's tokens to be retracted, with any number of rows."""

    type: Literal["record"] = "record"
    cache: int


class Retract(Frozen):
    """Take back this many of each row's last tokens, leaving at least one of the recorded step."""

    type: Literal["retract"] = "retract"
    cache: int
    counts: tuple[int, ...]


class Save(Frozen):
    """Write a sequence's segments to the prefix cache on disk, from `first` to the last key."""

    type: Literal["save"] = "save"
    cache: int
    group: Annotated[str, Field(pattern=GROUP_PATTERN)]
    keys: tuple[Annotated[str, Field(pattern=KEY_PATTERN)], ...]
    first: int
    with_state: bool = False  # the sequence is now exactly at the end of the last


Operation = Annotated[
    Open
    | Close
    | KeepBlocks
    | KeepState
    | Evict
    | Merge
    | Split
    | Mark
    | Rewind
    | Record
    | Retract
    | Save,
    Field(discriminator="type"),
]

UNCOMPRESSED = Compression()


class StepPictures(Frozen):
    runs: tuple[tuple[int, int], ...] = ()  # the columns of each tile, in a step of one row
    dtype: str = ""  # of the step's features
    shape: tuple[int, ...] = ()  # levels, the runs' tokens, and the hidden size
    # If positions have three axes: for each row, each picture's start, rows and columns.
    grids: tuple[tuple[tuple[int, int, int], ...], ...] = ()


@dataclass(frozen=True)
class Step:
    """Apply the operations, then feed `tokens` to `cache`: equally long rows, one a sequence."""

    operations: tuple[Operation, ...] = ()
    cache: int = 0
    tokens: tuple[tuple[int, ...], ...] = ()
    needs_logits: bool = False  # at every position
    compression: Compression = UNCOMPRESSED
    needs_taps: bool = False  # the hidden states that the drafter reads
    pictures: StepPictures | None = None
    features: bytes = field(default=b"", repr=False)  # from the vision tower
