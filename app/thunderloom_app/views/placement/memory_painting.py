"""Paints a Mac card's memory bar and its legend."""

from PySide6.QtCore import QRectF
from PySide6.QtGui import QColor, QPainterPath

from thunderloom.domain.units import format_bytes
from thunderloom_app.state.placement.mac_summary import MacSummary
from thunderloom_app.views.theme.colours import blend, colours
from thunderloom_app.views.theme.painting import RIGHT, Canvas

_SPARE_PX = 66  # reserved for the free-memory text, so that the bar's width is stable

_Part = tuple[str, int, QColor]


def paint_memory(
    canvas: Canvas, area: QRectF, legend: QRectF, summary: MacSummary, colour: QColor
) -> None:
    theme, need = colours(), summary.footprint
    is_short = (summary.spare_bytes or 0) < 0
    colour = theme.danger if is_short else colour
    parts = [
        ("Weights", need.weight_bytes, colour),
        ("KV", need.kv_bytes, blend(theme.card, colour, 0.5)),
        ("Working", need.working_bytes, blend(theme.card, theme.text, 0.3)),
    ]
    others = [
        ("Other models", summary.other_models_bytes, blend(theme.card, theme.text, 0.8)),
        ("Other apps", summary.other_apps_bytes, blend(theme.card, theme.text, 0.55)),
    ]
    text_colour = theme.danger if is_short else theme.muted
    taken = max(canvas.text(area, summary.spare, text_colour, "small", RIGHT), _SPARE_PX)
    if summary.spare_bytes is not None:
        free = "Free", max(0, summary.spare_bytes), theme.well
        _paint_bar(canvas, area.adjusted(0, 5, -taken - 8, -4), [*parts, free, *others])
    # Working memory goes last, so a narrow card drops it from the legend first.
    _paint_legend(canvas, legend, [parts[0], others[0], parts[1], others[1], parts[2]])


def _paint_bar(canvas: Canvas, area: QRectF, parts: list[_Part]) -> None:
    track = QPainterPath()
    track.addRoundedRect(area, 4, 4)
    canvas.fillPath(track, colours().well)
    left, px_per_byte = area.left(), area.width() / max(1, sum(size for _, size, _ in parts))
    for _, size, colour in parts:
        part = QRectF(left, area.top() - 1, size * px_per_byte, area.height() + 2)
        canvas.fill_part(track, part, colour)
        left += size * px_per_byte


def _paint_legend(canvas: Canvas, area: QRectF, parts: list[_Part]) -> None:
    for title, size, colour in parts:
        text = canvas.first_fitting(
            area.width() - 10, "small", f"{title} {format_bytes(size)}", title
        )
        if size and text:
            canvas.box(QRectF(area.left(), area.center().y() - 3, 6, 6), 1.5, colour)
            taken = canvas.text(area.adjusted(9, 0, 0, 0), text, colours().muted, "small")
            area = area.adjusted(taken + 18, 0, 0, 0)
