"""Read-only text views that are as tall as their content."""

from math import ceil

from PySide6.QtCore import QEvent, QSizeF, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QPalette, QTextCursor, QTextOption, QWheelEvent
from PySide6.QtWidgets import QFrame, QTextBrowser

from thunderloom_app.state.chat.incremental_text import IncrementalText
from thunderloom_app.state.chat.markdown import is_web_link
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.theme.colours import Tone, colours
from thunderloom_app.views.theme.fonts import FontStyle, font

_SOFT_BREAK_CHARS, _HARD_BREAK_CHARS = 2000, 2200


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

    def loadResource(self, kind: int, name: QUrl | str) -> None:
        """Load nothing, so that a model's output cannot read a file or the network."""

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # the transcript scrolls, not its parts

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
        self.setFixedHeight(ceil(size.height()))


class PlainTextView(TextView):
    def __init__(self, style: FontStyle = "body", tone: Tone = "text") -> None:
        super().__init__(style, tone)
        self.text = IncrementalText(self, self.set_text)


class ProseView(TextView):
    def __init__(self) -> None:
        self._html = ""
        super().__init__()
        self.anchorClicked.connect(_open_web_link)
        self.highlighted.connect(lambda url: self.setToolTip(plain_tooltip(url.toString())))
        self.document().setIndentWidth(20)

    def show_html(self, html: str) -> None:
        self._html = html
        self.restyle()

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
        self.setHtml(self._html)


def _open_web_link(url: QUrl) -> None:
    if is_web_link(url.toString()):
        QDesktopServices.openUrl(url)
