"""Read-only text views that are as tall as their content."""

import html
import re
from concurrent.futures import Future
from math import ceil

from PySide6.QtCore import QEvent, QSizeF, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QImage, QPalette, QTextCursor, QTextOption, QWheelEvent
from PySide6.QtWidgets import QFrame, QTextBrowser

from thunderloom_app.state.chat.incremental_text import IncrementalText
from thunderloom_app.state.chat.markdown import is_web_link
from thunderloom_app.state.chat.maths import FORMULA_TAG
from thunderloom_app.state.throttle import Throttle
from thunderloom_app.views.chat.formulas import Formula, formula_image
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.controls.layouts import slim_scroll_bar
from thunderloom_app.views.theme.colours import Tone, colours
from thunderloom_app.views.theme.fonts import FontStyle, font

_SOFT_BREAK_CHARS, _HARD_BREAK_CHARS = 2000, 2200
_FORMULA_POLL_MS = 60
_WIDE_TAG = re.compile("<(table|formula)")
_NO_BAR = Qt.ScrollBarPolicy.ScrollBarAlwaysOff


class TextView(QTextBrowser):
    def __init__(self, style: FontStyle = "body", tone: Tone = "text") -> None:
        super().__init__(openLinks=False)
        self._tone = tone
        self._palette_key = 0
        self._plain = ""
        self.setFont(font(style))
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setMinimumWidth(1)
        self.setFixedHeight(self.fontMetrics().height())
        self.viewport().setAutoFillBackground(False)
        self.document().setDocumentMargin(0)
        self.document().setUndoRedoEnabled(False)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._update_palette()

    def set_text(self, text: str) -> bool:
        """Show `text`. Return True if it was only appended to, which keeps the selection."""
        is_append = bool(self._plain) and text.startswith(self._plain)
        if not is_append:
            self._plain = ""
            self.clear()
        cursor, added = QTextCursor(self.document()), text[len(self._plain) :]
        cursor.movePosition(QTextCursor.MoveOperation.End)
        # Qt lays out a whole line again on every change, so break a very long one.
        if cursor.positionInBlock() > _SOFT_BREAK_CHARS and "\n" not in added:
            is_forced = " " not in added and cursor.positionInBlock() > _HARD_BREAK_CHARS
            added = f"\n{added}" if is_forced else added.replace(" ", " \n", 1)
        cursor.insertText(added)
        self._plain = text
        return is_append

    def restyle(self) -> None:
        """Override to update colours stored in the document when the system palette changes."""

    def loadResource(self, kind: int, name: QUrl | str) -> QImage | None:
        """Load nothing, so that a model's output cannot read a file or the network."""

    def wheelEvent(self, event: QWheelEvent) -> None:
        """The transcript scrolls up and down, and only a wide part of it sideways."""
        if abs(event.angleDelta().x()) > abs(event.angleDelta().y()):
            super().wheelEvent(event)
        else:
            event.ignore()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange and self._update_palette():
            self.restyle()

    def _update_palette(self) -> bool:
        theme = colours()
        colour = theme.for_tone(self._tone)
        if self._palette_key == (signature := colour.rgb() ^ theme.accent.rgb()):
            return False
        self._palette_key = signature
        palette = QPalette()
        palette.setColor(QPalette.ColorRole.Text, colour)
        self.setPalette(palette)
        return True

    def _fit(self, size: QSizeF) -> None:
        bar = self.horizontalScrollBar()
        has_bar = self.horizontalScrollBarPolicy() != _NO_BAR and bar.maximum() > 0
        self.setFixedHeight(ceil(size.height()) + (bar.sizeHint().height() if has_bar else 0))


class PlainTextView(TextView):
    def __init__(self, style: FontStyle = "body", tone: Tone = "text") -> None:
        super().__init__(style, tone)
        self.text = IncrementalText(self, self.set_text)


class ProseView(TextView):
    def __init__(self) -> None:
        self._html = ""
        self._images: dict[str, QImage] = {}  # of formulas, by the address that the HTML gives
        self._awaited: list[Future[QImage | None]] = []
        self._poll: Throttle | None = None
        super().__init__()
        self.anchorClicked.connect(_open_web_link)
        self.highlighted.connect(lambda url: self.setToolTip(plain_tooltip(url.toString())))
        self.document().setIndentWidth(20)

    @property
    def is_behind(self) -> bool:
        return bool(self._awaited)

    def show_html(self, markup: str) -> None:
        self._html = markup
        if self.horizontalScrollBarPolicy() == _NO_BAR and _WIDE_TAG.search(markup):
            self._scroll_sideways()
        self.restyle()

    def loadResource(self, kind: int, name: QUrl | str) -> QImage | None:
        return self._images.get(QUrl(name).toString())

    def restyle(self) -> None:
        theme, code = colours(), font("code")
        self.document().setDefaultStyleSheet(f"""
            p, ul, ol, table, blockquote {{ margin-top: 8px; margin-bottom: 0; }}
            p, li {{ line-height: 118%; }}
            li {{ margin-top: 3px; }}
            h1, h2, h3, h4, h5, h6 {{ margin-top: 12px; margin-bottom: 0; font-weight: 600; }}
            h1, h2 {{ font-size: large; }}
            h3, h4, h5, h6 {{ font-size: medium; }}
            a {{ color: {theme.accent.name()}; }}
            blockquote {{ margin-left: 12px; margin-right: 0; color: {theme.muted.name()}; }}
            code {{ font-family: '{code.family()}'; font-size: {code.pointSizeF()}pt;
                    background-color: {theme.well.name()}; }}
            table {{ border-collapse: collapse; }}
            th, td {{ border: 1px solid {theme.line.name()}; padding: 3px 6px; }}
        """)
        self._images, self._awaited = {}, []
        self.setHtml(FORMULA_TAG.sub(self._formula, self._html))
        if self._awaited:
            self._await_formulas()

    def _scroll_sideways(self) -> None:
        """A table keeps its words whole, and a formula its size, however narrow the chat is."""
        self.setWordWrapMode(QTextOption.WrapMode.WordWrap)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAsNeeded)
        slim_scroll_bar(self, Qt.Orientation.Horizontal)
        self.horizontalScrollBar().rangeChanged.connect(lambda: self._fit(self.document().size()))

    def _formula(self, tag: re.Match[str]) -> str:
        """The LaTeX itself stands in until it is drawn, and for good if it cannot be."""
        formula = Formula.for_widget(self, html.unescape(tag[2]), is_display=bool(tag[1]))
        drawn = formula_image(formula)
        if not drawn.done():
            self._awaited.append(drawn)
        elif image := drawn.result():
            self._images[address := f"formula:{image.cacheKey()}"] = image
            size = image.deviceIndependentSize()
            return (
                f'<img src="{address}" alt="{tag[2]}" width="{size.width():.0f}"'
                f' height="{size.height():.0f}" style="vertical-align: middle">'
            )
        return f"<code>{tag[2]}</code>"

    def _await_formulas(self) -> None:
        if self._awaited and all(drawn.done() for drawn in self._awaited):
            self.restyle()
        elif self._awaited:
            self._poll = self._poll or Throttle(self, _FORMULA_POLL_MS, self._await_formulas)
            self._poll.request()


def _open_web_link(url: QUrl) -> None:
    if is_web_link(url.toString()):
        QDesktopServices.openUrl(url)
