"""Detects a denied Local Network permission. macOS has no API that reports it."""

import socket
from collections.abc import Callable, Iterable

_BONJOUR_GROUP, _DISCARD_PORT = "224.0.0.251", 9
_NO_ROUTE_TO_HOST = 65  # EHOSTUNREACH on macOS, which a denial gives at once


def send_empty_datagram(source: str) -> None:
    """Send an empty datagram with TTL 0: the permission is checked, but it never leaves the Mac."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(source))
        probe.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 0)
        probe.sendto(b"", (_BONJOUR_GROUP, _DISCARD_PORT))


def is_denied(
    sources: Iterable[str], send: Callable[[str], None] = send_empty_datagram
) -> bool | None:
    """Denied only if every interface has no route: one alone may fail for other reasons."""
    errors: list[int | None] = []
    for source in sources:
        try:
            send(source)
        except OSError as error:
            errors.append(error.errno)
        else:
            return False
    return True if set(errors) == {_NO_ROUTE_TO_HOST} else None
