"""Text inputs, styled to match the buttons."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPaintEvent, QPalette, QPen
from PySide6.QtWidgets import QFrame, QLineEdit, QPlainTextEdit

from thunderloom_app.views.controls.layouts import column, slim_scroll_bar
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.theme.colours import blend, colours, faded
from thunderloom_app.views.theme.painting import Canvas


class TextField(QLineEdit):
    def __init__(self, name: str, placeholder: str = "", text: str = "") -> None:
        super().__init__(text, placeholderText=placeholder, frame=False)
        self.setAccessibleName(name)
        self.setAttribute(Qt.WidgetAttribute.WA_MacShowFocusRect, False)
        self.setTextMargins(6, 0, 6, 0)
        self.setFixedHeight(self.fontMetrics().height() + 10)
        clear = QPalette()
        clear.setColor(QPalette.ColorRole.Base, Qt.GlobalColor.transparent)
        self.setPalette(clear)

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = colours()
        edge = QPen(theme.accent, 1.5) if self.hasFocus() else blend(theme.line, theme.text, 0.08)
        with Canvas(self) as canvas:
            if self.isEnabled():
                canvas.box(QRectF(self.rect()), 6, theme.card, edge)
            else:
                canvas.box(QRectF(self.rect()), 6, faded(theme.text, 0.06), None)
        super().paintEvent(event)


class TextArea(Surface):
    """A text input of several lines."""

    def __init__(self, name: str, placeholder: str, lines: int) -> None:
        self.editor = editor = QPlainTextEdit(tabChangesFocus=True, placeholderText=placeholder)
        editor.setAccessibleName(name)
        editor.setFrameShape(QFrame.Shape.NoFrame)
        editor.viewport().setAutoFillBackground(False)
        slim_scroll_bar(editor)
        super().__init__("card", column(editor, margins=(4, 1, 2, 1)), radius=6, bordered=True)
        self.setFixedHeight(lines * editor.fontMetrics().lineSpacing() + 13)
        self.setFocusProxy(editor)

    def text(self) -> str:
        return self.editor.toPlainText()

    def setText(self, text: str) -> None:
        self.editor.setPlainText(text)
