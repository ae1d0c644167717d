"""All Macs in a cluster run one version, and a Mac of another is refused until it matches."""

from dataclasses import replace
from unittest.mock import patch

import pytest

from tests.support.cluster import until
from thunderloom.daemon import listeners
from thunderloom.domain.node import Versions
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.peer import OPEN_RELAY, Leg, OpenRelay
from thunderloom.protocol.version_check import VERSIONS_HEADER, VersionCheck, VersionMismatchError

CURRENT = Versions(thunderloom="0.10.0", mlx="0.32.5", mlx_lm="0.32.2")


def running(**changes):
    versions = CURRENT.model_copy(update=changes)
    return patch("thunderloom.node.hardware.versions", return_value=versions)


def update_warnings(status):
    return [warning.fix for warning in status.warnings if "same version" in warning.cause]


@pytest.mark.parametrize(
    ("other", "fix"),
    [
        ({}, None),
        ({"mlx": None}, None),
        ({"thunderloom": "0.9.0"}, "Update Thunderloom on b."),
        ({"thunderloom": "0.10.0rc1"}, "Update Thunderloom on b."),
        ({"thunderloom": "0.10.1", "mlx": "0.33"}, "Update Thunderloom on a."),
        ({"thunderloom": "nonsense"}, "Update Thunderloom on b."),
        ({"mlx": "0.33"}, "Reinstall Thunderloom on both, which restores the MLX that it needs."),
        (
            {"mlx_lm": "1"},
            "Reinstall Thunderloom on both, which restores the mlx-lm that it needs.",
        ),
    ],
)
def test_the_fix_names_the_mac_with_the_older_release(other, fix):
    headers = VersionCheck(CURRENT.model_copy(update=other), "b", "a").headers
    problem = VersionCheck(CURRENT, "a", "b").mismatch(headers)
    assert (problem and problem.fix) == fix


def test_a_later_release_may_add_to_the_header():
    headers = {VERSIONS_HEADER: '{"thunderloom": "1.0", "new": true}'}
    assert VersionCheck(CURRENT, "a", "b").mismatch(headers).fix == "Update Thunderloom on a."


async def test_paired_macs_of_two_releases_wait_until_both_are_updated(start):
    with running():
        a, b = await start("a"), await start("b")
    await a.invite(b)
    await b.stop()
    port = int(b.agent.advertiser.addresses[0].rpartition(":")[2])
    with running(thunderloom="0.11.0"):
        b = await start("b", port=port)
    for mac, other in (a, "b"), (b, "a"):
        status = await until(mac.client, update_warnings)
        assert update_warnings(status) == ["Update Thunderloom on a."]
        assert status.node(other).offline_reason.endswith("Update Thunderloom on a.")

    (connection,) = b.agent._peers.by_id.values()
    leg = Leg(source=b.agent.identity.id, target=b.agent.identity.id, address="127.0.0.1")
    relay = OpenRelay(inward=leg, onward=leg, port=port, single=True)
    with pytest.raises(VersionMismatchError):
        await anext(
            connection.endpoint_at(a.agent.advertiser.addresses[0]).stream(OPEN_RELAY, relay)
        )

    await a.stop()
    with running(thunderloom="0.11.0"):
        a = await start("a")
    assert not update_warnings(await a.sees(b))
    assert not update_warnings(await b.sees(a))


async def test_macs_of_two_releases_do_not_pair_and_no_try_is_spent(start):
    with running():
        old = await start("old")
    with running(thunderloom="0.11.0"):
        new = await start("new")
    code = (await new.client.status()).pairing_code
    for _ in range(4):
        with pytest.raises(ThunderloomError, match=r"Update Thunderloom on old\."):
            await old.client.pair(new.agent.advertiser.addresses, code)
    assert (await new.client.status()).pairing_code == code
    with pytest.raises(ThunderloomError, match=r"Update Thunderloom on the Mac at 127\."):
        await new.invite(old)
    assert old.agent.roster.peers == new.agent.roster.peers == {}


async def test_an_agent_that_sends_no_versions_is_taken_for_an_older_one(start):
    new, access = await start("new"), listeners._peer_access
    with patch.object(listeners, "_peer_access", lambda a: replace(access(a), version_check=None)):
        old = await start("old")
    with pytest.raises(ThunderloomError, match=r"runs an older version\..* on the Mac at 127\."):
        await new.invite(old)
    assert old.agent.roster.peers == {}
