"""The step loop of a follower, which is any rank but the last. A follower decides nothing."""

from collections.abc import Callable
from time import perf_counter
from typing import Protocol

from thunderloom.engine.loop.channel import Channel
from thunderloom.engine.loop.frame import Lap, Move, Park, Ping, RankTiming, Restore, Tensor


class Layers(Protocol):
    def prebuild(self, lap: Lap) -> None:
        """Build the graph of the next lap, before its hidden state arrives."""

    def run(self, lap: Lap) -> tuple[Tensor, ...]: ...

    def account(self, timings: tuple[RankTiming, ...]) -> tuple[RankTiming, ...]:
        """Complete a lap's timings so far, of which the last is this rank's."""


def follow(
    channel: Channel, layers: Layers, ends_stage: bool, sleep_until_woken: Callable[[int], None]
) -> Move | Restore:
    """Relay frames until there is other work. A follower starts parked, so first await wake 0."""
    while True:
        match relay(channel, layers, ends_stage):
            case Park(number):
                sleep_until_woken(number)
            case Move() | Restore() as order:
                return order


def relay(
    channel: Channel, layers: Layers, ends_stage: bool
) -> Park | Move | Ping | Restore | None:
    """Handle one frame. `ends_stage` is false if the next rank is in this tensor-parallel group."""
    arrival = channel.receive()
    frame = arrival.frame
    if isinstance(frame, Park | Move | Ping | Restore):
        channel.send(frame)
        return frame
    if frame.notice_hops:
        channel.send(
            Lap(frame.step, frame.number, notice_hops=frame.notice_hops - 1, is_notice=True)
        )
    if frame.is_notice:
        layers.prebuild(frame)
    elif ends_stage:
        started = perf_counter()
        tensors = layers.run(frame)
        own = arrival.timing((perf_counter() - started) * 1000)
        timings = layers.account((*frame.timings, own))
        channel.send(Lap(frame.step, frame.number, tensors, timings, is_timed=frame.is_timed))
    else:
        # The group computes together, so its next member needs the input first.
        timings = layers.account((*frame.timings, arrival.timing(0.0)))
        channel.send(Lap(frame.step, frame.number, frame.tensors, timings, is_timed=frame.is_timed))
        layers.run(frame)
    return None
