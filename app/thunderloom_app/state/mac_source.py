"""The base class for a source of cluster status, whether real or simulated."""

from collections.abc import Callable

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.status import Status
from thunderloom_app.state.background import BackgroundJob, OnProblems


class MacSource(QObject):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.status = Status()  # without nodes until they are known


SpecReader = Callable[[str, Callable[[ModelSpec], object], OnProblems], BackgroundJob]
