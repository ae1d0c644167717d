"""The real step loop on threads, over a transport that has no buffer, as RDMA has none.

A seeded referee runs one rank at a time, so each seed is one exact interleaving, and a deadlock
is a state that it sees and not a timeout.
"""

import random
import threading
from collections import defaultdict
from contextlib import suppress
from functools import partial

from tests.engine.schedule.simulation import FakeKVStore, Simulation
from thunderloom.engine.loop.channel import Channel
from thunderloom.engine.loop.follower import follow
from thunderloom.engine.loop.frame import Tensor
from thunderloom.engine.loop.leader import Leader


class DeadlockError(Exception):
    pass


class _OverError(Exception):
    pass


class Referee:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._waiting = {}  # by rank: its turn, and when it may have it
        self._yielded = threading.Semaphore(0)
        self._errors = []
        self._over = False

    def block(self, rank, until=lambda: True):
        turn = threading.Semaphore(0)
        self._waiting[rank] = (turn, until)
        self._yielded.release()
        turn.acquire()
        if self._over:
            raise _OverError

    def play(self, ranks, finished):
        threads = [threading.Thread(target=self._run, args=item) for item in enumerate(ranks)]
        for thread in threads:
            thread.start()
            self._yielded.acquire()
        try:
            while not self._errors and not finished():
                ready = sorted(rank for rank, (_, until) in self._waiting.items() if until())
                if not ready:
                    raise DeadlockError
                self._waiting.pop(self._random.choice(ready))[0].release()
                self._yielded.acquire()
        finally:
            self._over = True
            for turn, _ in self._waiting.values():
                turn.release()
            for thread in threads:
                thread.join()
        if self._errors:
            raise self._errors[0]

    def _run(self, rank, work):
        try:
            with suppress(_OverError):
                self.block(rank)
                work()
        except Exception as error:
            self._errors.append(error)
            self._yielded.release()


class Wire:
    def __init__(self, referee, offers, rank, size):
        self.rank, self.left, self.right = rank, (rank - 1) % size, (rank + 1) % size
        self._block = partial(referee.block, rank)
        self._offers = offers

    def send(self, data, side="right"):
        link = (self.rank, side)
        self._offers[link] = data
        self._block(lambda: link not in self._offers)

    def receive(self, size, side="left"):
        link = (self.left, "right") if side == "left" else (self.right, "left")
        self._block(lambda: link in self._offers)
        data = self._offers.pop(link)
        assert len(data) == size, "each send must meet one receive of the same size"
        return data

    def await_data(self, side="left"):
        return False


class Rank:
    """Its "model" appends the number of each layer that it holds to the hidden state."""

    def __init__(self, ring, node, wire):
        self._stages, self._ranks, self._wire = ring.stages_of(node), ring.ranks_of(node), wire
        self._stores = defaultdict(FakeKVStore)
        self._prebuilt = None

    def account(self, timings):
        return timings

    def prebuild(self, lap):
        assert self._prebuilt is None
        self._prebuilt = lap.step, lap.number

    def run(self, lap):
        assert self._prebuilt in (None, (lap.step, lap.number)), "the announced lap comes next"
        self._prebuilt = None
        stage, step = self._stages[lap.number], lap.step
        if stage is None:
            return lap.tensors
        self._stores[lap.number].run(step)  # which fails unless steps come in order
        self._sum()
        hidden = bytes(lap.tensors[0].data if lap.tensors else bytes(300)) + bytes(stage.layers)
        return (Tensor("uint8", (len(hidden),), hidden),)

    def _sum(self):
        wire, first, last = self._wire, self._ranks[0], self._ranks[-1]
        if wire.rank != first:
            assert wire.receive(3) == b"sum"
        if wire.rank != last:
            wire.send(b"sum")
            wire.receive(5, "right")
        if wire.rank != first:
            wire.send(b"total", "left")


class Script:
    """A fake engine core: waves of requests, with a park between one wave and the next."""

    def __init__(self, rank, waves, simulation, wakes, block):
        self.prebuild, self.run_lap, self.next_step = rank.prebuild, rank.run, simulation.send
        self.wake_followers, self.account = wakes.append, rank.account
        self.publish = self.take_order = lambda: None
        self.outputs, self.finished = [], False
        self._waves, self._simulation, self._block = list(waves), simulation, block

    def run_last_lap(self, lap):
        (self._output,) = self.run_lap(lap)

    def complete_step(self, timings):
        self.outputs.append((bytes(self._output.data)[300:], len(timings)))
        self._simulation.complete_step()

    def wait(self, timeout_s):
        assert self._simulation.is_done, "the leader rests only when nothing is left"
        if timeout_s is not None:
            return False
        if not self._waves:
            self.finished = True
            self._block(lambda: False)
        for number, (prompt_tokens, new_tokens) in enumerate(self._waves.pop(0)):
            self._simulation.submit(range(number, number + prompt_tokens), new_tokens)
        return True


def _follow(channel, rank, ends_stage, sleep):
    sleep(0)
    follow(channel, rank, ends_stage, sleep)


def simulate(ring, waves, tuning, seed, leader_class=Leader):
    referee, offers, wakes, size = Referee(seed), {}, [], len(ring.nodes)
    programs = []
    for number, node in enumerate(ring.nodes):
        wire = Wire(referee, offers, number, size)
        rank, block = Rank(ring, node, wire), partial(referee.block, number)
        if node == ring.leader:
            script = Script(rank, waves, Simulation(tuning, len(ring.groups)), wakes, block)
            programs.append(leader_class(ring, Channel(wire) if size > 1 else None, script).run)
        else:
            sleep = partial(lambda block, park: block(lambda: park in wakes), block)
            ends_stage = number == ring.ranks_of(node)[-1]
            programs.append(partial(_follow, Channel(wire), rank, ends_stage, sleep))
    referee.play(programs, lambda: script.finished)
    return script.outputs
