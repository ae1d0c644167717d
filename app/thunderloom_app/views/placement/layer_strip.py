"""The strip of layers, coloured by Mac, where ranges are selected and boundaries dragged."""

from dataclasses import dataclass
from typing import Literal

from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QKeyEvent, QMouseEvent, QPaintEvent, QPen
from PySide6.QtWidgets import QApplication, QWidget

from thunderloom.domain.plan import Plan, describe_plan
from thunderloom.planner import edits
from thunderloom_app.state.formatting import join_with_dots, layer_span
from thunderloom_app.state.placement.pins import pinned_ranges
from thunderloom_app.state.placement.plan_editor import LayerSelection, PlanEditor
from thunderloom_app.views.placement import strip_painting as painting
from thunderloom_app.views.placement.drag import DragOverlay
from thunderloom_app.views.placement.strip_painting import StripGeometry
from thunderloom_app.views.theme.colours import WHITE, colours, faded
from thunderloom_app.views.theme.painting import Canvas, focus_ring

_MARGIN_PX = 3  # for the outline of a selection
_RULER_PX = 18
_GRIP_REACH_PX = 6
_MIN_GRIP_STAGE_PX = 22  # a grip would hide a narrower stage; its boundary still drags
_PICK_UP_PX = 14  # how far below its row a selecting drag goes before it picks the layers up


@dataclass
class _Gesture:
    kind: Literal["undecided", "select", "move", "boundary"]
    origin: QPointF
    row: int
    stage: int
    grabbed: LayerSelection | None = None  # the selection, if the press was inside it


class LayerStrip(QWidget):
    def __init__(self, editor: PlanEditor, drag: DragOverlay) -> None:
        super().__init__(mouseTracking=True, focusPolicy=Qt.FocusPolicy.StrongFocus)
        self.setAccessibleName("Layers")
        self._editor = editor
        self._drag = drag
        self._gesture: _Gesture | None = None
        self._anchor = 0  # the layer from which the keyboard extends a selection
        editor.changed.connect(self._refresh)

    def strip_geometry(self, plan: Plan | None = None) -> StripGeometry:
        placement = self._editor.plan_draft.placement
        area = QRectF(self.rect()).adjusted(_MARGIN_PX, _MARGIN_PX, -_MARGIN_PX, -_RULER_PX)
        if placement is None:
            return StripGeometry(area, 1, 1)
        replica_count = len((plan or placement.plan).replicas)
        return StripGeometry(area, placement.spec.layer_count, replica_count)

    def paintEvent(self, _: QPaintEvent) -> None:
        placement, plan = self._editor.plan_draft.placement, self._editor.shown_plan
        if placement is None or plan is None:
            return
        geometry = self.strip_geometry(plan)
        with Canvas(self) as canvas:
            for row, replica in enumerate(plan.replicas):
                areas = [geometry.rect(row, stage.layers) for stage in replica.stages]
                for area, stage in zip(areas, replica.stages, strict=True):
                    painting.paint_stage(canvas, area, stage, self._editor.plan_draft.macs.status)
                    painting.paint_pins(canvas, geometry, row, stage, placement.config.pins)
                    painting.paint_stage_label(canvas, area, stage)
                painting.paint_ticks(canvas, geometry, row, placement.spec.splitting.forbidden_cuts)
                for index, area in enumerate(areas[1:], 1):
                    centre = QPointF(area.left(), area.center().y())
                    held = self._held_boundary() == (row, index)
                    if held or min(area.width(), areas[index - 1].width()) >= _MIN_GRIP_STAGE_PX:
                        painting.paint_grip(canvas, centre, area.height() * 0.5, active=held)
            self._paint_selection(canvas, geometry)
            ruler = QRectF(0, self.height() - _RULER_PX + 3, self.width(), _RULER_PX - 3)
            painting.paint_ruler(canvas, geometry, ruler)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        placement, point = self._editor.plan_draft.placement, event.position()
        if placement is None or self._gesture:
            return
        geometry = self.strip_geometry()
        row, layer = geometry.row_at(point.y()), geometry.layer_at(point.x())
        stages = placement.plan.replicas[row].stages
        stage = next((at for at, item in enumerate(stages) if layer in item.layers), 0)
        chosen = self._editor.selection
        grabbed = chosen if chosen and chosen.replica == row and layer in chosen.layers else None
        if event.button() != Qt.MouseButton.LeftButton:
            if not grabbed:
                self._editor.select_stage(row, stage)
        elif event.modifiers() & Qt.KeyboardModifier.ShiftModifier and chosen:
            self._select_between(row, self._anchor, layer)
        elif boundary := self._boundary_at(point):
            self._gesture = _Gesture("boundary", point, row, boundary)
            self._editor.deselect()
        else:
            self._gesture = _Gesture("undecided", point, row, stage, grabbed)
            self._anchor = layer

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        gesture, point = self._gesture, event.position()
        pointer = event.globalPosition().toPoint()
        if gesture is None:
            shapes = Qt.CursorShape
            self.setCursor(shapes.SplitHCursor if self._boundary_at(point) else shapes.ArrowCursor)
            return
        self._classify(gesture, point)
        if gesture.kind == "boundary":
            self._drag.drag_handle(self._with_boundary(gesture, point), self._above(gesture, point))
        elif gesture.kind == "select":
            self._select_between(
                gesture.row, self._anchor, self.strip_geometry().layer_at(point.x())
            )
        elif gesture.kind == "move":
            self._drag.drag_layers(pointer)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and (gesture := self._gesture):
            self._gesture = None
            if gesture.kind == "undecided":
                self._editor.select_stage(gesture.row, gesture.stage)
            self._drag.release()
            self.update()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        chosen, geometry, key = self._editor.selection, self.strip_geometry(), event.key()
        row, layers = (chosen.replica, chosen.layers) if chosen else (0, range(0))
        if key in (Qt.Key.Key_Left, Qt.Key.Key_Right):
            self._step(row, layers, event)
        elif key in (Qt.Key.Key_Up, Qt.Key.Key_Down) and chosen:
            step = 1 if key == Qt.Key.Key_Down else -1
            self._editor.select((row + step) % geometry.row_count, layers)
        elif key == Qt.Key.Key_Space:
            self._editor.select_next_stage()
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and chosen:
            self.customContextMenuRequested.emit(geometry.rect(row, layers).center().toPoint())
        elif key == Qt.Key.Key_Escape:
            self._gesture = None
            self._editor.deselect()
        else:
            super().keyPressEvent(event)

    def _step(self, row: int, layers: range, event: QKeyEvent) -> None:
        """An arrow key selects the adjacent layer. With Shift it extends from the anchor."""
        rightwards, last = event.key() == Qt.Key.Key_Right, self.strip_geometry().layer_count - 1
        if layers and event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            if self._anchor not in (layers[0], layers[-1]):
                self._anchor = layers[0] if rightwards else layers[-1]
            end = layers[-1] if self._anchor == layers[0] else layers[0]
            layer = max(0, min(end + (1 if rightwards else -1), last))
        else:
            layer = self._anchor = max(
                0, min(layers.stop if rightwards else layers.start - 1, last)
            )
        self._select_between(row, self._anchor, layer)

    def _classify(self, gesture: _Gesture, point: QPointF) -> None:
        """Dragging along the strip selects layers. Dragging off it moves them."""
        moved, row = point - gesture.origin, self.strip_geometry().rect(gesture.row, range(1))
        if gesture.kind == "undecided":
            if moved.manhattanLength() >= QApplication.startDragDistance():
                gesture.kind = "move" if 2 * abs(moved.y()) > abs(moved.x()) else "select"
            if gesture.kind == "move" and not gesture.grabbed:
                self._editor.select_stage(gesture.row, gesture.stage)
        elif gesture.kind == "select" and point.y() > row.bottom() + _PICK_UP_PX:
            gesture.kind = "move"
            if gesture.grabbed:
                self._editor.select(gesture.row, gesture.grabbed.layers)

    def _select_between(self, row: int, one: int, other: int) -> None:
        self._editor.select(row, range(min(one, other), max(one, other) + 1))

    def _boundary_at(self, point: QPointF) -> int | None:
        """Return the index of the stage that starts at `point`, unless it is the first."""
        placement, geometry = self._editor.plan_draft.placement, self.strip_geometry()
        stages = placement.plan.replicas[geometry.row_at(point.y())].stages if placement else ()
        distances = [
            (abs(geometry.x(stage.first) - point.x()), at) for at, stage in enumerate(stages)
        ]
        distance, stage = min(distances[1:], default=(0, None))
        return stage if distance <= _GRIP_REACH_PX else None

    def _held_boundary(self) -> tuple[int, int] | None:
        gesture = self._gesture
        return (gesture.row, gesture.stage) if gesture and gesture.kind == "boundary" else None

    def _with_boundary(self, gesture: _Gesture, point: QPointF) -> Plan | None:
        if placement := self._editor.plan_draft.placement:
            cut = self.strip_geometry().cut_at(point.x())
            return edits.move_boundary(
                placement.spec, placement.plan, gesture.row, gesture.stage, cut
            )
        return None

    def _above(self, gesture: _Gesture, point: QPointF) -> QPoint:
        top = self.strip_geometry().rect(gesture.row, range(1)).top()
        return self.mapToGlobal(QPointF(point.x(), top)).toPoint()

    def _paint_selection(self, canvas: Canvas, geometry: StripGeometry) -> None:
        chosen, theme = self._editor.selection, colours()
        is_rearranged = self._editor.is_preview_adjusted
        if chosen and chosen.replica < geometry.row_count and not is_rearranged:
            area = geometry.rect(chosen.replica, chosen.layers)
            canvas.box(area.adjusted(-1, -3, 1, 3), 7, faded(WHITE, 0.24), QPen(theme.text, 2))
        elif ring := focus_ring(self):
            canvas.box(geometry.area.adjusted(-2, -3, 2, 3), 8, None, ring)

    def _refresh(self) -> None:
        placement = self._editor.plan_draft.placement
        if placement is None:
            self._gesture = None
            return
        count = len(placement.plan.replicas)
        row_px = 46 if count == 1 else 30 if count <= 4 else 22
        self.setFixedHeight(count * row_px + _MARGIN_PX + _RULER_PX)
        pinned = ", ".join(layer_span(layers) for layers, _ in pinned_ranges(placement.config.pins))
        summary = join_with_dots(describe_plan(placement.plan), pinned and f"pinned: {pinned}")
        self.setAccessibleDescription(summary)
        self.update()
