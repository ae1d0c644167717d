"""One measured plan, and the titles of its columns. Clicking the plan puts it on the board."""

from functools import partial

from PySide6.QtCore import QRectF, QSize
from PySide6.QtGui import QPaintEvent, QPen
from PySide6.QtWidgets import QSizePolicy, QWidget

from thunderloom.bench.comparison_table import COLUMNS, cells, conditions
from thunderloom.domain.plan import describe_plan
from thunderloom.planner.comparison import ComparedPlan, measured_title
from thunderloom_app.state.placement.plan_draft import PlanDraft
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.placement.strip_painting import paint_miniature
from thunderloom_app.views.theme.colours import blend, colours
from thunderloom_app.views.theme.painting import RIGHT, Canvas, focus_ring

_ROW_PX, _TITLES_PX, _PADDING_PX = 44, 32, 10
_COLUMN_PX = 66, 104  # the least and the most
_UNITS = ("tok/s", "tok/s", "", "tok/s", "tokens")


def _columns(width: int, top: float) -> list[QRectF]:
    """The area of one line in the plan's column, and in each figure's."""
    each = min(max(width / 8.5, _COLUMN_PX[0]), _COLUMN_PX[1])
    first = width - 2 * _PADDING_PX - each * len(COLUMNS)
    figures = (QRectF(_PADDING_PX + first + each * at, top, each, 17) for at in range(len(COLUMNS)))
    return [QRectF(_PADDING_PX, top, first, 17), *figures]


class CompareTitles(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setFixedHeight(_TITLES_PX)

    def paintEvent(self, _: QPaintEvent) -> None:
        theme, (plan, *figures) = colours(), _columns(self.width(), 0)
        with Canvas(self) as canvas:
            canvas.text(plan, "Measured, and", theme.muted, "small")
            canvas.text(plan.translated(0, 14), "under it the estimate", theme.muted, "small")
            for area, title, unit in zip(figures, COLUMNS, _UNITS, strict=True):
                canvas.text(area, title, theme.muted, "small", RIGHT)
                canvas.text(area.translated(0, 14), unit, theme.muted, "small", RIGHT)


class ComparedRow(Button):
    def __init__(self, plan_draft: PlanDraft, compared: ComparedPlan) -> None:
        item = compared.measured
        super().__init__(measured_title(item), partial(plan_draft.edit, item.plan, item.workload))
        self.compared = compared
        self._plan_draft = plan_draft
        self._cells = cells(compared)
        figures = (
            f"{title}: {cell.measured}, {'room for' if title == 'Context' else 'estimated'} "
            f"{cell.predicted}"
            for title, cell in zip(COLUMNS, self._cells, strict=True)
        )
        lines = (
            f"Layers {describe_plan(item.plan)}",
            self._against(),
            *figures,
            conditions(compared),
        )
        self.setAccessibleDescription("\n".join(filter(None, lines)))
        self.setToolTip(plain_tooltip(self.accessibleDescription()))
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def sizeHint(self) -> QSize:
        return QSize(0, _ROW_PX)

    def paintEvent(self, _: QPaintEvent) -> None:
        theme, placement, plan = colours(), self._plan_draft.placement, self.compared.measured.plan
        is_shown = placement is not None and placement.plan == plan
        edge = focus_ring(self) or (QPen(theme.accent, 1.5) if is_shown else theme.line)
        colour = theme.text if self.compared.is_current else theme.muted
        title, *figures = _columns(self.width(), 5)
        with Canvas(self) as canvas:
            fill = blend(theme.card, theme.text, 0.04 * self.underMouse())
            canvas.box(QRectF(self.rect()), 8, fill, edge)
            canvas.text(title, self.caption, colour, "caption")
            strip = QRectF(title.left() - 1, 26, min(title.width() / 3, 120), 11)
            paint_miniature(canvas, strip, plan, self._plan_draft.macs.status)
            below = title.translated(0, 17).adjusted(strip.width() + 6, 0, 0, 0)
            canvas.text(below, self._against(), theme.muted, "small")
            for area, cell, column in zip(figures, self._cells, COLUMNS, strict=True):
                canvas.text(area, cell.measured, colour, "caption", RIGHT)
                under = f"max {cell.predicted}" if column == "Context" else cell.predicted
                canvas.text(area.translated(0, 17), under, theme.muted, "small", RIGHT)

    def _against(self) -> str:
        compared = self.compared
        if not compared.is_current:
            return "Outdated"
        if compared.speed_up == 1 and len(compared.measured.plan.nodes) == 1:
            return "Best single Mac"
        return f"{compared.speed_up:.2f}× one Mac" if compared.speed_up else ""
