"""Closing, quitting, signals, and an agent that goes away."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.app.driving import press, send_message, sheet, until, visible_text
from thunderloom.domain.plan import Plan
from thunderloom.domain.sampling import Sampling
from thunderloom.launch import coalition
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home
from thunderloom_app.state.chat.chat import ChatSettings
from thunderloom_app.state.chat.store import ChatStore
from thunderloom_app.views.commands import Command

CHATTING_WINDOW = Path(__file__).with_name("chatting_window.py")


@pytest.fixture
def running(open_window, cluster, tiny_model):
    def open_running(**options):
        window = open_window(cluster, **options)
        window.state.run_model(str(tiny_model))
        state = window.state
        until(lambda: state.plan_draft.placement)  # or it would deploy again after a quick stop
        until(lambda: state.deployments.active and state.deployments.active.takes_requests)
        until(lambda: state.conversation.can_send)
        return window

    return open_running


def deployments(home):
    async def ask():
        async with Client(home) as client:
            return (await client.status()).deployments

    return asyncio.run(ask())


@pytest.mark.parametrize("has_dock", [False, True])
def test_closing_the_window_leaves_the_model_running(running, cluster, has_dock):
    window, endings = running(has_dock=has_dock), []
    window.quit_handler.quit_confirmed.connect(lambda: endings.append("ended"))
    assert window.close()
    window.state.close()
    assert bool(endings) != has_dock
    assert [deployment.state for deployment in deployments(cluster)] == ["ready"]


def test_the_model_the_chat_and_the_plots_survive_a_killed_window(running, cluster, open_window):
    state = running().state
    workers, store = state.deployments.active.workers, ChatStore(cluster.path / "chats.sqlite")
    state.preferences.update(chat=ChatSettings(sampling=Sampling(min_tokens=8000, max_tokens=8000)))
    state.close()

    def saved_reply():
        return next((store.load(entry.id).turns[-1].text for entry in store.search("")), "")

    environment = os.environ | {"THUNDERLOOM_HOME": str(cluster.path)}
    with subprocess.Popen([sys.executable, CHATTING_WINDOW], env=environment) as app:
        try:
            so_far = until(saved_reply)
        finally:
            app.kill()

    window = open_window(cluster)
    state = window.state
    until(lambda: state.metrics.timeline and len(state.metrics.timeline.series))
    until(lambda: "Model ready" in [event.title for event in state.activity.events])
    assert state.deployments.active.workers == workers
    until(lambda: state.conversation.reply and state.conversation.reply.new_tokens)
    state.conversation.stop()
    until(lambda: not state.conversation.chat.pending)
    question, reply = state.conversation.chat.turns
    assert (question.text, reply.text[: len(so_far)]) == ("Go on", so_far)


@pytest.mark.parametrize(
    ("answer", "ends", "left"), [("Cancel", 0, 1), ("Keep Running", 1, 1), ("Stop and Quit", 1, 0)]
)
def test_quit_asks_what_to_do_with_a_running_model(running, cluster, answer, ends, left):
    window, endings = running(), []
    window.quit_handler.quit_confirmed.connect(lambda: endings.append("ended"))
    window.commands[Command.QUIT].trigger()
    press(sheet(window), answer)
    until(lambda: len(endings) == ends)
    assert len(deployments(cluster)) == left


def test_on_a_mac_the_app_stays_in_the_menu_bar_while_its_own_agent_is_wanted(
    running, cluster, monkeypatch
):
    monkeypatch.setattr(coalition, "HAS_COALITIONS", True)  # the cluster's agents are our children
    window, endings = running(has_dock=True), []
    window.quit_handler.quit_confirmed.connect(lambda: endings.append("ended"))
    window.commands[Command.QUIT].trigger()
    press(sheet(window), "Keep Running")
    until(lambda: not window.isVisible())
    window.state.deployments.stop_all(lambda: None, lambda _: None)
    until(lambda: not window.state.deployments.live)
    window.commands[Command.QUIT].trigger()
    assert not endings
    assert "Take this Mac offline?" in visible_text(sheet(window))
    press(sheet(window), "Quit")
    until(lambda: endings)


def test_on_a_mac_an_agent_that_the_app_started_ends_with_it(start_agents, monkeypatch):
    (agent,) = start_agents("Studio")
    for has_coalitions in (False, True):
        monkeypatch.setattr(coalition, "HAS_COALITIONS", has_coalitions)
        coalition.end_bound_agent(agent.home)
        assert (agent.home.contact() is None) is has_coalitions


def test_local_nodes_are_started_again_and_say_that_they_end_with_the_window(
    open_window, tmp_path, tiny_model
):
    window = open_window(Home(tmp_path / "local"), local_nodes=1)
    agent = window.state.agent
    psutil.Process(agent.status.this_mac.agent_pid).kill()
    until(lambda: "has stopped" in visible_text(window.notices))
    press(window.notices, "Start Again")
    until(lambda: agent.phase == "connected")
    assert not window.notices.items

    window.state.run_model(str(tiny_model))
    until(lambda: window.state.deployments.live)
    assert not window.close()
    assert "end when Thunderloom quits" in visible_text(sheet(window))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_app_and_its_local_nodes_cleanly(qapp, number):
    home = Home.default()
    script = "import thunderloom_app.main as m; raise SystemExit(m.run(m.Home.default(), 1, None))"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as app:
        try:
            node = psutil.Process(until(home.contact).pid)
            app.send_signal(number)
            _, errors = app.communicate(timeout=60)
        finally:
            app.kill()
    assert app.returncode == 0
    assert "Traceback" not in errors
    assert not node.is_running()


def test_a_reopened_window_has_the_history_of_every_plan(running, open_window, cluster):
    window = running()
    state, plans = window.state, ["Studio:0-0,mini:1-5", "Studio:0-2,mini:3-5"]
    state.conversation.configure(ChatSettings(sampling=Sampling(max_tokens=4, min_tokens=4)))
    for plan in plans:
        state.deployments.deploy(state.deployments.active.request(Plan.parse(plan)))
        until(lambda plan=plan: runs(state.deployments.active, plan))
        send_message(window, "Hi")
        until(lambda: state.conversation.reply is None)
    state.close()

    window = open_window(cluster)
    metrics = window.state.metrics
    until(lambda: metrics.timeline and len(metrics.timeline.series.tokens) == 8)
    until(lambda: "Plan changed" in [mark.label for mark in metrics.events])
    until(window.commands[Command.WHOLE_HISTORY].isEnabled)
    window.commands[Command.WHOLE_HISTORY].trigger()
    assert metrics.timeline.series.replicas == plans
    for plot in (window.plots.latency, window.plots.links):
        until(lambda plot=plot: "Plan changed" in [mark.label for mark in plot.chart.marks.labels])


def runs(deployment, plan):
    return (deployment.state, str(deployment.plan)) == ("ready", plan)


def test_the_window_opens_without_waiting_for_libraries_that_it_needs_only_later():
    code = "import sys, thunderloom_app.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    later = {"aiohttp", "keyring", "PIL", "pi_heif", "prometheus_client", "pypdfium2", "ziamath"}
    assert not later & set(modules)
