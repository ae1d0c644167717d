"""Timings, byte counts and engine statistics, as the workers measure them."""

from thunderloom.domain.base import Frozen

MAX_SAMPLES = 12_000  # for each deployment, in its coordinator and in the plots


class NodeTiming(Frozen):
    """One node's time in one step, by its own clock."""

    node: str
    compute_ms: float  # running its layers, including all-reduces
    transfer_ms: float  # receiving the hidden state, from its first byte to its last
    wait_ms: float  # idle, while the step was elsewhere


class LinkBytes(Frozen):
    source: str
    target: str
    bytes: int


class StepSample(Frozen):
    """The measurements of one finished step: a decode step or a prefill chunk.

    `latency_ms` runs from the request's previous sample, so a request's samples add up to its
    duration. What remains after compute and transfer is link latency and scheduling.
    """

    request_id: str
    token_index: int | None  # counted across sequences and beams; None for a prefill chunk
    tokens: int  # fed to the model
    yielded: int = 1  # tokens output from `token_index` on: several if drafts were accepted
    ended_s: float  # Unix time on the leader
    latency_ms: float
    nodes: tuple[NodeTiming, ...]
    links: tuple[LinkBytes, ...]  # carried since the replica's previous sample
    # The coordinator adds these, because its sample feed spans changes of plan.
    replica: str = ""  # written as a plan
    epoch: int = 0  # in which the workers started


class DecodeTiming(Frozen):
    """Median times of recent one-token decode steps that ran alone on the replica."""

    fingerprint: str  # the model's
    context_tokens: int
    latency_ms: float
    compute_ms: dict[str, float]  # by node


class NodeLoad(Frozen):
    node: str
    busy: float  # the fraction of time that it computed, while a step was in flight
    recent_busy: float  # the same, since the previous report
    memory_bytes: int  # held by MLX: weights, caches and activations
    all_reduce_ms: float | None = None  # for one token's hidden state, in a tensor stage


class EngineStats(Frozen):
    """A replica's totals since it started, and its current load. Sent each second while busy."""

    leader: str
    busy_ms: float = 0.0  # time with a step in flight, times the number of stages in a lap
    compute_ms: float = 0.0  # the part of that in which a stage was running its layers
    recent_bubble_ratio: float | None = None  # since the previous report
    generated_tokens: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0  # of those drafted
    preemptions: int = 0  # times that a sequence was requeued for lack of KV cache
    running: int = 0
    waiting: int = 0
    running_kv: float = 0.0  # the fraction of the KV budget that running sequences hold
    cached_kv: float = 0.0  # the fraction that the prefix cache holds
    depth: int = 1
    chunk_tokens: int | None = None  # the latest prefill chunk size
    pace: DecodeTiming | None = None
    nodes: tuple[NodeLoad, ...] = ()

    def bubble_ratio_since(self, earlier: "EngineStats | None") -> float | None:
        """The fraction of the stages' time that they spent idle while there was work."""
        busy_ms = self.busy_ms - (earlier.busy_ms if earlier else 0)
        compute_ms = self.compute_ms - (earlier.compute_ms if earlier else 0)
        return max(0.0, 1 - compute_ms / busy_ms) if busy_ms > 0 else None
