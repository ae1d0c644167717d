"""A block of code, highlighted, with a button that copies it."""

from collections.abc import Callable

from PySide6.QtCore import QTimer
from PySide6.QtGui import QGuiApplication

from thunderloom_app.state.chat.markdown import Code
from thunderloom_app.views.chat.highlighting import Highlighter
from thunderloom_app.views.chat.text_view import TextView
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import ElidedLabel
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.surfaces import Surface

_CONFIRMATION_MS = 1200


class CopyButton(Button):
    def __init__(self, name: str, text: Callable[[], str]) -> None:
        super().__init__("", self._copy, kind="quiet", icon="copy", name=name, style="small")
        self._text = text

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self._text())
        self._show("check")
        QTimer.singleShot(_CONFIRMATION_MS, self, lambda: self._show("copy"))

    def _show(self, icon_name: str) -> None:
        self.icon_name = icon_name
        self.update()


class _CodeView(TextView):
    def __init__(self) -> None:
        super().__init__("code")
        self.highlighter = Highlighter(self)
        self.setTabStopDistance(self.fontMetrics().horizontalAdvance("    "))

    def restyle(self) -> None:
        self.highlighter.restyle()


class CodeBlock(Surface):
    def __init__(self) -> None:
        self._code = Code("", "")
        self._copied = ""
        self._language = ElidedLabel(style="small", tone="muted")
        self.view = _CodeView()
        self.copy = CopyButton("Copy code", lambda: self._copied or self._code.text)
        body = column(self.view, margins=(0, 0, 6, 0))
        layout = column(row(self._language, STRETCH, self.copy), body, gap=0, margins=(10, 3, 3, 9))
        super().__init__("well", layout, radius=8)

    def show_code(self, code: Code, copied: str = "") -> None:
        """`copied` is what Copy gives, if the text on show hides a secret."""
        self._copied = copied
        view = self.view
        if not view.set_text(code.text) or code.language != self._code.language:
            view.highlighter.reset(code.language)
        view.highlighter.catch_up()
        self._language.setText(code.language)
        self._code = code
