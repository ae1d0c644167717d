"""The layer strip's geometry and painting."""

from dataclasses import dataclass
from math import ceil

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QPainterPath, QPen

from thunderloom.domain.plan import Plan, Stage
from thunderloom.domain.status import Status
from thunderloom_app.state.formatting import counted, layer_span, stage_nodes_title
from thunderloom_app.state.placement.pins import Pins, pinned_ranges, pins_kept_by
from thunderloom_app.views.theme.colours import WHITE, colours, faded, mac_colour
from thunderloom_app.views.theme.painting import CENTRE, Canvas

_TWO_LINES_PX = 38
_LEGIBLE_BANDS = 2  # a label over more colour bands gets a dark background
_MIN_TICK_PITCH_PX = 4
_RULER_LABEL_PX = 44


@dataclass(frozen=True)
class StripGeometry:
    """Maps layers to pixels: one row for each replica, with its layers from left to right."""

    area: QRectF
    layer_count: int
    row_count: int

    @property
    def layer_px(self) -> float:
        return self.area.width() / self.layer_count

    def x(self, cut: float) -> float:
        return self.area.left() + cut * self.layer_px

    def rect(self, row: int, layers: range) -> QRectF:
        gap = min(4, self.area.height() / self.row_count / 4)
        pitch = (self.area.height() + gap) / self.row_count
        top = self.area.top() + row * pitch
        return QRectF(self.x(layers.start), top, len(layers) * self.layer_px, pitch - gap)

    def row_at(self, y: float) -> int:
        return _clamp(
            (y - self.area.top()) / self.area.height() * self.row_count, self.row_count - 1
        )

    def layer_at(self, x: float) -> int:
        return _clamp((x - self.area.left()) / self.layer_px, self.layer_count - 1)

    def cut_at(self, x: float) -> int:
        return _clamp((x - self.area.left()) / self.layer_px + 0.5, self.layer_count)


def paint_stage(canvas: Canvas, area: QRectF, stage: Stage, status: Status) -> None:
    """A tensor-parallel stage has a horizontal band for each Mac, as tall as its share."""
    area = area.adjusted(1, 0, -1, 0) if area.width() > 4 else area
    outline = QPainterPath()
    outline.addRoundedRect(area, min(6, area.height() / 3), min(6, area.height() / 3))
    top = area.top()
    for member in stage.members:
        band = QRectF(area.left() - 1, top, area.width() + 2, area.height() + 1)
        canvas.fill_part(outline, band, mac_colour(status, member.node))
        top += area.height() * member.share / sum(stage.shares)


def paint_miniature(canvas: Canvas, area: QRectF, plan: Plan, status: Status) -> None:
    geometry = StripGeometry(area, max(stage.last for stage in plan.stages) + 1, len(plan.replicas))
    for row, replica in enumerate(plan.replicas):
        for stage in replica.stages:
            paint_stage(canvas, geometry.rect(row, stage.layers), stage, status)


def paint_pins(canvas: Canvas, geometry: StripGeometry, row: int, stage: Stage, pins: Pins) -> None:
    """Shade each of the stage's pinned ranges, and draw a pin at its start."""
    for layers, _ in pinned_ranges(pins_kept_by(Plan.of(stage), pins)):
        area = geometry.rect(row, layers)
        canvas.box(area.adjusted(1, 0, -1, 0), 4, faded(QColor("black"), 0.28))
        centre = QPointF(area.left() + min(8, area.width() / 2), area.top() + 7)
        canvas.icon("pin", centre, WHITE, 11)


def paint_stage_label(canvas: Canvas, area: QRectF, stage: Stage) -> None:
    area = area.adjusted(6, 0, -6, 0)
    who, layers = stage_nodes_title(stage), layer_span(stage.layers)
    if len(stage.members) > 1 and canvas.measure(who, "caption") > area.width():
        who = counted(len(stage.members), "Mac")
    if len(stage.members) > _LEGIBLE_BANDS:
        both = f"{who}  {layers}" if area.height() < _TWO_LINES_PX else max(who, layers, key=len)
        plate = QRectF(0, 0, canvas.measure(both, "caption") + 14, _TWO_LINES_PX - 2)
        plate.moveCenter(area.center())
        canvas.box(plate & area.adjusted(-3, 2, 3, -2), 5, faded(QColor("black"), 0.7))
    if area.height() < _TWO_LINES_PX:
        text = canvas.first_fitting(area.width(), "caption", f"{who}  {layers}", who, layers)
        canvas.text(area, text, WHITE, "caption", CENTRE)
        return
    middle = area.center().y()
    upper = QRectF(area.left(), middle - 17, area.width(), 17)
    if area.width() > 24:
        canvas.text(upper, who, WHITE, "caption", CENTRE)
    text = canvas.first_fitting(area.width() + 8, "small", layers)
    canvas.text(upper.adjusted(-4, 16, 4, 16), text, WHITE, "small", CENTRE)


def paint_ticks(
    canvas: Canvas, geometry: StripGeometry, row: int, forbidden: frozenset[int]
) -> None:
    """Draw a tick where a stage may end, and a white line across each forbidden cut."""
    bottom = geometry.rect(row, range(1)).bottom()
    left, pitch, notch = geometry.x(0), geometry.layer_px, faded(WHITE, 0.4)
    for cut in range(1, geometry.layer_count):
        x = left + cut * pitch
        if cut in forbidden:
            canvas.fillRect(QRectF(x - pitch / 2, bottom - 6, pitch, 3), faded(WHITE, 0.85))
        elif pitch >= _MIN_TICK_PITCH_PX:
            canvas.fillRect(QRectF(round(x), bottom - 5, 1, 5), notch)


def paint_grip(canvas: Canvas, centre: QPointF, height: float, *, active: bool) -> None:
    theme = colours()
    grip = QRectF(centre.x() - 4.5, centre.y() - height / 2, 9, height)
    canvas.box(grip, 4.5, WHITE, QPen(theme.accent, 2) if active else faded(theme.muted, 0.8))
    canvas.fillRect(grip.adjusted(4, height / 3, -4, -height / 3), theme.muted)


def paint_ruler(canvas: Canvas, geometry: StripGeometry, area: QRectF) -> None:
    steps = (1, 2, 5, 10, 20, 50, 100)
    step = next((n for n in steps if n * geometry.layer_px >= _RULER_LABEL_PX), steps[-1])
    last = geometry.layer_count - 1
    clear_of_last = ceil(last - 0.7 * _RULER_LABEL_PX / geometry.layer_px)
    for layer in (*range(0, clear_of_last, step), last):
        width = canvas.measure(str(layer), "small")
        left = min(geometry.x(layer + 0.5) - width / 2, area.right() - width)
        place = QRectF(left, area.top(), width, area.height())
        canvas.text(place, str(layer), colours().muted, "small", CENTRE)


def _clamp(position: float, most: int) -> int:
    return max(0, min(int(position), most))
