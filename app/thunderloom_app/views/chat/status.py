"""The line under the message field, and the text of an empty chat."""

from PySide6.QtWidgets import QWidget

from thunderloom.models.catalogue import model_title
from thunderloom_app.state.chat.conversation import Conversation
from thunderloom_app.state.chat.meter import ContextMeter, Usage
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.views.controls.empty_state import EmptyState
from thunderloom_app.views.controls.label import ElidedLabel
from thunderloom_app.views.controls.layouts import STRETCH, row
from thunderloom_app.views.controls.progress_bar import ProgressBar

_NEARLY_FULL = 0.85


class ChatStatus(QWidget):
    def __init__(
        self, conversation: Conversation, deployments: DeploymentList, meter: ContextMeter
    ) -> None:
        super().__init__()
        self._conversation = conversation
        self._deployments = deployments
        self._meter = meter
        self.empty = EmptyState("chat")
        self.text = ElidedLabel(style="small", tone="muted")
        self._bar = ProgressBar("Context used")
        self._bar.setFixedWidth(48)
        self.setLayout(row(self._bar, self.text, STRETCH, gap=6))
        for signal in (conversation.changed, conversation.typed, meter.changed):
            signal.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        usage = self._meter.usage
        self._bar.setVisible(usage is not None)
        if usage:
            self.empty.set_message("Ask anything", "The chat never leaves your Macs.")
            self._show_usage(usage)
        else:
            title, detail, line = self._why_not_ready()
            self.empty.set_message(title, detail)
            self.text.setText(line)

    def _show_usage(self, usage: Usage) -> None:
        chat, size = self._conversation.chat, usage.context_tokens
        used = usage.tokens if chat.all_turns or chat.draft else 0
        self._bar.show_fraction(used / size, "warning" if used > _NEARLY_FULL * size else "accent")
        about = "About " if usage.is_estimate else ""
        self.text.setText(
            f"{about}{used:,} of {size:,} tokens" if used else f"{size:,}-token context"
        )

    def _why_not_ready(self) -> tuple[str, str, str]:
        deployment, phase = self._conversation.deployment, self._deployments.phase
        if phase == "lost":
            return "Not connected", "Your models appear here once the agent runs.", "Not connected"
        model, on_demand = self._conversation.model or "", self._conversation.on_demand
        if progress := on_demand.progress.get(model):
            return f"Loading {model_title(model)}…", "You can start typing.", progress
        if self._conversation.is_loadable:
            line = f"{model_title(model)} loads when you send a message."
            return "Ask anything", line, line
        if deployment is None and (self._deployments.submitting or phase == "starting"):
            return "One moment…", "", ""
        if deployment is None and model:
            return f"{model_title(model)} is not running", "", "The model is not running"
        if deployment is None:
            title = "No model is running"
            if on_demand.chat_models:
                return title, "Choose one above, and it loads.", title
            return title, "Choose one in Placement, then click Apply.", title
        name = model_title(deployment.model)
        if deployment.is_starting:
            return f"Loading {name}…", "You can start typing.", "The model is loading…"
        if deployment.state == "waiting":
            why = deployment.problems[0].cause if deployment.problems else "The model is waiting."
            return f"{name} is waiting", why, why
        return f"{name} has failed", "Placement shows why.", "The model has failed."
