"""Read-only text views that are as tall as their content."""

from math import ceil

from PySide6.QtCore import QEvent, QSizeF, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QPalette, QTextCursor, QTextOption, QWheelEvent
from PySide6.QtWidgets import QFrame, QTextBrowser

from thunderloom_app.state.markdown import is_web_link
from thunderloom_app.state.trickle import Trickle
from thunderloom_app.views.controls.label import tip
from thunderloom_app.views.look.colours import Tone, colours
from thunderloom_app.views.look.fonts import Style, font

_LONG_LINE, _LONGEST_LINE = 2000, 2200  # characters


class TextView(QTextBrowser):
    def __init__(self, style: Style = "body", tone: Tone = "text") -> None:
        super().__init__(openLinks=False)
        self._tone = tone
        self._ink = 0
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
        self._recolour()

    def grow_to(self, text: str) -> bool:
        """Show `text`. Return True if it was only appended to, which keeps the selection."""
        adds = bool(self._plain) and text.startswith(self._plain)
        if not adds:
            self._plain = ""
            self.clear()
        cursor, added = QTextCursor(self.document()), text[len(self._plain) :]
        cursor.movePosition(QTextCursor.MoveOperation.End)
        # Qt lays out a whole line again on every change, so break a very long one.
        if cursor.positionInBlock() > _LONG_LINE and "\n" not in added:
            is_forced = " " not in added and cursor.positionInBlock() > _LONGEST_LINE
            added = f"\n{added}" if is_forced else added.replace(" ", " \n", 1)
        cursor.insertText(added)
        self._plain = text
        return adds

    def restyle(self) -> None:
        """Override to update colours stored in the document when the system palette changes."""

    def loadResource(self, kind: int, name: QUrl | str) -> None:
        """Load nothing, so that a model's output cannot read a file or the network."""

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # the transcript scrolls, not its parts

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange and self._recolour():
            self.restyle()

    def _recolour(self) -> bool:
        look = colours()
        ink = look.of(self._tone)
        if self._ink == (signature := ink.rgb() ^ look.accent.rgb()):
            return False
        self._ink = signature
        palette = QPalette()
        palette.setColor(QPalette.ColorRole.Text, ink)
        self.setPalette(palette)
        return True

    def _fit(self, size: QSizeF) -> None:
        self.setFixedHeight(ceil(size.height()))


class PlainView(TextView):
    def __init__(self, style: Style = "body", tone: Tone = "text") -> None:
        super().__init__(style, tone)
        self.text = Trickle(self, self.grow_to)


class ProseView(TextView):
    def __init__(self) -> None:
        self._html = ""
        super().__init__()
        self.anchorClicked.connect(_open_web_link)
        self.highlighted.connect(lambda url: self.setToolTip(tip(url.toString())))
        self.document().setIndentWidth(20)

    def show_html(self, html: str) -> None:
        self._html = html
        self.restyle()

    def restyle(self) -> None:
        look, code = colours(), font("code")
        self.document().setDefaultStyleSheet(f"""
            p, ul, ol, table, blockquote {{ margin-top: 8px; margin-bottom: 0; }}
            p, li {{ line-height: 118%; }}
            li {{ margin-top: 3px; }}
            h1, h2, h3, h4, h5, h6 {{ margin-top: 12px; margin-bottom: 0; font-weight: 600; }}
            h1, h2 {{ font-size: large; }}
            h3, h4, h5, h6 {{ font-size: medium; }}
            a {{ color: {look.accent.name()}; }}
            blockquote {{ margin-left: 12px; margin-right: 0; color: {look.muted.name()}; }}
            code {{ font-family: '{code.family()}'; font-size: {code.pointSizeF()}pt;
                    background-color: {look.well.name()}; }}
            table {{ border-collapse: collapse; }}
            th, td {{ border: 1px solid {look.line.name()}; padding: 3px 6px; }}
        """)
        self.setHtml(self._html)


def _open_web_link(url: QUrl) -> None:
    if is_web_link(url.toString()):
        QDesktopServices.openUrl(url)
