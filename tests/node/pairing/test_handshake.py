"""The handshake between two in-memory nodes, with someone in the middle."""

import pytest

from thunderloom.domain.problem import ThunderloomError
from thunderloom.node.identity import Identity
from thunderloom.node.pairing.handshake import Pairing
from thunderloom.node.pairing.roster import Roster
from thunderloom.protocol.home import Home
from thunderloom.protocol.peer import RosterEntry


@pytest.fixture
def rosters(tmp_path):
    def make(name):
        home = Home(tmp_path / name)
        home.create()
        return Roster(
            home, RosterEntry(certificate=Identity.load(home).certificate, name=name), list
        )

    return [make(name) for name in "abx"]


class ManInTheMiddle:
    def __init__(self, joiner, outbound=lambda hello: hello, inbound=lambda answer: answer):
        self._joiner, self._outbound, self._inbound = joiner, outbound, inbound

    async def call(self, _, hello):
        return self._inbound(await self._joiner.handle_handshake(self._outbound(hello)))


@pytest.mark.parametrize("direction", ["outbound", "inbound"])
async def test_a_man_in_the_middle_cannot_substitute_a_certificate(rosters, direction):
    a, b, intruder = rosters
    joiner = Pairing(b, list)
    swap = {direction: lambda message: message.model_copy(update={"entry": intruder.own})}
    with pytest.raises(ThunderloomError, match="not the code"):
        await Pairing(a, list).invite(ManInTheMiddle(joiner, **swap), joiner.code)
    assert a.peers == b.peers == {}
    assert await Pairing(a, list).invite(ManInTheMiddle(joiner), joiner.code) == b.own_id


@pytest.mark.parametrize("message", ["00", "41" + "ff" * 32, "42" + "01" * 32])
async def test_a_malformed_handshake_is_refused(rosters, message):
    joiner = Pairing(rosters[1], list)
    relay = ManInTheMiddle(joiner, lambda hello: hello.model_copy(update={"message": message}))
    with pytest.raises(ThunderloomError):
        await Pairing(rosters[0], list).invite(relay, joiner.code)
    assert rosters[1].peers == {}


def test_a_sleeping_mac_cannot_bring_a_removed_one_back(rosters):
    a, b, gone = rosters
    for roster in (a, b):
        roster.merge([a.own, b.own, gone.own])
    a.merge([gone.own.model_copy(update={"removed": True, "changed_ms": a.next_change_ms(0)})])
    a.merge(b.entries)
    b.merge(a.entries)
    assert (set(a.peers), set(b.peers)) == ({b.own_id}, {a.own_id})


@pytest.mark.parametrize("content", ["{", '{"version": 2}'])
def test_a_damaged_or_newer_identity_is_refused_and_kept(tmp_path, content):
    (tmp_path / "identity.json").write_text(content)
    with pytest.raises(ThunderloomError, match="damaged, or was written by a newer"):
        Identity.load(Home(tmp_path))
    assert (tmp_path / "identity.json").read_text() == content
