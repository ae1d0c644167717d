"""A push button that looks the same in every Qt style, and follows the accent colour."""

from collections.abc import Callable
from typing import Literal

from PySide6.QtCore import QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QAction, QColor, QPaintEvent
from PySide6.QtWidgets import QMenu, QPushButton, QSizePolicy

from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.theme.colours import WHITE, blend, colours, faded
from thunderloom_app.views.theme.fonts import FontStyle, font
from thunderloom_app.views.theme.painting import CENTRE, Canvas, focus_ring

ButtonKind = Literal["normal", "primary", "quiet"]

_ICON_PX = 20
_CHEVRON_PX = 14


class Button(QPushButton):
    """A painted button. `name` is its tooltip and accessible name, needed if it has no caption."""

    def __init__(
        self,
        caption: str = "",
        on_click: Callable[[], object] | None = None,
        *,
        kind: ButtonKind = "normal",
        icon: str | None = None,
        name: str = "",
        style: FontStyle = "body",
    ) -> None:
        super().__init__(autoDefault=False)
        self.caption = ""
        self.icon_name = icon
        self._kind = kind
        self._style = style
        self.setFont(font(style))
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)
        self.setAttribute(Qt.WidgetAttribute.WA_LayoutUsesWidgetRect)
        self.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Fixed)
        self.setToolTip(plain_tooltip(name))
        self.setAccessibleName(name)
        self._name = name
        self.set_caption(caption)
        if on_click:
            self.clicked.connect(lambda: on_click())

    @classmethod
    def from_action(
        cls,
        action: QAction,
        caption: str = "",
        kind: ButtonKind | None = None,
        style: FontStyle = "body",
    ) -> "Button":
        """Make a button that mirrors `action`. It shows `caption`, or else the action's icon."""
        icon = None if caption else action.data()
        kind = kind or ("quiet" if icon else "normal")
        name = "" if caption else action.iconText()
        button = cls(caption, action.trigger, kind=kind, icon=icon, name=name, style=style)
        button.setCheckable(action.isCheckable())
        button.setEnabled(action.isEnabled())
        action.enabledChanged.connect(button.setEnabled)
        action.toggled.connect(button.setChecked)
        return button

    def set_caption(self, caption: str) -> None:
        if caption != self.caption:
            self.caption = caption
            self.setAccessibleName(f"{self._name}: {caption}" if self._name else caption)
            self.updateGeometry()
            self.update()

    def with_menu(self, populate: Callable[[QMenu], object]) -> "Button":
        """Attach a menu, which `populate` fills again each time that it opens."""
        self.setMenu(populate_on_show(QMenu(self), populate))
        return self

    def sizeHint(self) -> QSize:
        height = self.fontMetrics().height() + 10
        if not self.caption:
            return QSize(height + 2, height)
        width = self.fontMetrics().horizontalAdvance(self.caption) + 2 * self.padding() + 2
        return QSize(
            width + bool(self.icon_name) * _ICON_PX + bool(self.menu()) * _CHEVRON_PX, height
        )

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint().boundedTo(QSize(90, 100)) if self.menu() else self.sizeHint()

    def paintEvent(self, _: QPaintEvent) -> None:
        area = QRectF(self.rect())
        fill, border, text_colour = self.paint_colours()
        with Canvas(self) as canvas:
            canvas.box(area, 6, fill, focus_ring(self) or border)
            if not self.caption and self.icon_name:
                canvas.icon(self.icon_name, area.center(), text_colour)
                return
            area.adjust(self.padding(), 0, -self.padding(), 0)
            if self.icon_name:
                canvas.icon(
                    self.icon_name, QPointF(area.left() + 7, area.center().y()), text_colour, 15
                )
                area.setLeft(area.left() + _ICON_PX)
            if self.menu():
                canvas.icon("down", QPointF(area.right() - 3, area.center().y()), text_colour, 13)
                area.setRight(area.right() - _CHEVRON_PX)
            canvas.text(area, self.caption, text_colour, self._style, CENTRE)

    def padding(self) -> int:
        return 6 if self._kind == "quiet" else 11

    def paint_colours(self) -> tuple[QColor | None, QColor | None, QColor]:
        """Return the fill, border and text colours."""
        theme = colours()
        if not self.isEnabled():
            fill = None if self._kind == "quiet" else faded(theme.text, 0.06)
            return fill, None, faded(theme.text, 0.32)
        shade = 0.14 if self.isDown() else 0.07 if self.underMouse() else 0.0
        if self._kind == "primary":
            return blend(theme.accent, QColor("black"), shade), None, WHITE
        if self.isChecked():
            return faded(theme.accent, 0.18 + shade), None, theme.accent
        if self._kind == "quiet":
            text_colour = theme.text if self._style in ("strong", "caption") else theme.muted
            return faded(theme.text, shade), None, text_colour
        face = blend(theme.card, theme.text, 0.1 * theme.is_dark + shade)
        return face, blend(theme.line, theme.text, 0.06), theme.text


def populate_on_show(menu: QMenu, populate: Callable[[QMenu], object]) -> QMenu:
    def repopulate() -> None:
        menu.clear()
        populate(menu)

    menu.setToolTipsVisible(True)
    menu.aboutToShow.connect(repopulate)
    return menu
