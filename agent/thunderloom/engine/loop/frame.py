"""The frames that travel round the ring, and their binary encoding."""

import struct
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from math import prod
from typing import Annotated, NamedTuple, get_args

from pydantic import Field, TypeAdapter, ValidationError

from thunderloom.domain.base import Frozen
from thunderloom.domain.plan import Replica
from thunderloom.domain.tuning import Compression, CompressionKind
from thunderloom.engine.loop.step import GROUP_PATTERN, KEY_PATTERN, Operation, Step, StepPictures

ITEM_BYTES = {
    "bool": 1,
    "uint8": 1,
    "int8": 1,
    "uint16": 2,
    "int16": 2,
    "float16": 2,
    "bfloat16": 2,
    "uint32": 4,
    "int32": 4,
    "float32": 4,
    "uint64": 8,
    "int64": 8,
}
_DTYPES = tuple(ITEM_BYTES)
_COMPRESSIONS = get_args(CompressionKind)
_OPERATIONS = TypeAdapter(tuple[Operation, ...])

_PARK, _LAP, _MOVE, _PING, _LAP_WITH_PICTURES, _RESTORE = range(6)
_PARK_FIELDS = struct.Struct("<BQ")
# Kind, lap, notice fields, is_timed, cache, both needs and compression; then the numbers of rows,
# columns, timings and tensors, and the bytes of operations, which few steps have and so are JSON.
_LAP_FIELDS = struct.Struct("<BHH??q??BdHHHBI")
_TIMING = struct.Struct("<fffQQQfffH")


class FrameError(Exception):
    """The bytes from a neighbour are not the expected frame."""


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    data: bytes | memoryview


class RankTiming(NamedTuple):
    """One rank's part in one lap. The last member of a tensor stage completes its partners'."""

    wait_ms: float
    transfer_ms: float
    compute_ms: float
    left_bytes: int  # received from the previous rank
    right_bytes: int
    memory_bytes: int = 0
    rtt_ms: float = 0.0  # to the previous rank, at the latest ping
    all_reduce_ms: float = 0.0
    peer_wait_ms: float = 0.0
    collectives: int = 0

    @property
    def stage_ms(self) -> float:
        return self.compute_ms + self.all_reduce_ms + self.peer_wait_ms


@dataclass(frozen=True)
class Lap:
    """One step on one lap of the ring, with the hidden state so far."""

    step: Step
    number: int = 0
    tensors: tuple[Tensor, ...] = ()
    timings: tuple[RankTiming, ...] = ()
    notice_hops: int = 0  # how many further ranks are idle, and get advance notice of this lap
    is_notice: bool = False  # this frame is only the notice; the lap itself comes next
    is_timed: bool = False  # tensor stages time each collective


@dataclass(frozen=True)
class Ping:
    """Tells every rank to time a round trip to the previous one. No step is in flight."""

    is_large: bool = False  # so that a link's rate counts, as well as its latency


@dataclass(frozen=True)
class Park:
    number: int


@dataclass(frozen=True)
class Move:
    """Tells every rank to reshard to these layer ranges and shares. No step is in flight."""

    replica: Replica


class Restore(Frozen):
    """Tells every rank to extend a cache from disk. No step is in flight.

    It holds the first `first` segments already, and may come to hold any count in `ends`.
    """

    cache: int
    group: Annotated[str, Field(pattern=GROUP_PATTERN)]
    keys: tuple[Annotated[str, Field(pattern=KEY_PATTERN)], ...]
    first: int
    ends: tuple[int, ...]


Frame = Lap | Park | Move | Ping | Restore


def encode(frame: Frame) -> bytes:
    if isinstance(frame, Park):
        return _PARK_FIELDS.pack(_PARK, frame.number)
    if isinstance(frame, Ping):
        return bytes([_PING, frame.is_large])
    if isinstance(frame, Move):
        return bytes([_MOVE]) + frame.replica.model_dump_json().encode()
    if isinstance(frame, Restore):
        return bytes([_RESTORE]) + frame.model_dump_json().encode()
    step = frame.step
    operations = _OPERATIONS.dump_json(step.operations) if step.operations else b""
    rows, columns = len(step.tokens), len(step.tokens[0]) if step.tokens else 0
    compression = _COMPRESSIONS.index(step.compression.kind), step.compression.amount
    counts = rows, columns, len(frame.timings), len(frame.tensors), len(operations)
    place = frame.number, frame.notice_hops, frame.is_notice, frame.is_timed
    needs = step.needs_logits, step.needs_taps
    kind = _LAP_WITH_PICTURES if step.pictures else _LAP
    parts: list[bytes | memoryview] = [
        _LAP_FIELDS.pack(kind, *place, step.cache, *needs, *compression, *counts),
        operations,
        struct.pack(f"<{rows * columns}I", *chain.from_iterable(step.tokens)),
        *(_encode_pictures(step.pictures, step.features) if step.pictures else ()),
        *(_TIMING.pack(*timing) for timing in frame.timings),
    ]
    for tensor in frame.tensors:
        rank, dtype = len(tensor.shape), _DTYPES.index(tensor.dtype)
        parts += [struct.pack(f"<BB{rank}I", dtype, rank, *tensor.shape), tensor.data]
    return b"".join(parts)


def _encode_pictures(pictures: StepPictures, features: bytes) -> list[bytes]:
    described = pictures.model_dump_json(exclude_defaults=True).encode()
    return [struct.pack("<2I", len(described), len(features)), described, features]


def decode(data: bytes) -> Frame:
    reader = _Reader(memoryview(data))
    try:
        if data[0] == _PING and len(data) == 2:
            return Ping(bool(data[1]))
        if data[0] == _MOVE:
            return Move(Replica.model_validate_json(data[1:]))
        if data[0] == _RESTORE:
            return Restore.model_validate_json(data[1:])
        frame = _read_lap(reader) if data[0] in (_LAP, _LAP_WITH_PICTURES) else _read_park(reader)
    except IndexError as error:
        raise FrameError("a frame is empty or names an unknown kind of data") from error
    except ValidationError as error:
        raise FrameError("a frame holds a step that cannot be run") from error
    if reader.rest:
        raise FrameError(f"a frame has {len(reader.rest)} bytes too many")
    return frame


@dataclass
class _Reader:
    rest: memoryview

    def take(self, size: int) -> memoryview:
        if size > len(self.rest):
            raise FrameError(f"a frame needs {size} more bytes but has {len(self.rest)}")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def integers(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", self.take(4 * count))


def _read_park(reader: _Reader) -> Park:
    kind, number = _PARK_FIELDS.unpack(reader.take(_PARK_FIELDS.size))
    if kind != _PARK:
        raise FrameError(f"a frame is of the unknown kind {kind}")
    return Park(number)


def _read_lap(reader: _Reader) -> Lap:
    fields = _LAP_FIELDS.unpack(reader.take(_LAP_FIELDS.size))
    _, number, notice_hops, is_notice, is_timed, cache, needs_logits, needs_taps, *rest = fields
    kind, amount, rows, columns, timing_count, tensor_count, size = rest
    operations = _OPERATIONS.validate_json(bytes(reader.take(size))) if size else ()
    tokens = tuple(reader.integers(columns) for _ in range(rows))
    step = Step(operations, cache, tokens, needs_logits, _compression(kind, amount), needs_taps)
    if fields[0] == _LAP_WITH_PICTURES:
        described, features = (bytes(reader.take(size)) for size in reader.integers(2))
        step = replace(
            step, pictures=StepPictures.model_validate_json(described), features=features
        )
    timings = tuple(
        map(RankTiming._make, _TIMING.iter_unpack(reader.take(timing_count * _TIMING.size)))
    )
    tensors = tuple(_read_tensor(reader) for _ in range(tensor_count))
    return Lap(step, number, tensors, timings, notice_hops, is_notice, is_timed)


@lru_cache(maxsize=16)
def _compression(kind: int, amount: float) -> Compression:
    return Compression(kind=_COMPRESSIONS[kind], amount=amount)


def _read_tensor(reader: _Reader) -> Tensor:
    code, rank = reader.take(2)
    dtype, shape = _DTYPES[code], reader.integers(rank)
    return Tensor(dtype, shape, reader.take(prod(shape) * ITEM_BYTES[dtype]))
