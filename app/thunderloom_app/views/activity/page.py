"""The Activity screen: the events of every Mac, newest first."""

import time
from functools import partial
from pathlib import Path

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QStackedWidget, QWidget

from thunderloom.domain.activity import ActivityEvent, diagnostics_name
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.cluster.activity import ActivityState
from thunderloom_app.state.formatting import counted
from thunderloom_app.views.activity.event_row import EventRow
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask_save_path, show_problems
from thunderloom_app.views.controls.empty_state import EmptyState
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import Label, plain_tooltip
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row, scroll_area
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.controls.segmented_control import SegmentedControl
from thunderloom_app.views.controls.surfaces import card
from thunderloom_app.views.controls.text_field import TextField

_PAGE_EVENTS = 30  # a row is several widgets, so building a thousand would stall the window
_ABOUT_DIAGNOSTICS = "Every online Mac's status, events and logs. No prompts, replies or keys."


class ActivityPage(QWidget):
    def __init__(self, activity: ActivityState, agent: AgentState, commands: Commands) -> None:
        super().__init__()
        self._activity = activity
        self._agent = agent
        self._commands = commands
        self._shown_count = _PAGE_EVENTS
        self.field = TextField("Filter events", "Filter by Mac, model or any word")
        self.only_problems = SegmentedControl[bool]("Show", {False: "All", True: "Problems"}, False)
        self.events = KeyedList[ActivityEvent, EventRow](EventRow, gap=12)
        self.notices = NoticeList()
        self.export = Button.from_action(
            commands[Command.EXPORT_DIAGNOSTICS], "Export Diagnostics…"
        )
        self.export.setToolTip(plain_tooltip(_ABOUT_DIAGNOSTICS))
        self._earlier = Button("Show Earlier", self._show_earlier, style="small")
        self._empty = EmptyState("activity")
        listed = card(column(self.events, margins=12))
        earlier = row(STRETCH, self._earlier, STRETCH)
        self._list = scroll_area(as_widget(column(listed, earlier, STRETCH)))
        self._pages = pages = QStackedWidget()
        pages.addWidget(self._empty)
        pages.addWidget(self._list)
        heading = row(Label("Activity", "heading"), STRETCH, self.export)
        parts = heading, row(self.field, self.only_problems), self.notices, pages
        self.setLayout(column(*parts, gap=10, margins=(16, 12, 16, 14), grow=pages))

        commands.bind({Command.EXPORT_DIAGNOSTICS: self._ask_export_path})
        self.field.textChanged.connect(self._filter)
        self.only_problems.changed.connect(self._filter)
        activity.changed.connect(self._refresh)
        agent.changed.connect(self._refresh_status)
        self._refresh()

    def showEvent(self, _: QShowEvent) -> None:
        self._refresh()

    def _filter(self) -> None:
        self._shown_count = _PAGE_EVENTS
        self._list.verticalScrollBar().setValue(0)
        self._refresh()

    def _show_earlier(self) -> None:
        self._shown_count += _PAGE_EVENTS
        self._refresh()

    def _ask_export_path(self) -> None:
        def export(path: Path) -> None:
            self._activity.export_diagnostics(path, partial(show_problems, self))

        ask_save_path(self, diagnostics_name(time.localtime()), {"zip": "Zip archive"}, export)

    def _refresh(self) -> None:
        self._refresh_status()
        if self.isVisible():
            found = self._activity.matching(self.field.text(), self.only_problems.value)
            self.events.set_items(found[: self._shown_count])
            self._earlier.set_caption(f"Show Earlier ({len(found[self._shown_count :]):,})")
            self._earlier.setVisible(len(found) > self._shown_count)
            self._pages.setCurrentWidget(self._list if found else self._empty)

    def _refresh_status(self) -> None:
        activity, is_connected = self._activity, self._agent.phase == "connected"
        is_exporting = activity.is_exporting
        self._commands.enable({Command.EXPORT_DIAGNOSTICS: is_connected and not is_exporting})
        self.export.set_caption("Collecting…" if is_exporting else "Export Diagnostics…")
        problems = activity.problems if is_connected else ()  # WindowNotices reports a lost agent
        self.notices.set_items(
            Notice("warning", each.cause, each.fix, "Try Again", activity.follow)
            for each in problems
        )
        self._empty.set_message(*self._empty_message())

    def _empty_message(self) -> tuple[str, str]:
        if not self._activity.is_known:
            is_lost = self._agent.phase == "lost" or self._activity.problems
            title = "Not connected" if is_lost else "Asking your Macs…"
            return title, "Changes and faults on any Mac appear here."
        if not (count := len(self._activity.events)):
            return "Nothing has happened yet", "Changes and faults on any Mac appear here."
        if self.field.text().strip():
            return "No event matches", f"{counted(count, 'event')} in all."
        return "Nothing has gone wrong", "Warnings and errors appear here, with their fixes."
