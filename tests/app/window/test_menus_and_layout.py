"""The main window's menus, shortcuts and saved layout."""

import json
from collections import Counter

import pytest
from PySide6.QtCore import QRect
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QApplication, QSplitter

from tests.app.driving import until, visible_text
from thunderloom.protocol.home import Home
from thunderloom_app.views.commands import Command, Submenu
from thunderloom_app.views.window.saved_layout import fit_on_screen


@pytest.fixture
def window(open_window):
    return open_window(Home.default(), connect=False)


def test_every_command_is_in_one_menu_with_its_own_shortcut(window):
    commands, menus = window.commands, (item.menu() for item in window.menuBar().actions())
    listed = [action for menu in menus for action in menu.actions() if not action.isSeparator()]
    wanted = [commands[each] for each in Command]
    wanted += [commands.submenu(each).menuAction() for each in Submenu]
    assert Counter(listed) == Counter(wanted)
    assert len(Command) == len(Command.__members__)  # two equal entries would be one command
    keys = Counter(action.shortcut().toString() for action in listed)
    assert [key for key, count in keys.items() if key and count > 1] == []

    listed += [each for each in window.menu_bar_item.menu.actions() if not each.isSeparator()]
    moved = {each.text() for each in listed if each.menuRole() != QAction.MenuRole.NoRole}
    assert moved == {"About Thunderloom", "Settings…", "Quit Thunderloom"}


def test_the_layout_is_restored_at_the_next_launch(open_window, window):
    def chat_divider(window):
        return window.chat.parent()

    window.resize(1150, 720)
    QApplication.processEvents()
    divider = chat_divider(window)
    assert isinstance(divider, QSplitter)
    divider.moveSplitter(divider.width() - 380, 2)
    window.commands[Command.SHOW_API].trigger()
    window.close()
    window.state.close()
    stored = json.loads((Home.default().path / "layout.json").read_text())
    assert (stored["version"], stored["frame"]["width"]) == (1, 1150)

    again = open_window(Home.default(), connect=False)
    again.show_last_screen()
    again.resize(1150, 720)  # the test's screen is smaller
    QApplication.processEvents()
    assert again.api.isVisible()
    assert again.chat.width() == pytest.approx(window.chat.width(), abs=2)
    again.commands[Command.SHOW_CHAT].trigger()
    assert not again.chat.isVisible()
    again.commands[Command.NEW_CHAT].trigger()
    assert again.chat.isVisible()


def test_a_layout_from_a_newer_version_is_reported_and_kept(open_window):
    home = Home.default()
    home.create()
    (path := home.path / "layout.json").write_text('{"version": 2}')
    window = open_window(home, connect=False)
    until(lambda: "newer Thunderloom" in visible_text(window.notices))
    window.close()
    window.state.close()
    assert path.read_text() == '{"version": 2}'


@pytest.mark.parametrize(
    ("left", "placed"),
    [
        (QRect(100, 60, 1200, 700), QRect(100, 60, 1200, 700)),
        (QRect(900, -50, 1200, 700), QRect(240, 25, 1200, 700)),  # partly out of view
        (QRect(3000, 0, 2400, 1300), QRect(0, 25, 1440, 875)),  # on a display that has gone
    ],
)
def test_a_window_is_restored_fully_on_screen(left, placed):
    assert fit_on_screen(left, QRect(0, 25, 1440, 875)) == placed
