"""The app's JSON files in the state folder, and exports to a path that the user picks."""

from collections.abc import Callable
from pathlib import Path
from typing import Generic

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.stored import Stored, read_stored, write_atomically, write_stored
from thunderloom_app.state.background import BackgroundRunner, OnProblems, Problems, ignore


class StoredFile(QObject, Generic[Stored]):
    """A versioned value. If its file cannot be read, changes last only until the app quits."""

    changed = Signal()

    def __init__(self, background: BackgroundRunner, path: Path, default: Stored) -> None:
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
            write = _with_write_errors(self._path, lambda: write_stored(self._path, value))
            self._background.on_disk(write, ignore, self._fail)
        self.changed.emit()

    def _fail(self, problems: Problems) -> None:
        self.problems = problems
        self.changed.emit()


def export(
    background: BackgroundRunner, path: Path, text: Callable[[], str], failed: OnProblems
) -> None:
    """Write `text()` to `path` as UTF-8. `text` is called off the UI thread."""
    export_bytes(background, path, lambda: text().encode(), failed)


def export_bytes(
    background: BackgroundRunner, path: Path, data: Callable[[], bytes], failed: OnProblems
) -> None:
    def write() -> None:
        write_atomically(path.resolve(), data(), private=False)  # keeps a symlink intact

    background.on_disk(_with_write_errors(path, write), ignore, failed)


def _with_write_errors(path: Path, write: Callable[[], object]) -> Callable[[], None]:
    def attempt() -> None:
        try:
            write()
        except OSError as error:
            cause = f"{path} could not be written: {error.strerror}."
            fix = "Check that its folder exists, is yours to change and has room."
            raise ThunderloomError.of("input", cause, fix) from error

    return attempt
