"""One Mac's card on the board: its layers, its memory use and its drop zones."""

from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetrics, QMouseEvent, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from thunderloom_app.state.formatting import worker_state
from thunderloom_app.state.placement.mac_summary import HeldLayers, MacSummary
from thunderloom_app.state.placement.plan_editor import DropAction, PlanEditor
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.placement.drag import DragOverlay
from thunderloom_app.views.placement.memory_painting import paint_memory
from thunderloom_app.views.theme.colours import WHITE, colours, faded
from thunderloom_app.views.theme.fonts import font
from thunderloom_app.views.theme.painting import CENTRE, RIGHT, Canvas

_PADDING_PX = 12
_LINE_PX = 17
_NOTE_INDENT_PX = 14
_MOVE_ZONE = 0.6  # of the card's width; the rest is the Share zone
_BASE_HEIGHT_PX = 130


class MacCard(QWidget):
    def __init__(self, editor: PlanEditor, drag: DragOverlay, summary: MacSummary) -> None:
        super().__init__(mouseTracking=True)
        self.summary = summary
        self._colour = QColor()
        self._editor = editor
        self._drag = drag
        self._pressed = False
        self._tool_px = 0
        self._drag_state: object = None
        drag.changed.connect(self._on_drag_changed)

    def present(self, summary: MacSummary, colour: QColor) -> None:
        if (summary, colour) != (self.summary, self._colour):
            self.summary, self._colour = summary, colour
            self.setAccessibleName(summary.name)
            self.setAccessibleDescription(summary.description)
            self.setToolTip(plain_tooltip(summary.description))
            self.update()

    def add_tool(self, tool: QWidget) -> None:
        """Put a button at the right of the hardware line."""
        self._tool_px = tool.sizeHint().width()
        self.setLayout(column(row(STRETCH, tool), STRETCH, margins=(0, 26, 6, 0)))

    def preferred_height(self, width: int) -> int:
        return _BASE_HEIGHT_PX + len(self._notes(width)) * _LINE_PX

    def drop_at(self, point: QPoint) -> DropAction:
        return "move" if point.x() < self.width() * _MOVE_ZONE else "share"

    def zone(self, drop: DropAction) -> QRectF:
        area, split = self._layers_area(), self.width() * _MOVE_ZONE
        if drop == "move":
            return area.adjusted(0, 0, split - 3 - area.right(), 0)
        return area.adjusted(split + 3 - area.left(), 0, 0, 0)

    def paintEvent(self, _: QPaintEvent) -> None:
        theme = colours()
        with Canvas(self) as canvas:
            edge = QPen(self._colour, 2) if self._hovered_drop() else theme.line
            canvas.box(QRectF(self.rect()), 10, theme.card, edge)
            self._paint_heading(canvas)
            if self._drag.is_moving_layers and self.summary.online:
                self._paint_zones(canvas)
            else:
                self._paint_layers(canvas)
            paint_memory(canvas, self._line(85), self._line(103), self.summary, self._colour)
            self._paint_notes(canvas)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if holding := self._layers_at(event.position()):
            self._pressed = event.button() == Qt.MouseButton.LeftButton
            self._editor.select(holding.replica, holding.layers)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._pressed:
            self._drag.drag_layers(event.globalPosition().toPoint())
        elif self._layers_at(event.position()):
            self.setCursor(Qt.CursorShape.OpenHandCursor)
        else:
            self.unsetCursor()

    def mouseReleaseEvent(self, _: QMouseEvent) -> None:
        self._pressed = False
        self._drag.release()

    def _on_drag_changed(self) -> None:
        hovered, preview = self._hovered_drop(), self._editor.preview
        state = self._drag.is_moving_layers, hovered, hovered and preview and preview.verdict
        if state != self._drag_state:
            self._drag_state = state
            self.update()

    def _hovered_drop(self) -> DropAction | None:
        target = self._drag.target
        return target.drop if target and target.node == self.summary.name else None

    def _line(self, top: float, height: float = _LINE_PX) -> QRectF:
        return QRectF(_PADDING_PX, top, self.width() - 2 * _PADDING_PX, height)

    def _layers_area(self) -> QRectF:
        return self._line(51, 28)

    def _notes(self, width: int) -> list[tuple[str | None, str]]:
        """Return (icon, text) for each line of notes. A device fallback's reason may take two."""
        summary, metrics = self.summary, QFontMetrics(font("small"))
        brief = ("sliders", summary.role), ("gauge", summary.limit), ("right", summary.next_hop)
        notes: list[tuple[str | None, str]] = [(icon, text) for icon, text in brief if text]
        if reason := summary.fallback:
            room = width - 2 * _PADDING_PX - _NOTE_INDENT_PX
            head = metrics.elidedText(reason, Qt.TextElideMode.ElideRight, room)
            head = head if head == reason else head.rpartition(" ")[0]
            rest = reason.removeprefix(head).strip()
            notes += [("info", head), (None, rest)] if head and rest else [("info", reason)]
        return notes

    def _chips(self) -> list[tuple[QRectF, HeldLayers]]:
        bounds, holdings = self._layers_area(), self.summary.held_layers
        pitch = (bounds.width() + 4) / max(1, len(holdings))
        return [
            (QRectF(bounds.left() + at * pitch, bounds.top(), pitch - 4, bounds.height()), holding)
            for at, holding in enumerate(holdings)
        ]

    def _layers_at(self, point: QPointF) -> HeldLayers | None:
        return next((holding for area, holding in self._chips() if area.contains(point)), None)

    def _paint_heading(self, canvas: Canvas) -> None:
        theme, summary, area = colours(), self.summary, self._line(10, 19)
        worker = summary.worker
        if not summary.online:
            state, colour = "Offline", theme.warning
        elif summary.is_freed and not worker:
            state, colour = "Freed", theme.muted
        elif worker:
            state, colour = (
                worker_state(worker),
                theme.good if worker.phase == "ready" else theme.accent,
            )
        else:
            state, colour = "This Mac" if summary.this_mac else "", theme.muted
        taken = canvas.text(area, state, colour, "small", RIGHT)
        centre = QPointF(area.left() + 5, area.center().y())
        canvas.dot(centre, self._colour, hollow=not summary.online)
        canvas.text(area.adjusted(16, 0, -taken - 6, 0), summary.name, theme.text, "strong")
        canvas.text(
            self._line(29).adjusted(0, 0, -self._tool_px, 0), summary.hardware, theme.muted, "small"
        )

    def _paint_layers(self, canvas: Canvas) -> None:
        theme, worker = colours(), self.summary.worker
        if not self.summary.held_layers:
            canvas.box(self._layers_area(), 6, None, QPen(theme.line, 1, Qt.PenStyle.DashLine))
            is_open = self.summary.online and not self.summary.is_freed
            hint = "Drag layers here" if is_open else "No layers"
            canvas.text(self._layers_area(), hint, theme.muted, "small", CENTRE)
        for area, holding in self._chips():
            canvas.box(area, 6, self._colour)
            if holding.is_pinned:
                canvas.icon("pin", QPointF(area.left() + 11, area.center().y()), WHITE, 12)
                area.adjust(16, 0, 0, 0)
            text = canvas.first_fitting(
                area.width() - 4, "caption", holding.label, holding.short_label
            )
            canvas.text(area, text, WHITE, "caption", CENTRE)
        if worker and worker.phase != "ready" and worker.progress is not None:
            track = self._line(46, 3)
            canvas.box(track, 1.5, theme.line)
            track.setWidth(track.width() * min(1.0, worker.progress))
            canvas.box(track, 1.5, theme.accent)

    def _paint_zones(self, canvas: Canvas) -> None:
        theme, preview = colours(), self._editor.preview
        captions: dict[DropAction, str] = {"move": "Move here", "share": "Share"}
        for drop, caption in captions.items():
            area = self.zone(drop)
            if self._hovered_drop() != drop:
                dashes = QPen(self._colour, 1, Qt.PenStyle.DashLine)
                canvas.box(area, 6, faded(self._colour, 0.08), dashes)
                canvas.text(area, caption, theme.text, "caption", CENTRE)
            elif preview and preview.verdict != "refused":
                canvas.box(area, 6, self._colour)
                canvas.text(area, caption, WHITE, "caption", CENTRE)
            else:
                canvas.box(area, 6, theme.well, theme.line)
                canvas.text(area, caption, theme.muted, "caption", CENTRE)

    def _paint_notes(self, canvas: Canvas) -> None:
        theme, area = colours(), self._line(121)
        for icon, note in self._notes(self.width()):
            if area.bottom() > self.height():  # a drag may add a note, but does not resize cards
                break
            if icon:
                canvas.icon(icon, QPointF(area.left() + 4, area.center().y()), theme.muted, 11)
            canvas.text(area.adjusted(_NOTE_INDENT_PX, 0, 0, 0), note, theme.muted, "small")
            area.translate(0, _LINE_PX)
