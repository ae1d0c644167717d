"""Helpers that build box layouts and scroll areas in one expression."""

from typing import TypeVar

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QAbstractScrollArea,
    QApplication,
    QBoxLayout,
    QFrame,
    QHBoxLayout,
    QLayout,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

STRETCH = None

_SLIM_SCROLL_BAR = """
    QScrollBar { width: 10px; height: 10px; margin: 2px; background: transparent; }
    QScrollBar::handle { border-radius: 3px; background: #73808080; }
    QScrollBar::handle:vertical { min-height: 24px; }
    QScrollBar::handle:horizontal { min-width: 24px; }
    QScrollBar::add-line, QScrollBar::sub-line { width: 0; height: 0; }
    QScrollBar::add-page, QScrollBar::sub-page { background: transparent; }
"""

_Box = TypeVar("_Box", bound=QBoxLayout)
_Item = QWidget | QLayout | int | None  # an int is spacing, in pixels
_Margins = int | tuple[int, int, int, int]


def row(*items: _Item, gap: int = 8, margins: _Margins = 0, grow: _Item = None) -> QHBoxLayout:
    return _fill(QHBoxLayout(), items, gap, margins, grow)


def column(*items: _Item, gap: int = 8, margins: _Margins = 0, grow: _Item = None) -> QVBoxLayout:
    return _fill(QVBoxLayout(), items, gap, margins, grow)


def as_widget(layout: QLayout) -> QWidget:
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def scroll_area(content: QWidget) -> QScrollArea:
    """Wrap `content` in a transparent area that scrolls only vertically."""
    area = QScrollArea(widgetResizable=True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setWidget(content)
    slim_scroll_bar(area)
    area.viewport().setAutoFillBackground(False)
    content.setAutoFillBackground(False)
    return area


def slim_scroll_bar(
    area: QAbstractScrollArea, orientation: Qt.Orientation = Qt.Orientation.Vertical
) -> None:
    """Imitate the slim scroll bar of macOS in every other Qt style."""
    if QApplication.style().name() != "macos":
        is_vertical = orientation == Qt.Orientation.Vertical
        bar = area.verticalScrollBar() if is_vertical else area.horizontalScrollBar()
        bar.setStyleSheet(_SLIM_SCROLL_BAR)


def discard(widget: QWidget) -> None:
    widget.hide()
    widget.deleteLater()


def _fill(box: _Box, items: tuple[_Item, ...], gap: int, margins: _Margins, grow: _Item) -> _Box:
    box.setSpacing(gap)
    box.setContentsMargins(*(margins if isinstance(margins, tuple) else (margins,) * 4))
    for item in items:
        if item is STRETCH:
            box.addStretch(1)
        elif isinstance(item, int):
            box.addSpacing(item)
        elif isinstance(item, QWidget):
            box.addWidget(item, int(item is grow))
        elif item is not None:
            box.addLayout(item, int(item is grow))
    return box
