"""A diagram of the Macs and their links. Positions depend only on order, so they are stable."""

from math import ceil

from PySide6.QtCore import QLineF, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from thunderloom.domain.node import Node
from thunderloom.domain.status import Status
from thunderloom_app.state.cluster.cluster_map import ClusterMap, MapEdge
from thunderloom_app.state.formatting import counted
from thunderloom_app.views.theme.colours import WHITE, colours, faded, mac_colour
from thunderloom_app.views.theme.painting import CENTRE, Canvas, square

_MAX_UNFADED_LINES = 16  # with more lines, all but the selected Mac's are faded


class TopologyView(QWidget):
    picked = Signal(str)

    def __init__(self) -> None:
        super().__init__(accessibleName="Map of the cluster")
        self._status = Status()
        self.map = ClusterMap()
        self._selected: str | None = None

    def present(self, status: Status, drawn: ClusterMap, selected: str | None) -> None:
        self._status, self.map, self._selected = status, drawn, selected
        count = len(status.nodes)
        self.setFixedHeight(116 if count <= 2 else 210 if count <= 6 else 260)
        self.setAccessibleDescription(f"{counted(count, 'Mac')}. The tables below list them.")
        self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        theme, positions, centre = colours(), self._positions(), QRectF(self.rect()).center()
        lines = {
            wire: QLineF(*[*(positions[name] for name in wire.ends), centre][:2])
            for wire in self.map.edges
        }
        is_crowded = len(lines) > _MAX_UNFADED_LINES
        with Canvas(self) as canvas:
            canvas.box(QRectF(self.rect()), 10, theme.card, theme.line)
            for wire, line in lines.items():
                canvas.setPen(_pen(wire, is_faint=is_crowded and self._selected not in wire.ends))
                canvas.drawLine(line)
            taken = [_label_area(canvas, centre, self.map.network or "")]
            for wire, line in lines.items():
                if len(lines) <= len(positions) or self._is_labelled(wire):
                    text = canvas.first_fitting(
                        line.length() - 3 * self._radius(), "small", *wire.labels
                    )
                    colour = theme.warning if wire.kind == "missing" else theme.muted
                    area = _label_area(canvas, line.center(), text)
                    if not any(map(area.intersects, taken)):
                        taken.append(area)
                        _paint_label(canvas, area, text, colour)
            _paint_label(canvas, taken[0], self.map.network or "", theme.text)
            for node in self._status.nodes:
                self._paint_node(canvas, node, positions[node.name])

    def mousePressEvent(self, event: QMouseEvent) -> None:
        for name, position in self._positions().items():
            if square(position, 2 * self._radius() + 8).contains(event.position()):
                self.picked.emit(name)

    def _is_labelled(self, wire: MapEdge) -> bool:
        """Label only the selected Mac's links, since labels overlap where lines cross."""
        return self._selected in wire.ends and len(self.map.order) <= 6

    def _radius(self) -> float:
        return 22 if len(self._status.nodes) <= 6 else 14

    def _name_px(self) -> float:
        return min(104, (self.width() - 30) / ceil(len(self._status.nodes) / 2))

    def _positions(self) -> dict[str, QPointF]:
        """Place the Macs clockwise on two arcs, evenly spaced in x so that their names fit."""
        names, centre = self.map.order, QRectF(self.rect()).center()
        half = len(names) // 2 if len(names) > 2 else 0
        across = min(self.width() / 2 - 52, 130 + 16 * len(names))
        down = self.height() / 2 - self._radius() - 30
        positions = {}
        for side, arc in ((-1, names[:half]), (1, names[half:])):
            for index, name in enumerate(arc):
                x = (2 * index / (len(arc) - 1) - 1) if len(arc) > 1 else 0
                y = side * down * (1 - 0.6 * x * x * (len(arc) > 2)) if half else -9
                positions[name] = centre + QPointF(across * x * (-side if half else 1), y)
        return positions

    def _paint_node(self, canvas: Canvas, node: Node, position: QPointF) -> None:
        theme, radius, colour = colours(), self._radius(), mac_colour(self._status, node.name)
        if node.name == self._selected:
            canvas.box(square(position, 2 * radius + 8), radius + 4, theme.card, QPen(colour, 1.5))
        edge = None if node.online else QPen(colour, 1.5, Qt.PenStyle.DashLine)
        canvas.box(
            square(position, 2 * radius), radius, colour if node.online else theme.card, edge
        )
        shape = "laptop" if node.hardware and node.hardware.laptop else "desktop"
        canvas.icon(shape, position, WHITE if node.online else colour, radius)
        name = node.name if node.online else f"{node.name} (offline)"
        width = min(canvas.measure(name, "caption") + 6, self._name_px())
        is_upper = len(self._status.nodes) > 2 and position.y() < self.height() / 2
        top = position.y() - radius - 20 if is_upper else position.y() + radius + 5
        label = QRectF(position.x() - width / 2, top, width, 15)
        canvas.box(label, 4, theme.card)
        canvas.text(label, name, theme.text, "caption", CENTRE)


def _pen(wire: MapEdge, is_faint: bool) -> QPen:
    theme = colours()
    if wire.kind == "missing":
        return QPen(faded(theme.warning, 0.4 if is_faint else 1), 2, Qt.PenStyle.DotLine)
    style = Qt.PenStyle.DashLine if wire.kind == "wifi" else Qt.PenStyle.SolidLine
    colour = faded(theme.text, 0.12 if is_faint else 0.35)
    return QPen(colour, 3 if wire.kind == "thunderbolt" else 1.5, style)


def _label_area(canvas: Canvas, centre: QPointF, text: str) -> QRectF:
    area = QRectF(0, 0, canvas.measure(text, "small") + 14, 20) if text else QRectF()
    area.moveCenter(centre)
    return area


def _paint_label(canvas: Canvas, area: QRectF, text: str, colour: QColor) -> None:
    if text:
        theme = colours()
        canvas.box(area, 10, theme.card, theme.line)
        canvas.text(area, text, colour, "small", CENTRE)
