"""Steps that several of the tour's scenarios share."""

from contextlib import closing, contextmanager

from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QApplication

from tests.app.driving import press, sheet, until
from tests.support.layout_flaws import SMALLEST
from thunderloom.bench.settings import BenchmarkSettings
from thunderloom_app.state.app_state import AppState
from thunderloom_app.views.commands import Command
from thunderloom_app.views.window.main_window import MainWindow


def screens(window, state):
    for screen in window.sidebar.screens:
        window.show_screen(screen)
        yield f"{state}-{title(screen).removeprefix('show-')}", window


def sheets(window, commands):
    window.state.benchmark.settings = BenchmarkSettings(
        runs=1, prompt_tokens=32, max_tokens=4, streams=2
    )
    for command in commands:
        window.commands[command].trigger()
        shown = sheet(window)
        yield f"sheet-{title(command)}", shown
        if command is Command.CHAT_SETTINGS:
            press(shown, "Advanced")
            yield "sheet-chat-advanced", shown
        if command is Command.BENCHMARK:
            until(lambda: window.state.benchmark.report)
            yield "sheet-benchmark-done", shown
        shown.reject()


def menu_bar(window, name):
    menu = window.menu_bar_item.menu
    menu.popup(window.pos())
    yield name, menu
    menu.close()


def title(command):
    return command.name.lower().replace("_", "-")


@contextmanager
def open_window(home):
    with closing(AppState(home)) as state:
        window = MainWindow(state)
        window.menuBar().hide()  # on a Mac it is not in the window
        window.resize(*SMALLEST)
        window.show()
        yield window
    window.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
