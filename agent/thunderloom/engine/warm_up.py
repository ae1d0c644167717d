"""The warm-up: one token through the whole replica, before it reports ready.

This reads whatever else the node needs outside its layers, builds the kernels, and shows that the
stages fit together.
"""

from thunderloom.engine.loop.channel import Channel
from thunderloom.engine.loop.follower import relay
from thunderloom.engine.loop.frame import Lap, Tensor
from thunderloom.engine.loop.step import Open, Step
from thunderloom.engine.model_runner import ModelRunner

_STEP = Step((Open(cache=0),), cache=0, tokens=((0,),), needs_logits=True)


class _WarmUpRunner:
    def __init__(self, runner: ModelRunner) -> None:
        self._runner = runner
        self.account = runner.account

    def prebuild(self, lap: Lap) -> None:
        raise AssertionError("the warm-up sends no advance notices")

    def run(self, lap: Lap) -> tuple[Tensor, ...]:
        self._runner.check_prebuild(lap)
        return self._runner.run(lap)


def lead_warm_up(runner: ModelRunner, channel: Channel | None, lap_count: int) -> int:
    """Return the width of the logits."""
    tensors: tuple[Tensor, ...] = ()
    for number in range(lap_count - 1):
        tensors = _WarmUpRunner(runner).run(_round_trip(Lap(_STEP, number, tensors), channel))
    last = _round_trip(Lap(_STEP, lap_count - 1, tensors), channel)
    runner.check_prebuild(last)
    (logits,) = runner.build(last)
    runner.evaluate(logits)
    runner.clear_caches()
    return logits.shape[-1]


def follow_warm_up(runner: ModelRunner, channel: Channel, lap_count: int, ends_stage: bool) -> None:
    for _ in range(lap_count):
        relay(channel, _WarmUpRunner(runner), ends_stage)
    runner.clear_caches()


def _round_trip(lap: Lap, channel: Channel | None) -> Lap:
    if channel is None:
        return lap
    channel.send(lap)
    returned = channel.receive().frame
    assert isinstance(returned, Lap), "nothing parks before it is ready"
    return returned
