"""The menu-bar item and Settings, on a Mac whose window is closed."""

import asyncio
import re

import pytest
from PySide6.QtWidgets import QMenu

from tests.app.driving import answer_sheet, click, menu_item, press, sheet, until, visible_text
from tests.support.cluster import STORY, deploy, request_for
from thunderloom.domain.model import ModelSource
from thunderloom.domain.plan import Plan
from thunderloom.domain.units import GB
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home
from thunderloom.protocol.prefix_folder import PrefixFolder, group_of
from thunderloom_app.views.commands import Command


def lines(window):
    shown = (action for action in window.menu_bar_item.menu.actions() if action.isVisible())
    return "\n".join(action.text() for action in shown)


@pytest.fixture
def user_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return tmp_path


def test_the_menu_bar_shows_who_uses_this_mac_and_can_pause_sharing(
    open_window, cluster, tiny_model
):
    async def deploy_from_studio():
        async with Client(cluster) as client:
            return await deploy(client, tiny_model, Plan.parse("Studio:0-1,mini:2-5"))

    async def ask_from_studio():
        async with Client(cluster) as client:
            await client.complete(deployment.id, request_for(STORY, min_tokens=8000))

    window = open_window(Home(cluster.path.parent / "mini"), has_dock=True)
    state, menu = window.state, window.menu_bar_item.menu
    window.close()
    assert "mini\nIdle · 1 of 1 other Mac online" in lines(window)
    menu_item(menu, "Show a Pairing Code").trigger()
    until(lambda: re.search(r"Pairing Code: \d{3} \d{3}\nAddress: 127", lines(window)))
    assert state.this_mac.code in visible_text(sheet(window))
    sheet(window).reject()
    window.close()

    deployment = asyncio.run(deploy_from_studio())
    until(lambda: re.search(r"tiny-llama, for Studio \(4 layers · [\d.]+ MB\)", lines(window)))
    asking = state.background.run(ask_from_studio, print, print)
    until(lambda: re.search(r"Answering · [\d,.]+ tok/s", lines(window)))
    asking.cancel()

    menu_item(menu, "Free This Mac").trigger()
    until(lambda: "Sharing is paused\n\nNo model is using this Mac" in lines(window))
    assert state.deployments.active.plan.nodes == ("Studio",)
    until(window.this_mac_commands.pause.isEnabled)
    menu_item(menu, "Free This Mac").trigger()
    until(lambda: "Idle" in lines(window))
    assert not window.isVisible()

    menu_item(window.menu_bar_item.limits, "Other").trigger()
    assert "is not a size" in visible_text(answer_sheet(window, "lots"))
    answer_sheet(window, "1.2 GB")
    until(lambda: "Memory Limit: 1.2 GB" in lines(window))
    assert menu_item(window.menu_bar_item.limits, "1.2 GB").isChecked()


def test_first_run_and_settings_offer_login_and_the_command(user_folder, open_window, tmp_path):
    window = open_window(Home.default(), connect=False)
    installation, settings = window.state.installation, window.settings
    installation.command = installation.command.in_folder(tmp_path / "bin")
    installation.start()
    window.show_welcome()
    until(lambda: "no screen" in visible_text(window.first_run))
    click(window.first_run.login.control)
    until(lambda: list(user_folder.rglob("app.thunderloom.*")))

    window.commands[Command.SETTINGS].trigger()
    until(settings.login.control.isChecked)
    click(settings.login.control)
    until(lambda: not list(user_folder.rglob("app.thunderloom.*")))

    press(settings, "Install…")
    press(sheet(window), "Install")
    until(lambda: f"Installed as {tmp_path}/bin/thunderloom" in visible_text(settings))


def test_settings_limit_the_prefix_cache_and_a_deleted_chat_leaves_it(open_window, cluster):
    window, folder = open_window(cluster), PrefixFolder.of(cluster)
    status = until(lambda: window.state.agent.status.nodes and window.state.agent.status)
    chats = ("kept", "deleted")
    groups = [group_of(ModelSource(ref="m"), status.this_mac.id, chat) for chat in chats]
    kept, deleted = (folder.create(f"{group}/0") for group in groups)
    (kept / "file").write_bytes(bytes(3072))
    window.state.history.delete("deleted")
    until(lambda: not deleted.exists())

    def choose(text):
        menu = QMenu()
        window.settings.prefix_cache.populate(menu)
        menu_item(menu, text).trigger()

    window.commands[Command.SETTINGS].trigger()
    until(lambda: "It holds 3 KB" in visible_text(window.settings))
    choose("50 GB")
    until(lambda: folder.limit_bytes() == 50 * GB)
    choose("Empty Now")
    until(lambda: "It holds 0 B" in visible_text(window.settings))
