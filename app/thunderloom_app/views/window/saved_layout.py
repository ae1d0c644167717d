"""Saves and restores the window's geometry and splitter positions."""

from collections.abc import Mapping

from PySide6.QtCore import QEvent, QObject, QRect, QSize, Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QSplitter, QWidget

from thunderloom_app.state.files import StoredFile
from thunderloom_app.state.settings.preferences import WindowFrame, WindowLayout
from thunderloom_app.state.throttle import Throttle

_DEFAULT_SIZE = QSize(1320, 800)
_SAVE_MS = 500
_TITLE_BAR_PX = 28
_CHANGES = (QEvent.Type.Move, QEvent.Type.Resize, QEvent.Type.WindowStateChange)

Divider = tuple[QSplitter, float]  # a splitter, and its last pane's default fraction


class LayoutSaver(QObject):
    """Each divider lies between a splitter's last two panes."""

    def __init__(
        self, window: QWidget, file: StoredFile[WindowLayout], dividers: Mapping[str, Divider]
    ) -> None:
        super().__init__(window)
        self._window = window
        self._file = file
        self._dividers = dividers
        self._fractions = dict(file.value.dividers)
        self._save_throttle = Throttle(self, _SAVE_MS, self.save)
        self._restore_geometry(file.value)
        self._restore_splitters()
        for name, (splitter, _) in dividers.items():
            splitter.splitterMoved.connect(lambda *_, name=name: self._on_splitter_moved(name))
        window.installEventFilter(self)

    def save(self) -> None:
        area = self._window.normalGeometry()
        if area.isValid():
            frame = WindowFrame(x=area.x(), y=area.y(), width=area.width(), height=area.height())
            zoomed = self._window.isMaximized()
            self._file.update(frame=frame, zoomed=zoomed, dividers=dict(self._fractions))

    def reset(self) -> None:
        self._fractions.clear()
        self._window.showNormal()
        self._restore_geometry(WindowLayout())
        self._restore_splitters()
        self.save()

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        if event.type() in _CHANGES:
            self._save_throttle.request()
        elif event.type() == QEvent.Type.Close:
            self.save()
        return False

    def _restore_geometry(self, layout: WindowLayout) -> None:
        frame, window = layout.frame, self._window
        wanted = QRect(frame.x, frame.y, frame.width, frame.height) if frame else None
        screen = QGuiApplication.screenAt(wanted.center()) if wanted else None
        room = (screen or window.screen()).availableGeometry().adjusted(0, _TITLE_BAR_PX, 0, 0)
        window.setGeometry(fit_on_screen(wanted, room))
        if layout.zoomed:
            window.setWindowState(Qt.WindowState.WindowMaximized)

    def _restore_splitters(self) -> None:
        """Qt scales sizes that exceed the splitter's, so these large ones act as proportions."""
        for name, (splitter, usual) in self._dividers.items():
            last = round(10_000 * self._fractions.get(name, usual))
            splitter.setSizes([*[0] * (splitter.count() - 2), 10_000 - last, last])

    def _on_splitter_moved(self, name: str) -> None:
        *_, before, last = self._dividers[name][0].sizes()
        if before and last:
            self._fractions[name] = last / (before + last)
            self._save_throttle.request()


def fit_on_screen(wanted: QRect | None, room: QRect) -> QRect:
    """Move and shrink `wanted` to lie inside `room`, even if its display has gone."""
    area = QRect(
        room.topLeft(), (wanted.size() if wanted else _DEFAULT_SIZE).boundedTo(room.size())
    )
    if wanted and room.intersects(wanted):
        area.moveLeft(max(room.left(), min(wanted.left(), room.right() + 1 - area.width())))
        area.moveTop(max(room.top(), min(wanted.top(), room.bottom() + 1 - area.height())))
    else:
        area.moveCenter(room.center())
    return area
