"""A miniature of the running plan, shown while the plan on the board differs from it."""

from PySide6.QtCore import QRectF
from PySide6.QtGui import QPaintEvent
from PySide6.QtWidgets import QWidget

from thunderloom.domain.engine_summary import describe_tuning
from thunderloom.domain.plan import describe_plan
from thunderloom_app.state.placement.plan_draft import PlanDraft
from thunderloom_app.views.controls.label import ElidedLabel
from thunderloom_app.views.controls.layouts import column
from thunderloom_app.views.placement.strip_painting import paint_miniature
from thunderloom_app.views.theme.painting import Canvas

_BAR_PX = 8


class RunningStrip(QWidget):
    def __init__(self, plan_draft: PlanDraft) -> None:
        super().__init__(accessibleName="Running plan")
        self._plan_draft = plan_draft
        self._caption = ElidedLabel(style="small", tone="muted")
        self.setLayout(column(self._caption, margins=(4, _BAR_PX + 3, 4, 0)))
        plan_draft.changed.connect(self._refresh)

    def paintEvent(self, _: QPaintEvent) -> None:
        if running := self._plan_draft.running:
            area = QRectF(3, 0, self.width() - 6, _BAR_PX)
            with Canvas(self) as canvas:
                canvas.setOpacity(0.7)
                paint_miniature(canvas, area, running.plan, self._plan_draft.macs.status)

    def _refresh(self) -> None:
        running = self._plan_draft.running
        self.setVisible(
            bool(running and running.state != "failed" and not self._plan_draft.is_applied)
        )
        if running:
            context = f"{running.workload.context_tokens:,} tokens of context"
            if (count := running.workload.concurrency) > 1:
                context += f" × {count}"
            settings = ", ".join([context, *describe_tuning(running.workload.tuning)])
            # The line is short, so spell out the plan only if it differs from the board's.
            is_same = self._plan_draft.placement and self._plan_draft.placement.plan == running.plan
            plan = "this plan" if is_same else describe_plan(running.plan)
            self._caption.setText(f"Running now: {plan}, with {settings}")
            self.update()
