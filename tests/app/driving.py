"""Drives the window by mouse and keyboard, and waits for what appears."""

import time

from PySide6.QtCore import QEvent, QEventLoop, QPointF, Qt, QTimer
from PySide6.QtGui import QMouseEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLabel, QLineEdit, QScrollArea

from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import Sheet

TIMEOUT_S = 90
LEFT = Qt.MouseButton.LeftButton


def until(condition):
    """Run the event loop until `condition` returns something true, and return that."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "Timed out waiting for the window."
        loop = QEventLoop()
        QTimer.singleShot(10, loop.quit)
        loop.exec()
    QApplication.processEvents()
    return found


def click(widget):
    until(lambda: widget.isVisible() and widget.isEnabled())
    QTest.mouseClick(widget, LEFT)


def press(parent, caption):
    buttons = parent.findChildren
    click(until(lambda: [b for b in buttons(Button) if b.isVisible() and b.caption == caption])[0])


def visible_text(parent):
    """All the text that the labels in `parent` show."""
    shown = (label.text() for label in parent.findChildren(QLabel) if label.isVisible())
    return "\n".join(shown).replace("\N{NO-BREAK SPACE}", " ")


def sheet(window):
    return until(lambda: [each for each in window.findChildren(Sheet) if each.isVisible()])[0]


def answer_sheet(window, text):
    """Type into the open sheet and press Return."""
    question = sheet(window)
    field = question.findChild(QLineEdit)
    field.setText(text)
    QTest.keyClick(field, Qt.Key.Key_Return)
    return question


def menu_item(menu, text):
    menu.aboutToShow.emit()
    (item,) = [item for item in menu.actions() if item.text().strip().startswith(text)]
    return item


def choose(window, submenu, text):
    menu_item(window.commands.submenu(submenu), text).trigger()


def send_message(window, text):
    window.chat.composer.field.setPlainText(text)
    click(window.chat.composer.send)


class WindowInput:
    """Sends input through the window, so only the widget on top or in focus receives it."""

    def __init__(self, window):
        self._window = window
        window.activateWindow()
        until(window.isActiveWindow)

    def click(self, widget):
        until(lambda: widget.isVisible() and widget.isEnabled())
        for area in self._window.findChildren(QScrollArea):  # other tests' agents lengthen lists
            if area.isAncestorOf(widget):
                area.ensureWidgetVisible(widget)
        point = widget.mapTo(self._window, widget.rect().center())
        QTest.mouseClick(self._window.windowHandle(), LEFT, pos=point)

    def type(self, text):
        for character in text:
            QTest.keyClick(self._window.windowHandle(), character)


class MouseDrag:
    """A held mouse button. As on a screen, every event goes to the widget that was pressed."""

    def __init__(self, widget, point):
        self._widget = widget
        self._at = widget.mapToGlobal(QPointF(point))
        self._send(QEvent.Type.MouseButtonPress, LEFT, LEFT)

    def move(self, widget, point):
        start, end = self._at, widget.mapToGlobal(QPointF(point))
        for step in range(1, 13):
            self._at = start + (end - start) * (step / 12)
            self._send(QEvent.Type.MouseMove, Qt.MouseButton.NoButton, LEFT)
        return self

    def jump(self, widget, point):
        """One movement, for the running event loop to deliver."""
        self._at = widget.mapToGlobal(QPointF(point))
        event = self._event(QEvent.Type.MouseMove, Qt.MouseButton.NoButton, LEFT)
        QApplication.postEvent(self._widget, event)

    def release(self):
        self._send(QEvent.Type.MouseButtonRelease, LEFT, Qt.MouseButton.NoButton)

    def _send(self, kind, button, held):
        QApplication.sendEvent(self._widget, self._event(kind, button, held))
        QApplication.processEvents()

    def _event(self, kind, button, held):
        local = self._widget.mapFromGlobal(self._at)
        return QMouseEvent(kind, local, self._at, button, held, Qt.KeyboardModifier.NoModifier)


def layer_point(screen, layer, lane=0):
    """`screen` is the window, or its Planner."""
    return (
        screen.placement.board.strip.strip_geometry().rect(lane, range(layer, layer + 1)).center()
    )


def drag_layers(screen, layers, node, drop="move"):
    """Sweep over `layers`, pick them up and hold them over a card. Returns the held pointer."""
    board = screen.placement.board
    strip, card = board.strip, board.grid.cards[node]
    first, last = (layer_point(screen, layer) for layer in (layers[0], layers[-1]))
    MouseDrag(strip, first).move(strip, last).release()
    return MouseDrag(strip, first).move(card, card.zone(drop).center())
