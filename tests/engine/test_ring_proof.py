"""The ring proof's deadlines. tests/cluster/links/test_encryption.py runs it on real links."""

import pytest

from thunderloom.domain.plan import Plan
from thunderloom.domain.ring import Ring
from thunderloom.engine import ring_proof

DEADLINE_S = 45


class SlowEcho:
    """A ring whose neighbour sends back what it was sent, on a clock of its own."""

    rank = left = right = 0
    largest_send_bytes = 1 << 22

    def __init__(self, bytes_per_s):
        self.now_s, self._bytes_per_s = 0.0, bytes_per_s

    def renew_deadline(self, extra_s):
        self._deadline_s = self.now_s + DEADLINE_S + extra_s

    def send(self, data, side):
        self._sent = data

    def await_data(self, side):
        self.now_s += len(self._sent) / self._bytes_per_s
        if self.now_s > self._deadline_s:
            raise TimeoutError

    def receive(self, size, side):
        return self._sent

    def barrier(self):
        pass


def prove(monkeypatch, bytes_per_s):
    comm = SlowEcho(bytes_per_s)
    monkeypatch.setattr(ring_proof, "monotonic", lambda: comm.now_s)
    ring_proof.prove_ring(comm, Ring.of(Plan.parse("a:0,b:1").replicas[0]))
    return comm.now_s


def test_a_slow_link_gets_the_time_that_it_needs_and_a_dead_one_does_not(monkeypatch):
    assert prove(monkeypatch, bytes_per_s=50_000) > 3 * DEADLINE_S
    with pytest.raises(TimeoutError):
        prove(monkeypatch, bytes_per_s=1)
