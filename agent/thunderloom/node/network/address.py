"""Parses agents' addresses, opens the listening socket, and finds an address that answers."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable, Iterable

from thunderloom.domain.problem import ThunderloomError

DEFAULT_PORT = 52730

_LABEL = r"[a-z0-9][a-z0-9-]{0,62}"
_HOST = rf"{_LABEL}(?:\.{_LABEL}){{0,15}}\.?"
_ADDRESS = re.compile(rf"(?:https?://)?({_HOST})(?::(\d{{1,5}}))?/?", re.ASCII | re.I)


def clean_address(text: str) -> str:
    """Normalise a typed address to host:port."""
    match = _ADDRESS.fullmatch(text.strip())
    port = int(match[2] or DEFAULT_PORT) if match else 0
    if not match or not 0 < port < 1 << 16:
        fix = (
            f"Give an IPv4 address or a host name, such as 10.0.0.2 or studio.local:{DEFAULT_PORT}."
        )
        raise ThunderloomError.of("input", f"{text[:80]!r} is not an address.", fix)
    return f"{match[1]}:{port}"


def listen(host: str | None, port: int | None) -> socket.socket:
    """With no port, listen on the default one, or on any free one if that is taken."""
    try:
        if host is not None:
            ipaddress.IPv4Address(host)  # MLX's links are IPv4 only
        try:
            return socket.create_server((host or "", DEFAULT_PORT if port is None else port))
        except OSError:
            if port is not None:
                raise
            return socket.create_server((host or "", 0))
    except (OSError, ValueError) as error:
        raise ThunderloomError.of(
            "input",
            f"The agent cannot listen on {host or 'every address'}: {error}.",
            "Give an IPv4 address of this Mac, and a port that is free.",
        ) from error


async def first_to_answer(
    addresses: Iterable[str], attempt: Callable[[str], Awaitable[object]]
) -> str:
    """Try all addresses at once, since a Mac has many and a wrong one can hang for seconds."""

    async def tried(address: str) -> str:
        await attempt(address)
        return address

    tasks = [asyncio.create_task(tried(address)) for address in dict.fromkeys(addresses)]
    errors = []
    try:
        for task in asyncio.as_completed(tasks):
            try:
                return await task
            except ThunderloomError as error:
                errors.append(error)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    # Prefer an explicit refusal to "unreachable", since it says more.
    no_address = ThunderloomError.of("unreachable", "Its address is not known.", "Pair it again.")
    raise next((error for error in errors if error.code != "unreachable"), [*errors, no_address][0])
