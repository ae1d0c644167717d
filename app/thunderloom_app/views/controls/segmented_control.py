"""A segmented control: a row of buttons, of which one is selected."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Generic, TypeVar

from PySide6.QtCore import Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QSizePolicy

from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.layouts import row
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.theme.colours import blend, colours, faded

T = TypeVar("T")


class SegmentButton(Button):
    """One button of the row. It stays clickable when unavailable, so a click can show why."""

    available = True
    chosen = False

    def padding(self) -> int:
        return 9

    def paint_colours(self) -> tuple[QColor | None, QColor | None, QColor]:
        theme = colours()
        if self.chosen:
            return blend(theme.card, theme.text, 0.2 * theme.is_dark), theme.line, theme.text
        usable = self.available and self.isEnabled()
        hover = faded(theme.text, 0.06) if usable and self.underMouse() else None
        return hover, None, faded(theme.text, 0.85 if usable else 0.35)


class SegmentBar(Surface):
    def __init__(self, name: str, segments: Iterable[SegmentButton]) -> None:
        super().__init__("groove", row(*segments, gap=0, margins=1), radius=7)
        self.setAccessibleName(name)


class SegmentedControl(SegmentBar, Generic[T]):
    changed = Signal()

    def __init__(self, name: str, captions: Mapping[T, str], value: T) -> None:
        self._segments = {
            option: SegmentButton(caption, partial(self.choose, option))
            for option, caption in captions.items()
        }
        super().__init__(name, self._segments.values())
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.choose(value)

    def choose(self, value: T) -> None:
        self.value = value
        for option, segment in self._segments.items():
            segment.chosen = option == value
            segment.setAccessibleDescription("Selected." * segment.chosen)
        self.update()
        self.changed.emit()
