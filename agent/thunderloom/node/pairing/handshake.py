"""Pairing: SPAKE2 on the code, with both Macs' roster entries bound into the proof of its key.

An eavesdropper learns nothing of the code, and an impostor gets one guess for each handshake.
"""

import hmac
import time
from collections.abc import Callable
from dataclasses import dataclass

from spake2 import SPAKE2_A, SPAKE2_B, SPAKEError
from spake2.ed25519_basic import NotOnCurve

from thunderloom.domain.node import MAX_NODES
from thunderloom.domain.problem import ThunderloomError
from thunderloom.node.identity import node_id
from thunderloom.node.pairing.code import MAX_TRIES, PairingCode, clean_code
from thunderloom.node.pairing.roster import Roster
from thunderloom.protocol.peer import HANDSHAKE, Handshake, RosterEntry
from thunderloom.protocol.route import Endpoint

_HANDSHAKE_TIMEOUT_S = 30.0


@dataclass(frozen=True)
class _SharedKey:
    key: bytes
    inviter: RosterEntry  # the Mac where the code is typed
    joiner: RosterEntry  # the Mac that shows it

    def proof(self, side: bytes) -> str:
        entries = (self.inviter, self.joiner)
        transcript = "".join(entry.model_dump_json() for entry in entries).encode()
        return hmac.new(self.key, side + transcript, "sha256").hexdigest()

    def verify(self, side: bytes, proof: str | None) -> bool:
        return hmac.compare_digest(self.proof(side), proof or "")


class Pairing:
    """Both sides of the handshake: the inviter calls `invite`, and the joiner responds."""

    def __init__(self, roster: Roster, on_change: Callable[[], None]) -> None:
        self._roster = roster
        self._on_change = on_change
        self._code = PairingCode()
        self._pending: dict[str, tuple[float, _SharedKey]] = {}  # by the inviter's first message

    @property
    def code(self) -> str | None:
        return self._code.current(time.monotonic(), bool(self._roster.peers))

    def renew_code(self) -> str:
        code = self._code.renew(time.monotonic())
        self._on_change()
        return code

    async def invite(self, joiner: Endpoint, typed_code: str) -> str:
        """Add the Mac that shows this code, and return its id."""
        code = clean_code(typed_code)
        if code is None:
            raise _pairing_error(
                "A pairing code has six digits.", "Type the one that the Mac shows."
            )
        if len(self._roster.peers) + 1 >= MAX_NODES:
            raise _pairing_error(f"A cluster holds at most {MAX_NODES} Macs.", "Unpair one first.")
        pake = SPAKE2_A(code.encode())
        hello = Handshake(entry=self._own_entry(), message=pake.start().hex())
        answer = await joiner.call(HANDSHAKE, hello)
        shared = _SharedKey(_finish(pake, answer.message), hello.entry, answer.entry)
        proved = hello.model_copy(update={"proof": shared.proof(b"inviter")})
        if not shared.verify(b"joiner", (await joiner.call(HANDSHAKE, proved)).proof):
            raise _pairing_error("That Mac does not know the code.", "Check its address.")
        self._admit(shared)
        return node_id(answer.entry.certificate)

    async def handle_handshake(self, hello: Handshake) -> Handshake:
        now = time.monotonic()
        self._pending = {key: item for key, item in self._pending.items() if item[0] > now}
        return self._confirm(hello) if hello.proof else self._begin(hello, now)

    def _begin(self, hello: Handshake, now: float) -> Handshake:
        if node_id(hello.entry.certificate) == self._roster.own_id:
            raise _pairing_error("That address is this Mac's own.", "Use the other Mac's address.")
        code = self._code.take_try(now, bool(self._roster.peers))
        self._on_change()
        if code is None:
            raise _pairing_error(
                f"{self._roster.own.name} has no pairing code now: a code works once, and "
                f"{MAX_TRIES} wrong tries retire it.",
                "Get a new one on that Mac, from its window or with `thunderloom code`.",
            )
        pake = SPAKE2_B(code.encode())
        answer = Handshake(
            entry=self._own_entry(hello.entry.changed_ms), message=pake.start().hex()
        )
        shared = _SharedKey(_finish(pake, hello.message), hello.entry, answer.entry)
        self._pending[hello.message] = (now + _HANDSHAKE_TIMEOUT_S, shared)
        return answer

    def _confirm(self, hello: Handshake) -> Handshake:
        _, shared = self._pending.pop(hello.message, (0, None))
        if shared is None or not shared.verify(b"inviter", hello.proof):
            name = self._roster.own.name
            raise _pairing_error(
                f"That is not the code that {name} shows.", "Check it and try again."
            )
        self._code.use()
        self._pending.clear()
        self._admit(shared)
        return hello.model_copy(update={"proof": shared.proof(b"joiner")})

    def _own_entry(self, after_ms: int = 0) -> RosterEntry:
        changed_ms = self._roster.next_change_ms(max(time.time_ns() // 1_000_000, after_ms + 1))
        joined_ms = self._roster.own.joined_ms if self._roster.peers else changed_ms
        return self._roster.own.model_copy(
            update={"changed_ms": changed_ms, "joined_ms": joined_ms}
        )

    def _admit(self, shared: _SharedKey) -> None:
        """Add both entries, dated later than any removal that either Mac remembers."""
        renewed = {"changed_ms": shared.joiner.changed_ms, "removed": False}
        pair = (shared.inviter, shared.joiner)
        self._roster.merge(entry.model_copy(update=renewed) for entry in pair)


def _finish(pake: SPAKE2_A | SPAKE2_B, message: str) -> bytes:
    try:
        return bytes(pake.finish(bytes.fromhex(message)))
    except (SPAKEError, NotOnCurve, ValueError, AssertionError) as error:
        raise _pairing_error("The pairing handshake was malformed.", "Try again.") from error


def _pairing_error(cause: str, fix: str) -> ThunderloomError:
    return ThunderloomError.of("pairing", cause, fix)
