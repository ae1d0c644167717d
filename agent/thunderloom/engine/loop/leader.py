"""The step loop of the leader. As the last rank it has the logits, and its next rank is rank 0.

A send may block until its receive is posted. Each other stage can hold one frame, so with P stages
at most P-1 frames are in flight; one more would deadlock.

When a step is alone in the ring, every stage gets advance notice of it and builds its graph at
once. Only the first stage's graph building then adds latency.
"""

from collections import deque
from dataclasses import replace
from math import inf
from time import perf_counter
from typing import NamedTuple, Protocol

from thunderloom.domain.ring import Ring
from thunderloom.engine.loop.channel import Arrival, Channel
from thunderloom.engine.loop.frame import (
    Frame,
    FrameError,
    Lap,
    Move,
    Park,
    Ping,
    RankTiming,
    Restore,
    Tensor,
)
from thunderloom.engine.loop.step import Step
from thunderloom.engine.loop.timed_steps import TimedStepPolicy
from thunderloom.engine.loop.timings import with_latencies

PARK_AFTER_S = 2.0  # a waiting MLX receive spins a core
_PING_INTERVAL_S, _PING_BUDGET = 2.0, 0.005  # at most this often, and this fraction of the time
_URGENT_PING_BUDGET = 0.05


class Core(Protocol):
    """What the loop needs of `EngineCore`. Steps return in the order in which they were sent."""

    def next_step(self) -> Step | None: ...

    def take_order(self) -> Move | Restore | None:
        """Return any work for all ranks that is not a step. Called when none is in flight."""

    def prebuild(self, lap: Lap) -> None:
        """Build the graph of the lap that returns next."""

    def run_lap(self, lap: Lap) -> tuple[Tensor, ...]:
        """Run the leader's layers on any lap but the last."""

    def run_last_lap(self, lap: Lap) -> None:
        """Run its layers and the head on the oldest step's last lap, and sample."""

    def account(self, timings: tuple[RankTiming, ...]) -> tuple[RankTiming, ...]:
        """Complete a lap's timings, of which the last is the leader's."""

    def complete_step(self, timings: tuple[RankTiming, ...]) -> None:
        """Called after `run_last_lap`, with a timing for each rank on each lap."""

    def publish(self) -> None:
        """Send the buffered outputs. Called when that delays no other rank."""

    def wait(self, timeout_s: float | None) -> bool:
        """Block until there may be a step. False if the time ran out."""

    def wake_followers(self, park: int) -> None: ...


class _SentLap(NamedTuple):
    lap: Lap
    earlier_timings: tuple[RankTiming, ...] = ()
    is_alone: bool = False
    sent_s: float = 0.0


class Leader:
    def __init__(self, ring: Ring, channel: Channel | None, core: Core) -> None:
        """`channel` is None when this rank is the only one."""
        self._channel = channel
        self._core = core
        self._lap_count = len(ring.laps)
        self._other_stages = len(ring.groups) - 1
        self._is_pipeline = len(ring.nodes) == len(ring.groups) > 1
        self._in_flight: deque[_SentLap] = deque()
        self._between_laps: deque[_SentLap] = deque()
        self._parks = 0
        self._parked = True
        self._ring = ring
        self._stage_ends = [ring.nodes.index(group[-1]) for group in ring.groups[:-1]]
        self._timed_steps = TimedStepPolicy(ring)
        self._pinged_s, self._ping_took_s = -inf, 0.0

    def run(self) -> Move | Restore:
        """Run steps until there is other work. Every rank has been told of it when this returns."""
        while True:
            # With one stage its other members take the frame, and pass it straight back.
            while len(self._in_flight) < max(1, self._other_stages) and self._send_next(
                not self._in_flight
            ):
                pass
            self._core.publish()
            if self._in_flight:
                self._receive_next()
            elif order := self._core.take_order():
                if self._channel:
                    self._announce(order)
                if isinstance(order, Move):
                    self._timed_steps = TimedStepPolicy(self._ring)  # the stages' times will change
                return order
            elif not self._core.wait(None if self._parked else PARK_AFTER_S):
                self._park()

    def _send_next(self, ring_is_idle: bool = False) -> bool:
        if self._between_laps:
            sent_lap = self._between_laps.popleft()
        elif step := self._core.next_step():
            sent_lap = _SentLap(Lap(step, is_timed=self._timed_steps.take_turn(step)))
        else:
            return False
        if ring_is_idle and self._is_pipeline and sent_lap.lap.step.needs_logits:
            announced = replace(sent_lap.lap, notice_hops=self._other_stages - 1)
            sent_lap = _SentLap(announced, sent_lap.earlier_timings, is_alone=True)
        if ring_is_idle and self._channel and self._is_ping_due():
            self._ping()
        self._in_flight.append(sent_lap._replace(sent_s=perf_counter()))
        self._send(sent_lap.lap)
        return True

    def _is_ping_due(self) -> bool:
        since_s = perf_counter() - self._pinged_s
        if self._timed_steps.speed_has_changed:  # a link may be the cause
            return since_s >= self._ping_took_s / _URGENT_PING_BUDGET
        return since_s >= max(_PING_INTERVAL_S, self._ping_took_s / _PING_BUDGET)

    def _ping(self) -> None:
        self._pinged_s = perf_counter()
        # Only the pings tell which of a tensor stage's links is the slow one, if it has several.
        self._announce(Ping(is_large=any(group[2:] for group in self._ring.groups)))
        self._ping_took_s = perf_counter() - self._pinged_s

    def _send(self, frame: Frame) -> None:
        if self._channel:
            if self._parked:
                self._parked = False
                self._core.wake_followers(self._parks)
            self._channel.send(frame)

    def _receive_next(self) -> None:
        sent, earlier_timings, is_alone, sent_s = self._in_flight.popleft()
        if is_alone:
            self._core.prebuild(sent)
        arrival = self._channel.receive() if self._channel else Arrival(sent)
        lap, round_ms = arrival.frame, (perf_counter() - sent_s) * 1000
        if not isinstance(lap, Lap) or (lap.step, lap.number) != (sent.step, sent.number):
            raise FrameError("the ring returned a different step from the one expected")
        if self._other_stages:
            self._send_next()  # so that the first stage works while this one does
        started = perf_counter()
        is_last = lap.number + 1 == self._lap_count
        tensors: tuple[Tensor, ...] = ()
        if is_last:
            self._core.run_last_lap(lap)
        else:
            tensors = self._core.run_lap(lap)
        own_ms = (perf_counter() - started) * 1000
        timings = self._core.account((*lap.timings, arrival.timing(own_ms)))
        if self._channel:
            timings = with_latencies(timings, self._stage_ends, round_ms)
        self._timed_steps.observe(lap.step, lap.is_timed, round_ms + own_ms)
        if is_last:
            self._core.complete_step((*earlier_timings, *timings))
        else:
            following = Lap(lap.step, lap.number + 1, tensors, is_timed=lap.is_timed)
            self._between_laps.append(_SentLap(following, (*earlier_timings, *timings)))

    def _park(self) -> None:
        self._parks += 1
        self._announce(Park(self._parks))
        self._parked = True

    def _announce(self, frame: Park | Move | Ping | Restore) -> None:
        assert self._channel, "a lone rank is always parked"
        self._send(frame)
        self._channel.receive()
