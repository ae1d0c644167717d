"""Dragging a new Thunderloom.app over the one that is running."""

import asyncio
import os
import subprocess

import psutil

from tests.app.driving import answer_sheet, send_message, until, visible_text
from tests.support.bundles import make_bundle
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.sampling import Sampling
from thunderloom.launch.upgrade import is_outdated
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home, Origin
from thunderloom.protocol.stored import write_stored
from thunderloom_app.state.chat.chat import ChatSettings
from thunderloom_app.views.commands import Command


async def pair(home, other):
    async with Client(home) as here, Client(other) as there:
        status = await there.status()
        await here.pair(status.this_mac.address, status.pairing_code)


def test_the_agent_restarts_and_keeps_pairings_models_plans_and_chats(
    start_agents, open_window, tiny_model, tmp_path
):
    app, home = tmp_path / "My Apps" / "Thunderloom.app", Home(tmp_path / "Studio")
    old, new = make_bundle(app, "old"), make_bundle(tmp_path / "New.app", "new")
    command = [old.interpreter, "-m", "thunderloom", "agent", "--name", "Studio", "--port", "0"]
    environment = os.environ | {"THUNDERLOOM_HOME": str(home.path)}
    with subprocess.Popen([*command, "--memory-limit", "2GB"], env=environment) as agent:
        try:
            (mini,) = start_agents("mini")
            origin = until(home.contact).origin
            asyncio.run(pair(home, mini.home))
            window = open_window(home, connect=False)
            state = window.state
            state.installation.origin = origin  # as if the window ran from the bundle too
            state.start()
            until(lambda: state.this_mac.node)
            state.this_mac.limit_memory(1800 << 20)
            state.plan_draft.choose(str(tiny_model))
            state.deployments.deploy(DeployRequest(model=str(tiny_model), plan="Studio:0-5"))
            state.conversation.configure(ChatSettings(sampling=Sampling(max_tokens=2)))
            until(lambda: state.conversation.can_send and state.plan_draft.placement)
            window.commands[Command.SAVE_PLAN].trigger()
            answer_sheet(window, "Mine")
            send_message(window, "Before")
            until(lambda: state.conversation.reply is None)
            running = state.deployments.active
            assert not is_outdated(origin)

            app.rename(tmp_path / "Trash.app")
            assert is_outdated(origin)
            new.path.rename(app)
            until(lambda: (contact := home.contact()) and contact.origin.build == "new")
            until(lambda: (active := state.deployments.active) and active.epoch > running.epoch)
            until(lambda: state.deployments.active.state == "ready")
            until(lambda: "has been updated" in visible_text(window.notices))
            send_message(window, "After")
            until(lambda: state.conversation.reply is None)
            state.close()

            state = open_window(home).state
            assert {node.name for node in state.agent.status.nodes} == {"Studio", "mini"}
            assert state.this_mac.node.settings.memory_limit_bytes == 1800 << 20
            assert state.deployments.active.plan == running.plan
            assert [saved.name for saved in state.saved_plans.value.plans] == ["Mine"]
            (entry,) = until(lambda: state.history.entries)
            chats = []
            state.history.use(entry.id, chats.append)
            assert [turn.finish_reason for turn in until(lambda: chats)[0].turns[1::2]] == [
                "max_tokens"
            ] * 2
        finally:
            agent.terminate()


def test_the_app_replaces_an_old_agent_revives_a_crashed_one_and_can_stop_it(
    start_agents, open_window, monkeypatch
):
    monkeypatch.setattr("thunderloom_app.state.agent._MIN_UPTIME_S", 0)
    (old,) = start_agents("Studio")
    home = old.home
    aged = home.contact().model_copy(update={"origin": Origin(release="0.0.1")})
    write_stored(home.contact_file, aged)
    window = open_window(home)
    own, endings = window.state.this_mac, []
    try:
        crashed = own.node.agent_pid
        assert crashed != old.pid
        psutil.Process(crashed).kill()
        until(lambda: own.node and own.node.agent_pid != crashed)
    finally:
        window.quit_handler.quit_confirmed.connect(lambda: endings.append("ended"))
        window.commands[Command.STOP_AND_QUIT].trigger()
    until(lambda: endings and own.summary.state == "Stopped")
    assert home.contact() is None
