"""The Models screen's search, by keywords, Hub id, URL or folder."""

from functools import partial

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.catalogue import ModelListing
from thunderloom.models.hub.search import find_models
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, Problems


class ModelSearch(QObject):
    changed = Signal()

    def __init__(self, background: BackgroundRunner) -> None:
        super().__init__()
        self.query = ""
        self.listings: tuple[ModelListing, ...] | None = ()  # None while it runs
        self.problems: Problems = ()
        self._background = background
        self._job = BackgroundJob()

    def start(self, query: str) -> None:
        self._job.cancel()
        self.query = query
        self._job = self._background.compute(
            partial(find_models, query), self._show, partial(self._show, ())
        )
        self._show(None)

    def cancel(self) -> None:
        self._job.cancel()
        self.query = ""
        self._show(())

    def _show(self, listings: tuple[ModelListing, ...] | None, problems: Problems = ()) -> None:
        self.listings, self.problems = listings, problems
        self.changed.emit()
