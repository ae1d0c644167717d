"""Attachments, as they are shown above the message field and in a sent message."""

from collections.abc import Callable

from PySide6.QtCore import QRectF, QSize, QSizeF, Qt
from PySide6.QtGui import QPainter, QPainterPath, QPaintEvent, QPixmap
from PySide6.QtWidgets import QWidget

from thunderloom_app.state.chat.attaching import Attacher, Reading
from thunderloom_app.state.chat.meter import ContextMeter, estimate_tokens
from thunderloom_app.state.chat.turn import Attachment, Draft
from thunderloom_app.state.formatting import counted
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import ElidedLabel, IconWidget, Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row, scroll_area
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.theme.painting import Canvas

_ROW_PX = 36
_GAP_PX = 4
_VISIBLE_ROWS = 3.5  # half a row shows that there are more
_ROW_PICTURE = QSize(40, 28)
_SENT_PICTURE = QSize(220, 160)


class PictureView(QWidget):
    def __init__(self, attachment: Attachment, room: QSize) -> None:
        super().__init__(accessibleName=f"Picture: {attachment.name}")
        self._pixmap = QPixmap()
        self._pixmap.loadFromData(attachment.thumbnail, "PNG")
        size = self._pixmap.size()
        size = size.scaled(room.boundedTo(size), Qt.AspectRatioMode.KeepAspectRatio)
        self.setFixedSize(size.expandedTo(QSize(8, 8)))

    def paintEvent(self, _: QPaintEvent) -> None:
        area, outline = QRectF(self.rect()), QPainterPath()
        outline.addRoundedRect(area, 5, 5)
        with Canvas(self) as canvas:
            canvas.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            canvas.setClipPath(outline)
            canvas.drawPixmap(
                area, self._pixmap, QRectF(area.topLeft(), QSizeF(self._pixmap.size()))
            )


class AttachmentRow(Surface):
    def __init__(self, name: str, icon: QWidget, remove: Callable[[], object] | None) -> None:
        title, self.note = ElidedLabel(name), Label(style="small", tone="muted")
        layout = row(
            icon, title, self.note, gap=6, margins=(8, 0, 4 if remove else 8, 0), grow=title
        )
        if remove:
            self.remove = Button(
                "", remove, kind="quiet", icon="close", name=f"Remove {name}", style="small"
            )
            layout.addWidget(self.remove)
        super().__init__("well", layout, radius=8)
        self.setFixedHeight(_ROW_PX)


def _size(attachment: Attachment, tokens: int | None) -> str:
    if tokens is not None:
        return counted(tokens, "token")
    estimate = estimate_tokens(Draft(attachments=(attachment,)))
    return f"about {counted(estimate, 'token')}" if estimate else ""


def sent_attachment(attachment: Attachment) -> QWidget:
    if attachment.thumbnail:
        return as_widget(row(STRETCH, PictureView(attachment, _SENT_PICTURE)))
    view = AttachmentRow(attachment.name, IconWidget("document"), None)
    view.note.setText(_size(attachment, attachment.tokens))
    return view


class DraftAttachments(QWidget):
    def __init__(self, attacher: Attacher, meter: ContextMeter) -> None:
        super().__init__(accessibleName="Attachments")
        self._attacher = attacher
        self._meter = meter
        self._attachments: dict[str, Attachment] = {}
        self.list = KeyedList[str | Reading, AttachmentRow](self._create, gap=_GAP_PX)
        self.setLayout(column(scroll_area(as_widget(column(self.list, STRETCH, gap=0)))))

    def present(self, attachments: tuple[Attachment, ...]) -> None:
        self._attachments = {each.id: each for each in attachments}
        self.list.set_items([*self._attachments, *self._attacher.readings])
        for key, view in self.list.rows.items():
            if isinstance(key, Reading):
                view.note.setText("Reading…")
            else:
                tokens = self._meter.tokens_of(self._attachments[key])
                view.note.setText(_size(self._attachments[key], tokens))
        if rows := min(len(self.list.rows), _VISIBLE_ROWS):
            self.setFixedHeight(int(rows * (_ROW_PX + _GAP_PX)) - _GAP_PX)
        self.setVisible(bool(rows))

    def _create(self, key: str | Reading) -> AttachmentRow:
        if isinstance(key, Reading):
            return AttachmentRow(key.name, IconWidget("attach"), lambda: self._attacher.cancel(key))
        item = self._attachments[key]
        icon = PictureView(item, _ROW_PICTURE) if item.thumbnail else IconWidget("document")
        return AttachmentRow(item.name, icon, lambda: self._attacher.remove(item))
