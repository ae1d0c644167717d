"""The field that a message is typed in. What is pasted or dropped and is not text is attached."""

from math import ceil
from pathlib import Path

from PySide6.QtCore import QMimeData, Qt, Signal
from PySide6.QtGui import QImage, QKeyEvent
from PySide6.QtWidgets import QFrame, QTextEdit

from thunderloom_app.state.chat.attaching import Attacher
from thunderloom_app.views.controls.layouts import slim_scroll_bar

_MAX_LINES = 8
_MAX_PASTED_CHARACTERS = 100_000  # laying out more would hold up the window


class MessageField(QTextEdit):
    submitted = Signal()
    escaped = Signal()

    def __init__(self, attacher: Attacher) -> None:
        super().__init__(acceptRichText=False, tabChangesFocus=True, placeholderText="Message")
        self._attacher = attacher
        self.setAccessibleName("Message")
        self.setAccessibleDescription("Return sends. Shift-Return starts a new line.")
        self.setFrameShape(QFrame.Shape.NoFrame)
        slim_scroll_bar(self)
        self.viewport().setAutoFillBackground(False)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        is_return = event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if is_return and event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.insertPlainText("\n")
        elif is_return:
            self.submitted.emit()
        elif event.key() == Qt.Key.Key_Escape:
            self.escaped.emit()
        else:
            super().keyPressEvent(event)

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return is_attachable(source) or super().canInsertFromMimeData(source)

    def insertFromMimeData(self, source: QMimeData) -> None:
        """Files come first: Finder also offers their names and their icons."""
        if paths := _local_files(source):
            self._attacher.attach_files(paths)
        elif _is_picture(source):
            self._attacher.attach_image(QImage(source.imageData()))
        elif len(source.text()) > _MAX_PASTED_CHARACTERS:
            self._attacher.attach_text(source.text())
        else:
            super().insertFromMimeData(source)

    def _fit(self) -> None:
        line, wanted = self.fontMetrics().lineSpacing(), ceil(self.document().size().height())
        most = _MAX_LINES * line + 8
        policy = Qt.ScrollBarPolicy
        self.setFixedHeight(max(line + 8, min(wanted, most)))
        self.setVerticalScrollBarPolicy(
            policy.ScrollBarAlwaysOn if wanted > most else policy.ScrollBarAlwaysOff
        )


def is_attachable(source: QMimeData) -> bool:
    return bool(_local_files(source)) or _is_picture(source)


def _local_files(source: QMimeData) -> list[Path]:
    return [Path(url.toLocalFile()) for url in source.urls() if url.isLocalFile()]


def _is_picture(source: QMimeData) -> bool:
    """A browser adds a picture's address as text. Office adds a picture of the text copied."""
    text = source.text().strip()
    is_address = text.startswith(("http://", "https://")) and len(text.split()) == 1
    return source.hasImage() and (not text or is_address)
