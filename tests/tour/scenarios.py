"""The tour's scenarios. Each drives the window and yields (name, widget) for each screenshot."""

import asyncio

import psutil
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from tests.app.driving import (
    answer_sheet,
    choose,
    click,
    drag_layers,
    menu_item,
    press,
    send_message,
    sheet,
    until,
    visible_text,
)
from tests.benchmarks.versus.models import smollm
from tests.support.checkpoints import TINY_LLAMA, write_checkpoint
from tests.support.cluster import running_agents, running_nodes, status_of
from tests.support.fake_hub import TOKEN, serving_hub
from tests.support.fake_mac_cluster import agents_on, macs, mesh
from tests.support.separate_disks import three_macs
from tests.support.tokenizer_files import write_tokenizer
from tests.tour.chat import chat
from tests.tour.steps import menu_bar, open_window, screens, sheets, title
from thunderloom.domain.cluster_file import ClusterFile
from thunderloom.domain.sampling import Sampling
from thunderloom.protocol.home import Home
from thunderloom_app.state.chat.chat import ChatSettings
from thunderloom_app.views.commands import Command, Submenu

MANUAL_IMAGES = {
    "welcome.png": "welcome-found-light.png",
    "window.png": "running-placement-light.png",
    "planner.png": "planner-four-light.png",
    "models.png": "models-fit-light.png",
    "menu-bar.png": "menu-bar-light.png",
}

_QUESTION = "Write a Python function that adds two numbers."
_SHEETS = (
    *(
        Command.ADD_MAC,
        Command.MEMORY_LIMIT,
        Command.FREE_MAC,
        Command.TUNING,
        Command.PREDICTED_SPEED,
    ),
    *(Command.SELECT_LAYERS, Command.SAVE_PLAN, Command.CHAT_SETTINGS),
    *(
        Command.HUB_TOKEN,
        Command.API_PORT,
        Command.API_ORIGINS,
        Command.BENCHMARK,
        Command.INSTALL_COMMAND,
    ),
    *(Command.ABOUT, Command.STOP_AND_QUIT, Command.QUIT),
)


def unconnected(folder):
    """Before the agent answers, and after it has failed to start."""
    home = Home(folder)
    (folder / "node.json").write_text("{")
    with open_window(home) as window:
        yield from screens(window, "starting")
        window.show_welcome()
        yield "starting-welcome", window
        window.state.start()
        until(lambda: window.state.agent.phase == "lost")
        yield "failed-welcome", window
        yield from screens(window, "failed")
        yield from menu_bar(window, "failed-menu-bar")
        window.state.installation.is_replaced = True
        window.state.installation.changed.emit()
        yield "updated", window


def two_macs(folder):
    """From the welcome to a chat, and then the loss of the other Mac."""
    with (
        running_agents(folder, ["Studio", "mini"], "4GB") as (studio, mini),
        open_window(studio.home) as window,
    ):
        state, other = window.state, asyncio.run(status_of(mini.home))
        state.start()
        window.show_welcome()
        found = until(lambda: window.first_run.pairing.nearby.rows.get(other.this_mac.id))
        until(lambda: window.first_run.model.caption)
        menu_item(window.first_run.model.menu(), "SmolLM2 135M").trigger()
        yield "welcome-found", window
        yield from screens(window, "empty")
        window.show_welcome()
        QTest.keyClicks(found.code, "12")
        click(found.button)
        until(found.error.text)
        yield "welcome-wrong-code", window
        QTest.keyClicks(found.code, other.pairing_code)
        click(found.button)
        until(lambda: "2 Macs" in visible_text(window.first_run))
        yield "welcome-paired", window
        click(window.first_run.start)
        until(lambda: state.deployments.active)
        yield "loading", window
        until(lambda: state.plan_draft.search.spread and state.conversation.can_send)
        yield "first-run", window
        window.commands[Command.SPREAD].trigger()
        click(window.placement.toolbar.apply)
        until(lambda: state.deployments.active.plan.nodes[1:] and state.plan_draft.is_applied)
        until(lambda: state.deployments.active.state == "ready")
        yield from _chatting(window)
        yield from screens(window, "running")
        window.show_screen(Command.SHOW_PLACEMENT)
        yield from _editing(window)
        yield from _other_tabs(window)
        yield from sheets(window, _SHEETS)
        yield from menu_bar(window, "menu-bar")
        window.commands[Command.SETTINGS].trigger()
        yield "settings", window.settings
        window.settings.close()
        window.commands[Command.SHOW_CHAT].trigger()
        yield "without-chat", window
        window.commands[Command.SHOW_CHAT].trigger()
        psutil.Process(mini.pid).kill()
        until(lambda: not state.agent.status.node("mini").online)
        until(lambda: not state.deployments.active.is_starting)
        yield from screens(window, "lost")


def compare(folder):
    """Find the Fastest, for a tiny model on two local nodes."""
    tiny = write_checkpoint(folder / "tiny", TINY_LLAMA, tokenizer_from=smollm())
    with running_nodes(folder / "home", 2) as home, open_window(home) as window:
        state = window.state
        state.start()
        until(lambda: state.agent.status.links)
        window.show_screen(Command.SHOW_PLACEMENT)
        state.plan_draft.choose(str(tiny))
        click(window.speed_tabs.find_fastest)
        yield "sheet-find-fastest", sheet(window)
        press(sheet(window), "Start")
        until(lambda: state.comparison.progress)
        yield "finding-fastest", window
        while state.comparison.progress:
            QTest.qWait(100)
        until(lambda: state.comparison.rows)
        yield "compare", window
        yield from sheets(window, [Command.FORGET_MEASUREMENTS])


def planner(folder):
    with open_window(Home(folder)) as window:
        window.show_screen(Command.SHOW_PLANNER)
        for name, cluster, model in (
            ("four", "Four", "deepseek-v3"),
            ("eight", "Eight", "kimi-k2"),
        ):
            choose(window, Submenu.READY_MADE, cluster)
            window.state.planner.choose_model(model)
            until(lambda: window.state.planner.plan_draft.placement)
            yield f"planner-{name}", window
        sixteen = [
            {"name": f"Studio {n + 1}", "chip": "M4 Max", "memory_gb": 64} for n in range(16)
        ]
        cluster = ClusterFile(nodes=sixteen, link="thunderbolt5-rdma", topology="ring")
        window.state.planner.macs.use(cluster)
        window.state.planner.choose_model("llama-3.1-405b")
        window.state.planner.choose_bits("8")
        until(lambda: window.state.planner.plan_draft.placement)
        yield "planner-sixteen", window


def thunderbolt(folder):
    """Four simulated Macs in a Thunderbolt mesh."""
    with agents_on(mesh(macs(4)), folder) as (home, *_), open_window(home) as window:
        window.state.start()
        until(lambda: len(window.state.agent.status.links) == 4 * 3)
        window.show_screen(Command.SHOW_CLUSTER)
        yield "thunderbolt-cluster", window
        window.commands[Command.SET_UP].trigger()
        until(lambda: sheet(window).setup.phase is None)
        yield "thunderbolt-assistant", sheet(window)


def downloads(folder):
    """Download from a fake Hub, which stalls partway through the weights."""
    with serving_hub() as hub, three_macs(folder, hub.url) as group:
        tiny = write_checkpoint(folder / "tiny", TINY_LLAMA)
        ref = hub.add("org/gated", write_tokenizer(tiny, {"config.json": None}))
        hub.gated.add(ref)
        hub.holds[ref, "model.safetensors"] = 8 << 20
        with open_window(group.home("node1")) as window:
            window.state.start()
            page, model_store = window.models, window.state.model_store
            window.show_screen(Command.SHOW_MODELS)
            until(lambda: len(window.state.fits.results) >= 10)
            yield "models-fit", window
            page.field.setText("no such thing")
            yield "models-no-match", window
            page.field.setText(f"https://huggingface.co/{ref}")
            QTest.keyClick(page.field, Qt.Key.Key_Return)
            until(lambda: page.list.chosen and page.list.chosen.fit_state == "blocked")
            yield "models-gated", window
            model_store.set_token(TOKEN)
            until(lambda: page.list.chosen.fit_state == "fits")
            choose(window, Submenu.DOWNLOAD_TO, "node3")
            until(lambda: any(each.done_bytes for each in model_store.transfers))
            yield "models-downloading", window
            yield from sheets(window, [Command.CANCEL_DOWNLOADS])
            hub.holds.clear()
            until(lambda: "node3: whole" in visible_text(page.details))
            yield from sheets(window, [Command.DELETE_MODEL])


def self_test(folder):
    with open_window(Home(folder)) as window:
        test = window.state.self_test
        window.commands[Command.SELF_TEST].trigger()
        until(lambda: test.checks)
        yield "sheet-self-test", sheet(window)
        until(lambda: not test.is_running)
        yield "sheet-self-test-done", sheet(window)


SCENARIOS = self_test, unconnected, chat, two_macs, compare, downloads, planner, thunderbolt


def _chatting(window):
    conversation = window.state.conversation
    conversation.configure(
        ChatSettings(sampling=Sampling(temperature=0, max_tokens=90, stop=["You can"]))
    )
    send_message(window, _QUESTION)
    until(lambda: len(conversation.chat.turns[-1].text) > 20)
    yield "streaming", window
    until(lambda: conversation.reply is None)
    conversation.configure(ChatSettings())
    window.commands[Command.HISTORY].trigger()
    yield "history", window
    window.commands[Command.HISTORY].trigger()


def _editing(window):
    placement = window.state.plan_draft.placement
    pointer = drag_layers(window, range(4), placement.plan.nodes[-1], "share")
    yield "dragging", window
    pointer.release()
    yield "adjusted", window
    drag_layers(window, range(10, 30), placement.plan.nodes[-1]).release()
    yield "edited", window
    window.commands[Command.REVERT].trigger()
    window.commands[Command.SELECT_LAYERS].trigger()
    yield "sheet-refusal", answer_sheet(window, "7 to nine hundred")
    sheet(window).reject()
    running = window.state.plan_draft.model
    window.state.plan_draft.choose("/no/such/model")
    until(lambda: window.state.plan_draft.model_problems)
    yield "unknown-model", window
    window.state.plan_draft.choose(running)
    until(lambda: window.state.plan_draft.placement)


def _other_tabs(window):
    window.show_screen(Command.SHOW_API)
    window.state.api.change(enabled=True, port=0)
    window.state.api.renew_key()
    until(lambda: window.state.api.state.settings.key)
    yield "api-served", window
    for command in (Command.STORED_MODELS, Command.STORAGE):
        window.commands[command].trigger()
        yield title(command), window
    window.commands[Command.PROFILE].trigger()
    yield "profiling", window
    until(lambda: not window.commands[Command.CANCEL_PROFILE].isEnabled())
    yield "profile", window
    window.cluster_tabs.tab.choose(window.cluster)
    window.show_screen(Command.SHOW_PLACEMENT)
