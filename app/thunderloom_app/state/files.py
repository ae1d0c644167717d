"""Small files that the window keeps in the state folder, or writes where the person asks."""

from collections.abc import Callable
from pathlib import Path
from typing import Generic

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.stored import Stored, read_stored, write_stored
from thunderloom_app.state.background import Background, OnProblems, Problems, ignore


class StoredFile(QObject, Generic[Stored]):
    """A versioned value. If its file cannot be read, changes last only until the app quits."""

    changed = Signal()

    def __init__(self, background: Background, path: Path, default: Stored) -> None:
        super().__init__()
        self.value = default
        self.problems: Problems = ()
        self._background = background
        self._path = path
        try:
            self.value = read_stored(path, type(default)) or default
        except ThunderloomError as error:
            self.problems = error.problems
        self._writable = not self.problems

    def update(self, **fields: object) -> None:
        value = self.value.model_copy(update=fields)
        if value == self.value:
            return
        self.value = value
        if self._writable:
            write = _explained(self._path, lambda: write_stored(self._path, value))
            self._background.on_disk(write, ignore, self._fail)
        self.changed.emit()

    def _fail(self, problems: Problems) -> None:
        self.problems = problems
        self.changed.emit()


def export(background: Background, path: Path, text: Callable[[], str], failed: OnProblems) -> None:
    """`text` is called off the window's thread."""
    write = _explained(path, lambda: path.write_text(text(), encoding="utf-8", newline=""))
    background.on_disk(write, ignore, failed)


def export_bytes(background: Background, path: Path, data: bytes, failed: OnProblems) -> None:
    background.on_disk(_explained(path, lambda: path.write_bytes(data)), ignore, failed)


def _explained(path: Path, write: Callable[[], object]) -> Callable[[], None]:
    def attempt() -> None:
        try:
            write()
        except OSError as error:
            cause = f"{path} could not be written: {error.strerror}."
            fix = "Check that its folder exists, is yours to change and has room."
            raise ThunderloomError.of("input", cause, fix) from error

    return attempt
