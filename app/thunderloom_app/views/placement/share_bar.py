"""A bar of the shares in one tensor-parallel stage, with a handle between each two Macs."""

from itertools import accumulate, pairwise

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QKeyEvent, QMouseEvent, QPaintEvent
from PySide6.QtWidgets import QWidget

from thunderloom.domain.plan import Plan, Stage
from thunderloom.planner import edits
from thunderloom_app.state.formatting import layers_title
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.views.placement.drag import DragOverlay
from thunderloom_app.views.placement.strip_painting import paint_grip
from thunderloom_app.views.theme.colours import colours, faded, mac_colour
from thunderloom_app.views.theme.painting import CENTRE, Canvas

_CAPTION_PX = 132
_MIN_STEPS = 24


class ShareBar(QWidget):
    def __init__(self, editor: PlanEditor, drag: DragOverlay, replica: int, stage: int) -> None:
        super().__init__(focusPolicy=Qt.FocusPolicy.TabFocus, accessibleName="Shares")
        self._editor = editor
        self._drag = drag
        self._place = replica, stage
        self._handle = 0
        self._held = False
        self.setFixedHeight(24)
        self.setCursor(Qt.CursorShape.SplitHCursor)
        self.setAccessibleDescription("Left and Right move a handle. Up and Down choose one.")
        editor.changed.connect(self.update)

    def edges(self, stage: Stage) -> list[float]:
        """Return the x positions of both ends of the bar and of the handles between them."""
        scale = (self.width() - _CAPTION_PX - 3) / sum(stage.shares)
        return [_CAPTION_PX + scale * total for total in accumulate(stage.shares, initial=0)]

    def paintEvent(self, _: QPaintEvent) -> None:
        stage = self._stage(previewed=self._held)
        if stage is None:
            return
        theme, edges = colours(), self.edges(stage)
        with Canvas(self) as canvas:
            caption = QRectF(4, 0, _CAPTION_PX - 8, self.height())
            canvas.text(caption, f"{layers_title(stage.layers)}, shared", theme.muted, "small")
            for member, (left, right) in zip(stage.members, pairwise(edges), strict=True):
                area = QRectF(left + 1, 1, right - left - 2, self.height() - 2)
                colour = mac_colour(self._editor.plan_draft.macs.status, member.node)
                canvas.box(area, 5, faded(colour, 0.22), colour)
                share = f"{member.share / sum(stage.shares):.0%}"
                text = canvas.first_fitting(
                    area.width() - 10, "small", f"{member.node} {share}", share
                )
                canvas.text(area, text, theme.text, "small", CENTRE)
            for handle, x in enumerate(edges[1:-1]):
                active = handle == self._handle and (self._held or self.hasFocus())
                paint_grip(canvas, QPointF(x, self.height() / 2), 18, active=active)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and (stage := self._stage()):
            distances = [abs(x - event.position().x()) for x in self.edges(stage)[1:-1]]
            self._handle, self._held = distances.index(min(distances)), True

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._held and (stage := self._stage()):
            left, *_, right = self.edges(stage)
            x = event.position().x()
            above = self.mapToGlobal(QPointF(x, 0)).toPoint()
            self._drag.drag_handle(self._moved(stage, fraction=(x - left) / (right - left)), above)

    def mouseReleaseEvent(self, _: QMouseEvent) -> None:
        self._held = False
        self._drag.release()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        stage, key = self._stage(), event.key()
        if stage and key in (Qt.Key.Key_Left, Qt.Key.Key_Right):
            self._editor.commit(self._moved(stage, steps=1 if key == Qt.Key.Key_Right else -1))
        elif stage and key in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            self._handle += 1 if key == Qt.Key.Key_Down else -1
            self._handle %= len(stage.members) - 1
            self.update()
        else:
            super().keyPressEvent(event)

    def _stage(self, *, previewed: bool = False) -> Stage | None:
        shown = (self._editor.preview if previewed else None) or self._editor.plan_draft.placement
        return tensor_stages(shown.plan).get(self._place) if shown else None

    def _moved(self, stage: Stage, fraction: float | None = None, steps: int = 0) -> Plan | None:
        """Return the plan with the handle moved, leaving each of its neighbours at least a step."""
        placement = self._editor.plan_draft.placement
        scale = -(-_MIN_STEPS // sum(stage.shares))
        totals = list(accumulate((share * scale for share in stage.shares), initial=0))
        at = min(self._handle + 1, len(totals) - 2)
        wanted = totals[at] + steps if fraction is None else round(fraction * totals[-1])
        totals[at] = max(totals[at - 1] + 1, min(wanted, totals[at + 1] - 1))
        shares = [high - low for low, high in pairwise(totals)]
        return edits.set_shares(placement.plan, *self._place, shares) if placement else None


def tensor_stages(plan: Plan) -> dict[tuple[int, int], Stage]:
    """Return the tensor-parallel stages, keyed by (replica index, stage index)."""
    return {
        (index, position): stage
        for index, replica in enumerate(plan.replicas)
        for position, stage in enumerate(replica.stages)
        if len(stage.members) > 1
    }
