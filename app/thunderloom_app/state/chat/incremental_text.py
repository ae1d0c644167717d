"""Feeds a long text to its view a little at a time, so that no frame lays it all out."""

from collections.abc import Callable

from PySide6.QtCore import QObject

from thunderloom_app.state.throttle import Throttle

_STEP_CHARACTERS = 600
_STEP_LINES = 12


class IncrementalText:
    """The first step is shown at once, to keep up with a stream. The rest follow one per frame."""

    def __init__(self, parent: QObject, show: Callable[[str], object]) -> None:
        self._show = show
        self._shown = self._target = ""
        self._next = Throttle(parent, 1, self._step)

    @property
    def is_behind(self) -> bool:
        return self._next.isActive()

    def set_text(self, text: str) -> None:
        if text != self._target:
            self._target = text
            self._step()

    def _step(self) -> None:
        target = self._target
        start = len(self._shown) if target.startswith(self._shown) else 0
        lines = target[start : start + _STEP_CHARACTERS].splitlines(keepends=True)
        self._shown = target[: start + sum(map(len, lines[:_STEP_LINES]))]
        self._show(self._shown)
        if len(self._shown) < len(target):
            self._next.request()
        else:
            self._next.stop()
