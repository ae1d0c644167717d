"""Handles closing the window and quitting. Neither may stop a model without asking."""

from functools import partial

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from thunderloom.models.catalogue import model_title
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.views.controls.desktop import bring_forward
from thunderloom_app.views.controls.dialogs import ask, show_problems


class QuitHandler(QObject):
    quit_confirmed = Signal()  # the process may exit now
    restart_requested = Signal()  # exit, and then start the app that is on disk

    def __init__(
        self, window: QWidget, agent: AgentState, deployments: DeploymentList, *, has_dock: bool
    ) -> None:
        super().__init__(window)
        self._window = window
        self._agent = agent
        self._deployments = deployments
        self._has_dock = has_dock

    @property
    def must_ask(self) -> bool:
        return bool(self._deployments.live)

    def close(self) -> bool:
        """Return whether the window may close. Without a Dock or menu-bar item, also quit."""
        if self._has_dock:
            return True
        if self.must_ask and self._agent.temporary:
            self.quit()
            return False
        self.quit_confirmed.emit()
        return True

    def quit(self) -> None:
        if not self.must_ask:
            self._quit_idle()
            return
        bring_forward(self._window)
        names = [model_title(deployment.model) for deployment in self._deployments.live]
        title = f"{' and '.join(names)} {'is' if len(names) == 1 else 'are'} still running"
        if self._agent.temporary:
            detail = "These nodes end when Thunderloom quits, and their models with them."
            ask(self._window, title, detail, ("Stop and Quit", self.quit_confirmed.emit))
        else:
            detail = (
                "A model can keep running without the window, for your other Macs and the "
                "command line. Stopping it frees the memory on every Mac."
            )
            keep = "Keep Running", self._keep_running
            ask(self._window, title, detail, ("Stop and Quit", self._stop_models_and_quit), keep)

    def stop_agent_and_quit(self) -> None:
        """After a plain Quit, the agent may keep running, so that other Macs can use this one."""
        status = self._agent.status
        stop = partial(
            self._agent.stop, self.quit_confirmed.emit, lambda _: self.quit_confirmed.emit()
        )
        if self._agent.temporary or not status.nodes:
            self.quit()
        elif any(status.this_mac.name in each.plan.nodes for each in self._deployments.live):
            bring_forward(self._window)
            detail = (
                "It may have to wait until you open Thunderloom again. To move it to your other "
                "Macs, free this Mac first."
            )
            ask(self._window, "A model is using this Mac", detail, ("Stop Agent and Quit", stop))
        else:
            stop()

    def _quit_idle(self) -> None:
        agent = self._agent
        is_wanted = len(agent.status.nodes) > 1 or any(node.api for node in agent.status.nodes)
        if is_wanted and not agent.temporary and agent.ends_with_app:
            bring_forward(self._window)
            detail = (
                "Other Macs and the API can use this Mac only while Thunderloom is in the menu bar."
            )
            actions = ("Quit", self.quit_confirmed.emit), ("Keep Running", self._keep_running)
            ask(self._window, "Take this Mac offline?", detail, *actions)
        else:
            self.quit_confirmed.emit()

    def _keep_running(self) -> None:
        """If the agent would end with the app, the app stays in the menu bar."""
        if self._agent.ends_with_app:
            self._window.hide()
        else:
            self.quit_confirmed.emit()

    def _stop_models_and_quit(self) -> None:
        self._deployments.stop_all(self.quit_confirmed.emit, partial(show_problems, self._window))
