"""The bar under every screen, for updates, agent and file problems, and offered plan changes.

It is always there, so a notice moves nothing, and its button lands where no other was.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QRectF
from PySide6.QtGui import QPaintEvent
from PySide6.QtWidgets import QWidget

from thunderloom_app.state.app_state import AppState
from thunderloom_app.state.formatting import counted, join_with_dots
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import Sheet
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import ElidedLabel, IconWidget
from thunderloom_app.views.controls.layouts import column, row
from thunderloom_app.views.controls.notice import ICONS, Notice, NoticeList
from thunderloom_app.views.theme.colours import blend, colours
from thunderloom_app.views.theme.painting import Canvas

_BAR_PX = 30


class _NoticeLine(QWidget):
    def __init__(self, show_all: Callable[[], object], item: tuple[Notice, int]) -> None:
        super().__init__()
        notice, others = item
        text = ElidedLabel(f"{notice.cause} {notice.fix}".strip(), "small")
        more = Button(f"{others} More…" if others else "Details…", show_all, style="small")
        layout = row(IconWidget(ICONS[notice.severity], notice.severity), text, more, grow=text)
        if notice.button:
            layout.addWidget(Button(notice.button, notice.on_click, kind="primary", style="small"))
        if notice.dismiss:
            layout.addWidget(
                Button(
                    "", notice.dismiss, kind="quiet", icon="close", name="Dismiss", style="small"
                )
            )
        self.setLayout(layout)


class WindowNotices(QWidget):
    def __init__(self, state: AppState, reopen: Callable[[], object]) -> None:
        super().__init__(accessibleName="Notices")
        self.items: list[Notice] = []
        self._state = state
        self._reopen = reopen
        self._files = state.preferences, state.layout, state.saved_plans, state.planner.file
        self._line = KeyedList[tuple[Notice, int], _NoticeLine](
            partial(_NoticeLine, self._show_all)
        )
        self._summary = ElidedLabel(style="small", tone="muted")
        self.setLayout(row(self._summary, self._line, gap=0, margins=(14, 1, 8, 0)))
        self.setFixedHeight(_BAR_PX)
        for source in (state.agent, state.installation, state.offers, *self._files):
            source.changed.connect(self._refresh)
        self._refresh()

    def paintEvent(self, _: QPaintEvent) -> None:
        theme, area = colours(), QRectF(self.rect())
        tint = theme.for_tone(self.items[0].severity) if self.items else theme.sidebar
        with Canvas(self) as canvas:
            canvas.fillRect(area, blend(theme.sidebar, tint, 0.16))
            canvas.fillRect(QRectF(0, 0, area.width(), 1), theme.line)

    def _refresh(self) -> None:
        before, self.items = self.items, list(self._collect_notices())
        self._line.set_items((notice, len(self.items) - 1) for notice in self.items[:1])
        self._summary.setVisible(not self.items)
        status = self._state.agent.status
        online = counted(sum(node.online for node in status.nodes), "Mac")
        running = counted(sum(item.takes_requests for item in status.deployments), "model")
        self._summary.setText(
            join_with_dots(f"{online} online", f"{running} running") * bool(status.nodes)
        )
        if before != self.items:
            self.update()

    def _show_all(self) -> None:
        def close_and(action: Callable[[], object]) -> None:
            sheet.accept()
            action()

        def closing(action: Callable[[], object] | None) -> Callable[[], object] | None:
            return partial(close_and, action) if action else None

        boxes = NoticeList()
        boxes.set_items(
            replace(each, on_click=closing(each.on_click), dismiss=closing(each.dismiss))
            for each in self.items
        )
        sheet = Sheet(self, "Notices", body=column(boxes), close_caption="Close", width=560)
        sheet.open()

    def _collect_notices(self) -> Iterator[Notice]:
        state = self._state
        if state.installation.is_replaced:
            effect = "Reopen it to use the new version. Your Macs, models, plans and chats stay."
            yield Notice("accent", "Thunderloom has been updated.", effect, "Reopen", self._reopen)
        else:
            for problem in state.agent.problems:
                yield Notice("danger", problem.cause, problem.fix, "Start Again", state.agent.start)
        for file in self._files:
            yield from (Notice.from_problem(problem, "warning") for problem in file.problems)
        for offer in state.offers.pending:
            notice = Notice("warning", offer.reason, offer.effect, offer.action, offer.accept)
            decline = partial(state.offers.decline, offer)
            yield (
                notice if offer.is_blocking else replace(notice, severity="accent", dismiss=decline)
            )
