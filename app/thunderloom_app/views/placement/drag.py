"""Drag and drop on the board.

It tracks the pointer itself instead of using QDrag, whose image cannot change during the drag and
whose nested event loop would delay the verdict that is shown beside the pointer.
"""

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtCore import QPoint, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QKeyEvent, QPaintEvent
from PySide6.QtWidgets import QScrollArea, QWidget

from thunderloom.domain.plan import Plan
from thunderloom_app.state.formatting import layer_span, layers_title
from thunderloom_app.state.placement.constraints import EditVerdict
from thunderloom_app.state.placement.plan_editor import DropAction, PlanEditor
from thunderloom_app.state.placement.prediction_text import rate_change
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import column
from thunderloom_app.views.theme.colours import Tone, colours
from thunderloom_app.views.theme.painting import Canvas

_TONES: dict[EditVerdict, Tone] = {
    "fits": "good",
    "short": "danger",
    "adjusted": "warning",
    "refused": "danger",
}
_MAX_WIDTH_PX = 380
_CLEARANCE_PX = 3
_SCROLL_EDGE_PX = 24
_SCROLL_STEP_PX = 12


class DropTarget(NamedTuple):
    node: str
    drop: DropAction
    bottom_px: int  # the card's bottom edge in screen coordinates; the overlay goes below it


class DragOverlay(QWidget):
    """Holds a drag's state and shows its verdict by the pointer. It grabs the keyboard for Esc."""

    changed = Signal()

    def __init__(
        self,
        editor: PlanEditor,
        scroller: QScrollArea,
        target_at: Callable[[QPoint], DropTarget | None],
    ) -> None:
        super().__init__()
        self.title = Label(style="strong")
        self.verdict = Label(style="small", wrap=True)
        self.speed = Label(style="caption")
        self.setLayout(
            column(self.title, self.verdict, self.speed, gap=2, margins=(15, 10, 15, 14))
        )
        self.is_moving_layers = False
        self.target: DropTarget | None = None
        self._editor = editor
        self._scroll_area = scroller
        self._target_at = target_at
        self._plan: Plan | None = None
        self._pointer = QPoint()
        self._cancelled = False
        self._scroll_timer = QTimer(self, interval=30)
        self._scroll_timer.timeout.connect(self._scroll)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        editor.plan_draft.changed.connect(self._cancel_if_stale)

    def drag_layers(self, pointer: QPoint) -> None:
        """Drag the selected layers to `pointer`, in screen coordinates."""
        selection = self._editor.selection
        if self._cancelled or selection is None:
            return
        self._pointer, target = pointer, self._target_at(pointer)
        if not self.is_moving_layers or target != self.target:
            self.is_moving_layers, self.target = True, target
            self._scroll_timer.start()
            self._preview(
                self._editor.plan_after_drop(target.drop, target.node) if target else None
            )
            self._describe_drop(selection.layers)
        self._move_to_pointer(pointer)

    def drag_handle(self, plan: Plan | None, above: QPoint) -> None:
        """Preview the plan that results from dragging a stage boundary or a share handle."""
        if not self._cancelled:
            self._preview(plan)
            self._set_texts("")
            self._move_to_pointer(above)

    def release(self) -> None:
        plan = self._plan
        self._end()
        self._cancelled = False
        if plan:
            self._editor.commit(plan)

    def paintEvent(self, _: QPaintEvent) -> None:
        """The shadow is two faint outlines, since a blur would cost most of a frame."""
        theme, card = colours(), QRectF(self.rect()).adjusted(5, 3, -5, -7)
        with Canvas(self) as canvas:
            for reach in (4, 2):
                ring = card.adjusted(-reach, 2 - reach, reach, 2 + reach)
                canvas.box(ring, 8 + reach, QColor(0, 0, 0, 14))
            canvas.box(card, 8, theme.card, theme.line)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self._cancel()

    def _cancel(self) -> None:
        self._end()
        self._cancelled = True  # until the mouse button is released

    def _cancel_if_stale(self) -> None:
        """Another window or the command line may replace the plan in the middle of a drag."""
        if self._plan and self._editor.preview is None:
            self._cancel()

    def _end(self) -> None:
        self.is_moving_layers, self.target = False, None
        self._scroll_timer.stop()
        self.releaseKeyboard()
        self.hide()
        self._preview(None)

    def _preview(self, plan: Plan | None) -> None:
        self._plan = plan
        self._editor.preview_plan(plan)
        self.changed.emit()

    def _describe_drop(self, layers: range) -> None:
        if self.target is None:
            self._set_texts(layers_title(layers), "Drop on a Mac to move or share.")
            return
        node, drop, _ = self.target
        verb = "Move {} to {}" if drop == "move" else "Share {} with {}"
        self._set_texts(verb.format(layer_span(layers), node), "It holds these layers already.")

    def _set_texts(self, title: str, otherwise: str = "") -> None:
        self.title.set_message(title)
        self.speed.set_message(self._speed())
        if preview := self._editor.preview:
            self.verdict.set_message(preview.explanation, _TONES[preview.verdict])
        else:
            self.verdict.set_message(otherwise, "muted")

    def _speed(self) -> str | None:
        preview, placement = self._editor.preview, self._editor.plan_draft.placement
        if not (preview and preview.prediction) or preview.verdict == "refused":
            return None
        now = placement.prediction if placement else None
        return rate_change(preview.prediction, now)

    def _move_to_pointer(self, pointer: QPoint) -> None:
        window = self._scroll_area.window()
        if self.parentWidget() is not window:
            self.setParent(window)
        labels = self.title, self.verdict, self.speed
        text_px = max(label.fontMetrics().size(0, label.text()).width() for label in labels)
        width = min(text_px + 34, _MAX_WIDTH_PX)
        self.resize(width, self.heightForWidth(width))
        above = pointer.y() - self.height() - _CLEARANCE_PX
        top = self.target.bottom_px + _CLEARANCE_PX if self.target else above
        corner = window.mapFromGlobal(QPoint(pointer.x() - width // 2, top))
        self.move(max(4, min(corner.x(), window.width() - width - 4)), max(4, corner.y()))
        if not self.isVisible():
            self.show()
            self.raise_()
            self.grabKeyboard()

    def _scroll(self) -> None:
        """Auto-scroll while the pointer is near the top or bottom edge."""
        viewport = self._scroll_area.viewport()
        y = viewport.mapFromGlobal(self._pointer).y()
        if step := (y > viewport.height() - _SCROLL_EDGE_PX) - (y < _SCROLL_EDGE_PX):
            bar = self._scroll_area.verticalScrollBar()
            bar.setValue(bar.value() + step * _SCROLL_STEP_PX)
            self.drag_layers(self._pointer)
