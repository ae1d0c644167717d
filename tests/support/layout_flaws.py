"""Finds layout flaws in a window: clipped text, overlaps and controls with no accessible name."""

from itertools import combinations

from PySide6.QtCore import Qt
from PySide6.QtGui import QAccessible
from PySide6.QtWidgets import QAbstractScrollArea, QApplication, QBoxLayout, QLabel, QWidget

from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import ElidedLabel

SMALLEST = 1100, 700

_LAYOUT_PASSES = 50


def layout_flaws(window):
    """Return the flaws that remain once Qt, which lays out one level a pass, has settled."""
    for _ in range(_LAYOUT_PASSES):
        if not (found := _flaws(window)):
            break
        QApplication.processEvents()
    return found


def _flaws(window):
    shown = [each for each in window.findChildren(QWidget) if each.isVisible()]
    shown = [each for each in shown if each.window() is window]
    found = [f"{_describe(each)} {flaw}" for each in shown if (flaw := _flaw(each))]
    layouts = window.findChildren(QBoxLayout)
    placed = {layout.itemAt(at).widget() for layout in layouts for at in range(layout.count())}
    for one, other in combinations([each for each in shown if each in placed], 2):
        if one.parent() is other.parent() and one.geometry().intersects(other.geometry()):
            found.append(f"{_describe(one)} overlaps {_describe(other)}")
    least = window.minimumSizeHint().expandedTo(window.minimumSize())
    size = least if window.parent() is None else window.size()
    if size.width() > SMALLEST[0] or size.height() > SMALLEST[1]:
        found.append(f"It needs {size.width()} by {size.height()}")
    return found


def _flaw(widget):
    parent = widget.parentWidget()
    scrolls = isinstance(parent.parentWidget(), QAbstractScrollArea)
    is_tab_stop = widget.focusPolicy().value & Qt.FocusPolicy.TabFocus.value
    if is_tab_stop and not widget.focusProxy() and not _name(widget):
        return "has no accessible name"
    if widget.geometry().right() > parent.width() + 3:
        return "runs off the side"
    if widget.geometry().bottom() > parent.height() + 3 and not scrolls:
        return "runs off the bottom"
    if isinstance(widget, QLabel) and widget.text() and not isinstance(widget, ElidedLabel):
        if widget.wordWrap():
            return "is clipped" if widget.heightForWidth(widget.width()) > widget.height() else None
        return "is clipped" if widget.sizeHint().width() > widget.width() else None
    if type(widget) is Button and widget.width() < widget.minimumSizeHint().width():
        return "is clipped"
    return None


def _name(widget):
    return QAccessible.queryAccessibleInterface(widget).text(QAccessible.Text.Name)


def _describe(widget):
    return f"{type(widget).__name__} {_name(widget)[:40]!r} in {type(widget.parent()).__name__}"
