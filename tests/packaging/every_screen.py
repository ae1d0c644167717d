"""Opens every screen and sheet, and saves a picture of each. The bundle's own Python runs this.

It takes a model's folder and a folder for the pictures, and prints what it found, as JSON.
"""

import importlib
import json
import pkgutil
import sys
import time
import traceback
from contextlib import closing
from pathlib import Path

from PySide6.QtCore import QEventLoop, QTimer, qInstallMessageHandler
from PySide6.QtWidgets import QApplication, QDialog

import thunderloom
import thunderloom_app
from thunderloom.protocol.home import Home
from thunderloom_app.main import Application
from thunderloom_app.state.app_state import AppState
from thunderloom_app.views.commands import Command
from thunderloom_app.views.window.main_window import MainWindow

PATIENCE_S = 180


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "The window never got there."
        settle(20)


def settle(milliseconds=200):
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


def import_everything():
    """So that no module that is loaded late can have lost a library."""
    for package in (thunderloom, thunderloom_app):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)


def views(window, model):
    """Each view's name and widget, while it is shown."""
    window.show_welcome()
    yield "WELCOME", window
    window.show_screen(Command.SHOW_PLACEMENT)
    window.state.run_model(model)
    until(lambda: any(each.state == "ready" for each in window.state.deployments.all))
    window.chat.composer.field.setPlainText("Write a line of Python.")
    window.chat.composer.send.click()
    until(lambda: window.commands[Command.REGENERATE].isEnabled())

    for screen in window.sidebar.screens:
        window.commands[screen].trigger()
        yield screen.name, window
    window.show_screen(Command.SHOW_CLUSTER)
    window.cluster_tabs.tab.choose(window.profile)
    yield "PROFILE", window

    window.menu_bar_item.menu.popup(window.pos())
    yield "MENU_BAR_ITEM", window.menu_bar_item.menu
    window.menu_bar_item.menu.close()

    window.show_screen(Command.SHOW_PLACEMENT)
    for command in Command:
        if command.value.text.endswith("…") and window.commands[command].isEnabled():
            window.commands[command].trigger()
            settle()
            for other in QApplication.topLevelWidgets():
                if other is not window and other.isVisible():
                    yield command.name, other
                    other.reject() if isinstance(other, QDialog) else other.close()


def main(model, pictures):
    complaints, seen = [], []
    sys.excepthook = lambda *error: complaints.append("".join(traceback.format_exception(*error)))
    qInstallMessageHandler(lambda _kind, _context, text: complaints.append(text))
    import_everything()
    application = Application()
    with closing(AppState(Home.default(), local_nodes=2)) as state:
        window = MainWindow(state)
        window.show()
        state.start()
        until(lambda: state.agent.phase == "connected")
        for name, widget in views(window, model):
            settle()
            assert widget.grab().save(str(Path(pictures, f"{name.lower()}.png")))
            seen.append(name)
    mapped = Path("/proc/self/maps").read_text().splitlines()
    files = sorted({line[line.index("/") :] for line in mapped if "/" in line})
    facts = {"platform": application.platformName(), "files": files}
    print(json.dumps({"seen": seen, "complaints": complaints, **facts}))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    finally:
        sys.excepthook = sys.__excepthook__
