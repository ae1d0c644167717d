"""Timings, byte counts and engine statistics, as the workers measure them."""

from thunderloom.domain.base import Frozen

MAX_SAMPLES = 12_000  # for each deployment, in its coordinator and in the plots


class NodeTiming(Frozen):
    """One node's time in one step, by its own clock. The parts do not overlap."""

    node: str
    compute_ms: float  # running its layers, or its share of them
    transfer_ms: float  # the step's trip to it: the link's latency, and receiving the hidden state
    wait_ms: float  # idle, while the step was elsewhere
    all_reduce_ms: float = 0.0  # on the links of its tensor stage; the same for every member
    peer_wait_ms: float = 0.0  # in its tensor stage, waiting for a slower member

    @property
    def stage_ms(self) -> float:
        return self.compute_ms + self.all_reduce_ms + self.peer_wait_ms


class LinkBytes(Frozen):
    source: str
    target: str
    bytes: int  # frames and tensors, without the network's own headers
    ms: float = 0.0  # the time spent on it. An all-reduce's is split between both directions.


class LinkLoad(LinkBytes):
    """A link's traffic since the previous report."""

    trips: int = 0  # how often its latency was paid


class StepSample(Frozen):
    """The measurements of one finished step: a decode step or a prefill chunk.

    `latency_ms` runs from the request's previous sample, so a request's samples add up to its
    duration. What remains after the stages and the transfers is scheduling, or other requests.

    A tensor stage's time is measured in every step, but divided between compute, waiting and
    all-reduces as in the latest timed step (`engine/tensor/step_timer.py`).
    """

    request_id: str
    token_index: int | None  # counted across sequences and beams; None for a prefill chunk
    tokens: int  # fed to the model
    yielded: int = 1  # tokens output from `token_index` on: several if drafts were accepted
    ended_s: float  # Unix time on the leader
    latency_ms: float
    nodes: tuple[NodeTiming, ...]
    links: tuple[LinkBytes, ...]  # a batch's bytes are in its first request's sample only
    # The coordinator adds these, because its sample feed spans changes of plan.
    replica: str = ""  # written as a plan
    epoch: int = 0  # in which the workers started


class DecodeTiming(Frozen):
    """Median times of recent one-token decode steps that ran alone on the replica."""

    fingerprint: str  # the model's
    context_tokens: int
    latency_ms: float
    compute_ms: dict[str, float]  # by node: its stage's time, including any all-reduces


class PrefillTiming(Frozen):
    """One prompt that ran alone: its uncached tokens, and the time to its first token."""

    tokens: int
    first_token_ms: float

    @property
    def tokens_per_second(self) -> float:
        return 1000 * self.tokens / self.first_token_ms


class TokenTime(Frozen):
    """Where the time of some decoded tokens went. `domain/figures.py` has what is shown of it."""

    median_ms: float  # for one token
    # The rest are means for one token.
    mean_ms: float
    nodes: tuple[NodeTiming, ...]
    links: tuple[LinkBytes, ...]


class NodeLoad(Frozen):
    node: str
    busy: float  # the fraction of time that it computed, while a step was in flight
    recent_busy: float  # the same, since the previous report
    memory_bytes: int  # held by MLX: weights, caches and activations
    all_reduce_ms: float | None = None  # on the links, for each all-reduce of a decode step


class EngineStats(Frozen):
    """A replica's totals since it started, and its current load. Sent each second while busy."""

    leader: str
    busy_ms: float = 0.0  # time with a step in flight, times the number of stages in a lap
    compute_ms: float = 0.0  # the part of that spent computing, averaged over a stage's members
    recent_bubble_ratio: float | None = None  # since the previous report
    generated_tokens: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0  # of those drafted
    drafter_acceptance: float | None = None  # lately, of a token whose predecessors were accepted
    preemptions: int = 0  # times that a sequence was requeued for lack of KV cache
    running: int = 0
    waiting: int = 0
    running_kv: float = 0.0  # the fraction of the KV budget that running sequences hold
    cached_kv: float = 0.0  # the fraction that the prefix cache holds
    depth: int = 1
    chunk_tokens: int | None = None  # the latest prefill chunk size
    pace: DecodeTiming | None = None
    prefill: PrefillTiming | None = None  # the longest under this plan
    token_time: TokenTime | None = None  # of the latest tokens
    links: tuple[LinkLoad, ...] = ()
    nodes: tuple[NodeLoad, ...] = ()

    def bubble_ratio_since(self, earlier: "EngineStats | None") -> float | None:
        """The fraction of the stages' time that they spent idle while there was work."""
        busy_ms = self.busy_ms - (earlier.busy_ms if earlier else 0)
        compute_ms = self.compute_ms - (earlier.compute_ms if earlier else 0)
        return max(0.0, 1 - compute_ms / busy_ms) if busy_ms > 0 else None
