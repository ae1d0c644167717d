"""Plain-text labels and tooltips. By default Qt renders any text that looks like HTML."""

import html

from PySide6.QtCore import QEvent, QRectF, QSize, Qt
from PySide6.QtGui import QPaintEvent, QPalette
from PySide6.QtWidgets import QLabel, QWidget

from thunderloom_app.views.theme.colours import Tone, colours
from thunderloom_app.views.theme.fonts import FontStyle, font
from thunderloom_app.views.theme.painting import LEFT, Canvas

_TIP_LINE_CHARACTERS = 60


def plain_tooltip(text: str) -> str:
    """Escape `text`, so that a tooltip shows it literally."""
    wrap = "pre-wrap" if len(text) > _TIP_LINE_CHARACTERS else "pre"
    return f'<p style="white-space: {wrap}">{html.escape(text)}</p>' if text else ""


def menu_text(text: str) -> str:
    return text.replace("&", "&&")


class Label(QLabel):
    def __init__(
        self, text: str = "", style: FontStyle = "body", tone: Tone = "text", *, wrap: bool = False
    ) -> None:
        super().__init__(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
        self._tone = tone
        self.setFont(font(style))
        self._update_palette()
        if wrap:
            self.setMinimumWidth(1)  # one long word, such as a path, must not widen the window

    def set_message(self, text: str | None, tone: Tone | None = None) -> None:
        """Set the text, and hide the label if it is empty."""
        self.setText(text or "")
        self.setHidden(not text)
        self._tone = tone or self._tone
        self._update_palette()

    def selectable(self) -> "Label":
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        return self

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange:
            self._update_palette()

    def _update_palette(self) -> None:
        colour = colours().for_tone(self._tone)
        if self.palette().windowText().color() != colour:
            palette = QPalette()
            for role in (QPalette.ColorRole.WindowText, QPalette.ColorRole.Text):
                palette.setColor(role, colour)
            self.setPalette(palette)


class ElidedLabel(QLabel):
    """A one-line label that elides text that does not fit, and then shows it in a tooltip."""

    def __init__(
        self,
        text: str = "",
        style: FontStyle = "body",
        tone: Tone = "text",
        align: Qt.AlignmentFlag = LEFT,
    ) -> None:
        super().__init__(text, textFormat=Qt.TextFormat.PlainText, alignment=align)
        self._style = style
        self._tone = tone
        self.setFont(font(style))

    def sizeHint(self) -> QSize:
        return super().sizeHint() + QSize(2, 0)

    def minimumSizeHint(self) -> QSize:
        return QSize(0, self.fontMetrics().height())

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ToolTip:
            self.setToolTip(
                plain_tooltip(self.text()) if self.sizeHint().width() > self.width() else ""
            )
        return super().event(event)

    def paintEvent(self, _: QPaintEvent) -> None:
        with Canvas(self) as canvas:
            colour = colours().for_tone(self._tone)
            canvas.text(QRectF(self.rect()), self.text(), colour, self._style, self.alignment())


class IconWidget(QWidget):
    def __init__(self, name: str, tone: Tone = "muted", size: int = 16) -> None:
        super().__init__()
        self._name = name
        self._tone = tone
        self.setFixedSize(size, size)

    def paintEvent(self, _: QPaintEvent) -> None:
        with Canvas(self) as canvas:
            centre = QRectF(self.rect()).center()
            canvas.icon(self._name, centre, colours().for_tone(self._tone), self.width())
