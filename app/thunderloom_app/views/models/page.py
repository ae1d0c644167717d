"""The Models screen."""

from dataclasses import replace
from functools import partial
from typing import Literal

from PySide6.QtCore import Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QHideEvent, QShowEvent
from PySide6.QtWidgets import QStackedWidget, QWidget

from thunderloom.models.catalogue import catalogue
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.models.checks import ModelChecks
from thunderloom_app.state.models.fits import ModelFits
from thunderloom_app.state.models.rows import ModelHeading, ModelRow, rows_of, stored_listings
from thunderloom_app.state.models.search import ModelSearch
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.state.throttle import Throttle
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask_folder
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row, scroll_area
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.controls.segmented_control import SegmentedControl
from thunderloom_app.views.controls.surfaces import card
from thunderloom_app.views.controls.text_field import TextField
from thunderloom_app.views.models.details import ModelDetails
from thunderloom_app.views.models.dialogs import ask_for_token
from thunderloom_app.views.models.empty_state import ModelsEmptyState
from thunderloom_app.views.models.model_list import ColumnTitles, ModelList
from thunderloom_app.views.models.storage import StorageView
from thunderloom_app.views.models.transfers import TransferList

Tab = Literal["catalogue", "found", "stored", "storage"]

_TABS: dict[Tab, str] = {
    "catalogue": "Catalogue",
    "found": "Search",
    "stored": "On Your Macs",
    "storage": "Storage",
}
_REDRAW_MS = 60


class ModelsPage(QWidget):
    show_requested = Signal()  # a menu command needs this screen in front

    def __init__(
        self,
        model_store: ModelStoreState,
        fits: ModelFits,
        checks: ModelChecks,
        search: ModelSearch,
        agent: AgentState,
        commands: Commands,
    ) -> None:
        super().__init__()
        self._model_store = model_store
        self._fits = fits
        self._checks = checks
        self._search = search
        self._agent = agent
        self._only_fitting = commands[Command.ONLY_FITTING]
        self.tab = SegmentedControl[Tab]("Models tab", _TABS, "catalogue")
        self.field = TextField("Find a model", "Search, or paste an id, a URL or a folder")
        folder = Button.from_action(commands[Command.MODEL_FOLDER], "Folder…")
        self.notices = NoticeList()
        self.list = ModelList()
        self.empty_state = ModelsEmptyState(agent, model_store, search)
        self.storage = StorageView(model_store, agent, commands)
        self.details = ModelDetails(model_store, fits, checks, commands)
        self.transfers = TransferList(model_store, commands)
        self._search_bar = as_widget(
            row(self.field, Button.from_action(self._only_fitting, "Only What Fits"), folder)
        )
        self._table = card(column(ColumnTitles(), self.list, gap=0, margins=(1, 1, 1, 4)))
        self._storage_page = scroll_area(self.storage)
        self._pages = pages = QStackedWidget()
        for page in (self._table, self.empty_state, self._storage_page):
            pages.addWidget(page)
        parts = row(STRETCH, self.tab, STRETCH), self._search_bar, self.notices, pages
        margins = 16, 10, 16, 14
        self.setLayout(column(*parts, self.details, self.transfers, margins=margins, grow=pages))
        self.setAcceptDrops(True)
        self.field.setAcceptDrops(False)
        self._connect(agent, commands)

    def look_up(self, text: str) -> None:
        if text.strip():
            self.field.setText(text)
            self._fits.retry()
            self._search.start(text.strip())
            self._show_tab("found")

    def showEvent(self, _: QShowEvent) -> None:
        self._refresh()

    def hideEvent(self, _: QHideEvent) -> None:
        self._on_list_changed()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(event.mimeData().hasUrls() or event.mimeData().hasText())

    def dropEvent(self, event: QDropEvent) -> None:
        dropped = (url.toLocalFile() or url.toString() for url in event.mimeData().urls())
        self.look_up(next(dropped, event.mimeData().text()))

    def _connect(self, agent: AgentState, commands: Commands) -> None:
        commands.bind(
            {
                Command.FIND_MODEL: self._find,
                Command.MODEL_FOLDER: lambda: ask_folder(self, "Choose a Model", self.look_up),
                Command.STORED_MODELS: partial(self._show_tab, "stored"),
                Command.STORAGE: partial(self._show_tab, "storage"),
            }
        )
        self.field.returnPressed.connect(self._look_up_typed)
        self.list.use_requested.connect(commands[Command.USE_MODEL].trigger)
        self.list.delete_requested.connect(commands[Command.DELETE_MODEL].trigger)
        self.list.currentRowChanged.connect(self._on_list_changed)
        self.list.visible_rows_changed.connect(self._on_list_changed)
        self._model_store.needs_token.connect(partial(ask_for_token, self, self._model_store))
        self._only_fitting.toggled.connect(self._refresh)
        for changed in (self.tab.changed, self.field.textChanged, self._search.changed):
            changed.connect(self._refresh)
        redraw = Throttle(self, _REDRAW_MS, self._refresh)
        for changed in (self._model_store.changed, self._fits.changed, self._checks.changed):
            changed.connect(redraw.request)
        agent.connected.connect(redraw.request)

    def _show_tab(self, tab: Tab) -> None:
        self.show_requested.emit()
        self.tab.choose(tab)

    def _find(self) -> None:
        self._show_tab("catalogue" if self.tab.value == "storage" else self.tab.value)
        self.field.setFocus()
        self.field.selectAll()

    def _look_up_typed(self) -> None:
        self.look_up(self.field.text())

    def _lines(self) -> list[ModelHeading | ModelRow]:
        rows = partial(
            rows_of,
            fits=self._fits,
            model_store=self._model_store,
            only_fitting=self._only_fitting.isChecked(),
        )
        match self.tab.value:
            case "catalogue":
                return list(rows(catalogue(), self.field.text()))
            case "stored":
                return list(
                    rows(stored_listings(self._model_store, self._agent.status), self.field.text())
                )
            case "found":
                return list(rows(self._search.listings or (), ""))
            case "storage":
                return []

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        model_store, tab, lines = self._model_store, self.tab.value, self._lines()
        dismiss = partial(model_store.set_action_problems, ())
        notices = [*map(Notice.from_problem, model_store.action_problems)]
        notices += [Notice("accent", str(model_store.update))] if model_store.update else []
        self.notices.set_items(replace(each, dismiss=dismiss) for each in notices)
        self._search_bar.setVisible(tab != "storage")
        if tab == "storage" and model_store.inventory:
            self._pages.setCurrentWidget(self._storage_page)
        else:
            self._pages.setCurrentWidget(self._table if lines else self.empty_state)
        if not lines and self._only_fitting.isChecked() and tab != "storage":
            self.empty_state.show_none_fits(self._only_fitting.trigger)
        elif tab == "found":
            self.empty_state.show_search_state()
        elif tab == "catalogue" or (tab == "stored" and model_store.copies):
            self.empty_state.show_no_matches(self.field.text().strip(), self._look_up_typed)
        else:
            self.empty_state.show_store_state()
        self.list.present(lines)
        self._on_list_changed()

    def _on_list_changed(self) -> None:
        """Check the fit of visible rows only, since each search result costs Hub requests."""
        chosen = self.list.chosen if self.isVisible() else None
        self._checks.select(chosen.ref if chosen else None)
        self.details.present(chosen.ref if chosen else None)
        self._fits.set_models([chosen.ref, *self.list.visible_refs()] if chosen else ())
