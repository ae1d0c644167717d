"""The app's entry point: opens the window, or only the menu-bar item, and runs Qt's loop."""

import gc
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from PySide6.QtCore import QEvent, QSocketNotifier, Qt, QTimer
from PySide6.QtGui import QFont, QFontDatabase
from PySide6.QtWidgets import QApplication, QSystemTrayIcon

from thunderloom.launch.app_command import app_command
from thunderloom.launch.coalition import end_bound_agent
from thunderloom.launch.single_window import SHOW_WINDOW_SIGNAL, first_window
from thunderloom.protocol.app_nap import prevent_app_nap
from thunderloom.protocol.bundle import Bundle
from thunderloom.protocol.home import Home
from thunderloom_app.state.app_state import AppState
from thunderloom_app.state.cluster.local_network import raise_local_network_prompt
from thunderloom_app.views.controls.desktop import bring_forward
from thunderloom_app.views.theme.painting import app_icon
from thunderloom_app.views.window.main_window import MainWindow

_SIGNALS = (signal.SIGINT, signal.SIGTERM, SHOW_WINDOW_SIGNAL)
_NO_FOCUS_VARIABLE = "QT_MAC_DISABLE_FOREGROUND_APPLICATION_TRANSFORM"
_GIL_SWITCH_INTERVAL_S = 0.0001


class Application(QApplication):
    """Reopens the window from the Dock, confirms the Dock's Quit, and relaunches after upgrades."""

    def __init__(self) -> None:
        self._window: MainWindow | None = None
        super().__init__(sys.argv[:1])
        self.relaunch_command: list[str] | None = None  # run once the window lock is free
        self.setApplicationName("Thunderloom")
        self.setWindowIcon(app_icon())
        self.setQuitOnLastWindowClosed(False)
        # Qt's fallback font, on a desktop that sets none, is too wide for these screens.
        if self.font().family() == "Sans Serif" and QFontDatabase.hasFamily("Inter"):
            self.setFont(QFont("Inter", 10))

    def adopt(self, window: MainWindow) -> None:
        self._window = window
        window.quit_handler.quit_confirmed.connect(self.exit)
        window.quit_handler.restart_requested.connect(self._relaunch)
        for source in (window.state.installation, window.state.agent, window.state.conversation):
            source.changed.connect(self._relaunch_if_hidden)
        # The UI thread releases the GIL at every call into Qt. While another thread computes,
        # it would wait 5 ms each time to get the GIL back.
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_S)
        # Nearly every object by then is permanent, and each garbage collection would take 100 ms.
        window.state.agent.connected.connect(gc.freeze, Qt.ConnectionType.SingleShotConnection)
        if sys.platform == "darwin":
            self.applicationStateChanged.connect(self._reopen)

    def summon(self) -> None:
        if self._window:
            bring_forward(self._window)

    def event(self, event: QEvent) -> bool:
        """Confirm Quit only while the window is visible: a prompt could block a system restart."""
        window = self._window if event.type() == QEvent.Type.Quit else None
        if window and window.quit_handler.must_ask and window.isVisible():
            window.quit_handler.quit()
            event.ignore()
            return True
        return super().event(event)

    def _reopen(self, state: Qt.ApplicationState) -> None:
        window = self._window if state == Qt.ApplicationState.ApplicationActive else None
        if window and not window.settings.isVisible():
            window.show()

    def _relaunch(self) -> None:
        is_hidden = not (self._window and self._window.isVisible())
        self.relaunch_command = app_command(Bundle.running(), background=is_hidden)
        self.exit()

    def _relaunch_if_hidden(self) -> None:
        """Never during a reply: the new app would cut it short by replacing the agent."""
        window = self._window
        if window and window.state.installation.is_replaced and not window.isVisible():
            state = window.state
            is_busy = state.replies.running or not state.agent.status.is_idle
            if not (is_busy or state.agent.temporary):
                self._relaunch()


def run(home: Home, local_nodes: int, model: str | None, background: bool = False) -> int:
    if background and Bundle.running():
        os.environ[_NO_FOCUS_VARIABLE] = "1"  # taking the focus would open the window
    application = Application()
    prevent_app_nap()
    has_no_options = not local_nodes and not model
    with (
        _handling_signals(application),
        first_window(home, summon=has_no_options and not background) as is_first,
    ):
        if has_no_options and not is_first:
            return 0
        with closing(AppState(home, local_nodes)) as state:
            has_menu_bar_item = is_first and (background or QSystemTrayIcon.isSystemTrayAvailable())
            window = MainWindow(state, has_dock=sys.platform == "darwin" or has_menu_bar_item)
            application.adopt(window)
            if model:
                state.run_model(model)
            elif local_nodes or state.preferences.value.welcomed:
                window.show_last_screen()
            else:
                window.show_welcome()
            window.menu_bar_item.setVisible(is_first)
            window.setVisible(not background)
            if not local_nodes:
                raise_local_network_prompt()
            QTimer.singleShot(0, state.start)  # after the first frame, which agents would delay
            code = application.exec()
            window.menu_bar_item.hide()
            window.hide()
        end_bound_agent(home)
    if application.relaunch_command:
        subprocess.Popen(application.relaunch_command, start_new_session=True)
    return code


@contextmanager
def _handling_signals(application: Application) -> Iterator[None]:
    """Python runs no signal handler while Qt's loop sleeps, so signals wake Qt through a socket."""
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        notifier = QSocketNotifier(reader.fileno(), QSocketNotifier.Type.Read)
        notifier.activated.connect(
            lambda: (
                application.summon()
                if reader.recv(1)[0] == SHOW_WINDOW_SIGNAL
                else application.exit()
            )
        )
        previous = signal.set_wakeup_fd(writer.fileno())
        handlers = {number: signal.signal(number, lambda *_: None) for number in _SIGNALS}
        try:
            yield
        finally:
            notifier.setEnabled(False)
            signal.set_wakeup_fd(previous)
            for number, handler in handlers.items():
                signal.signal(number, handler)
