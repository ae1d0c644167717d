"""The splitter between the board and the plots, which gives the board just the height it needs."""

from PySide6.QtCore import QEvent, QObject, Qt, QTimer
from PySide6.QtWidgets import QApplication, QWidget

from thunderloom_app.views.controls.surfaces import Splitter
from thunderloom_app.views.placement.board_page import BoardPage

_CHANGES = (QEvent.Type.Resize, QEvent.Type.LayoutRequest, QEvent.Type.Show)
_HELD_RETRY_MS = 200
_EMPTY_BOARD = 0.6  # of the height


class BoardSplitter(Splitter):
    """It stops doing so once a person has dragged it, and until `is_automatic` is set again."""

    def __init__(self, board: BoardPage, below: QWidget) -> None:
        super().__init__(Qt.Orientation.Vertical, board, below, grow=below)
        self.is_automatic = True
        self._board = board
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self.fit)
        self.splitterMoved.connect(lambda *_: setattr(self, "is_automatic", False))
        for watched in (self, board, board.board.content):
            watched.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in _CHANGES and self.is_automatic and not self._timer.isActive():
            self._timer.start(0)
        return False

    def fit(self) -> None:
        if not (self.is_automatic and self.isVisible()):
            return
        if QApplication.mouseButtons() != Qt.MouseButton.NoButton:  # nothing moves in mid-drag
            self._timer.start(_HELD_RETRY_MS)
            return
        above_px, below_px = self.sizes()
        total_px = above_px + below_px
        wanted_px = self._board.preferred_height() or round(total_px * _EMPTY_BOARD)
        if wanted_px != above_px:
            self.setSizes([wanted_px, max(1, total_px - wanted_px)])
