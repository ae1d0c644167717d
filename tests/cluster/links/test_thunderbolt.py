"""Real agents and real workers, on fake Macs."""

import json
from unittest.mock import AsyncMock, patch

import psutil
import pytest

from tests.support.cluster import ask, deploy, until
from tests.support.fake_mac_cluster import agents_on, macs, mesh, set_up
from thunderloom.cli.checkup import setup as terminal
from thunderloom.domain.node import NodeSettings
from thunderloom.domain.problem import ThunderloomError
from thunderloom.planner.setup.findings import setup_findings
from thunderloom.protocol import control, peer
from thunderloom.protocol.client import Client


@pytest.fixture
def pair(tmp_path):
    group = mesh(macs(2), cables=2)
    with agents_on(group, tmp_path) as homes:
        yield group, homes


async def remedy_for(client, name):
    return next(
        f for f in setup_findings((await client.status()).nodes) if f.node == name
    ).remedies[0]


async def test_a_group_that_does_not_form_falls_back_to_tcp(tmp_path, tiny_model):
    """The Macs look ready, but MLX's build for this machine has no JACCL to start."""
    with agents_on(set_up(mesh(macs(2))), tmp_path) as (home, _):
        async with Client(home) as client:
            await client.configure("B", NodeSettings(fast_sync=True))
            deployment = await deploy(client, tiny_model, "A:0-2,B:3-5")
            (transport,) = deployment.transports
            assert (transport.kind, transport.fell_back) == ("tcp", True)
            assert "JACCL did not start" in transport.reason
            assert (await ask(client, deployment, "Hello", max_tokens=3)).completion_tokens == 3
            variables = [psutil.Process(worker.pid).environ() for worker in deployment.workers]
            assert [each["MLX_METAL_FAST_SYNCH"] for each in variables] == ["0", "1"]


async def test_a_change_is_made_on_its_own_mac_and_undone_from_the_record(pair):
    (a, b), (home, other_home) = pair
    async with Client(home) as client, Client(other_home) as other:
        assert any("loop" in warning.cause for warning in (await client.status()).warnings)
        remedy = await remedy_for(client, "A")
        (undo,) = await client.apply_remedy(remedy)
        assert (a.prompts, b.prompts) == ([remedy.commands], [])
        assert json.loads((home.path / "setup.json").read_text())["version"] == 1

        await until(other, lambda status: not status.node("A").thunderbolt.bridge_on)
        await other.apply_remedy(await remedy_for(other, "B"))
        await until(client, lambda status: not setup_findings(status.nodes))

        assert await client.undo_remedy(undo) == ()
        assert (await client.status()).this_mac.thunderbolt.bridge_on


async def test_nothing_runs_but_what_this_mac_itself_would_offer(pair):
    (a, b), (home, _) = pair
    async with Client(home) as client:
        own = await remedy_for(client, "A")
        altered = own.model_copy(update={"commands": (("/bin/echo", "hello"),)})
        for remedy in (altered, await remedy_for(client, "B")):
            with pytest.raises(ThunderloomError, match="nothing was run"):
                await client.apply_remedy(remedy)
        (undo,) = await client.apply_remedy(own)
        with pytest.raises(ThunderloomError, match="nothing was run"):
            await client.undo_remedy(undo.model_copy(update={"commands": altered.commands}))
    assert (a.prompts, b.prompts) == ([own.commands], [])
    for_peers = {route.name for route in vars(peer).values() if hasattr(route, "takes")}
    assert not for_peers & {control.APPLY_REMEDY.name, control.UNDO_REMEDY.name}


@pytest.mark.parametrize(("refused", "left_to_undo"), [("prompt", 0), ("-setmanual", 1)])
async def test_a_change_that_fails_half_way_can_be_undone(pair, refused, left_to_undo):
    (a, _), (home, _) = pair
    a.refuses = refused
    async with Client(home) as client:
        with pytest.raises(ThunderloomError):
            await client.apply_remedy(await remedy_for(client, "A"))
        undos = await client.review_setup()
        assert len(undos) == left_to_undo
        for undo in undos:
            assert await client.undo_remedy(undo) == ()
    assert a.thunderbolt(afresh=True).bridge_on


async def test_a_raised_ceiling_is_used_at_once_and_forgotten_with_a_restart(tmp_path):
    (mac,) = macs(1, ceiling_mb=0)
    with agents_on([mac], tmp_path) as (home,):
        async with Client(home) as client:
            for _ in range(2):
                before = (await client.status()).this_mac.usable_bytes
                assert len(await client.apply_remedy(await remedy_for(client, "A"))) == 1
                assert (await client.status()).this_mac.usable_bytes > before
                mac.restart()
                assert await client.review_setup() == ()


async def test_doctor_changes_nothing_without_a_yes(pair, capsys):
    (a, _), (home, _) = pair
    with patch.object(terminal, "read_line", AsyncMock(side_effect=["", None, "y", "n", "yes"])):
        await terminal.fix(home)
        assert a.prompts == []
        await terminal.fix(home)
        await terminal.undo(home)
        assert len(a.prompts) == 1
        await terminal.undo(home)
    assert a.thunderbolt(afresh=True).bridge_on
    printed = capsys.readouterr()
    assert "sudo /sbin/ifconfig bridge0 down" in printed.out
    assert "run it on B too" in printed.err
