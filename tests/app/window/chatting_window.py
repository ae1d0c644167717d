"""A script that opens a window and starts a reply, for a test to kill."""

from PySide6.QtWidgets import QApplication

from thunderloom.protocol.home import Home
from thunderloom_app.state.app_state import AppState
from thunderloom_app.state.chat.turn import Draft
from thunderloom_app.views.window.main_window import MainWindow

application = QApplication()
state = AppState(Home.default())
window, chat = MainWindow(state), state.conversation
draft = Draft(text="Go on")
chat.changed.connect(lambda: chat.can_send and not chat.chat.turns and chat.send(draft))
state.start()
application.exec()
