"""Finds which interface carried a burst of traffic, from the system's byte counters.

An address does not say: macOS may route 169.254/16 over Wi-Fi, and Linux answers for any of its
addresses on any interface.
"""

import socket
from collections.abc import Mapping
from typing import Literal

import psutil

_WRAP_BYTES = 1 << 32  # on macOS

ByteCounters = Mapping[str, int]


def read_byte_counters(direction: Literal["sent", "received"]) -> ByteCounters:
    """The counters of interfaces that have an IPv4 address, which excludes bridge members."""
    addresses = psutil.net_if_addrs()
    return {
        name: counts.bytes_sent if direction == "sent" else counts.bytes_recv
        for name, counts in psutil.net_io_counters(pernic=True, nowrap=False).items()
        if any(item.family == socket.AF_INET for item in addresses.get(name, ()))
    }


def carrying_interface(
    before: ByteCounters, after: ByteCounters, burst_bytes: int, expected: str | None
) -> str | None:
    """The expected interface, unless the counters show that another carried the burst."""
    grown = {name: after[name] - before[name] for name in before.keys() & after.keys()}
    grown = {name: size if size >= 0 else size % _WRAP_BYTES for name, size in grown.items()}
    busy = [name for name, size in grown.items() if size >= burst_bytes / 2]
    if expected in busy or not busy:
        return expected
    return min(busy, key=lambda name: abs(grown[name] - burst_bytes))
