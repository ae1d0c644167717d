"""The set-up assistant."""

from functools import partial

from PySide6.QtWidgets import QWidget

from thunderloom.domain.setup import Finding, Undo
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.cluster.setup_assistant import SetupPhase, SetupState
from thunderloom_app.views.cluster.setup_cards import finding_card, undo_card
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import Sheet
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, scroll_area
from thunderloom_app.views.controls.notice import Notice, NoticeList

_WIDTH_PX, _LIST_PX = 800, 440
_DETAIL = (
    "It checks each Mac's Thunderbolt Bridge, addresses, RDMA, GPU memory ceiling and Local "
    "Network permission. Nothing changes until you agree, on the Mac concerned."
)
_STATUS_TEXT: dict[SetupPhase | None, str] = {
    "checking": "Checking…",
    "prompting": "Waiting for an administrator…",
}


class SetupSheet(Sheet):
    def __init__(self, parent: QWidget, agent: AgentState) -> None:
        self._agent = agent
        self.setup = setup = SetupState(agent)
        self._notices = NoticeList()
        self._summary = Label(tone="muted", wrap=True)
        self._findings = KeyedList[Finding, QWidget](partial(finding_card, setup), gap=8)
        self._undos_heading = Label(style="strong")
        self._undos = KeyedList[Undo, QWidget](partial(undo_card, setup), gap=8)
        self._list = as_widget(
            column(self._summary, self._findings, self._undos_heading, self._undos, STRETCH, gap=10)
        )
        area = scroll_area(self._list)
        area.setMinimumHeight(_LIST_PX)
        body = column(self._notices, area, grow=area)
        super().__init__(
            parent, "Set-up Assistant", _DETAIL, body, close_caption="Done", width=_WIDTH_PX
        )

        self._again = Button("Check Again", setup.check)
        self._status = Label(style="small", tone="muted")
        self.footer.insertWidget(0, self._again)
        self.footer.insertWidget(1, self._status)
        setup.setParent(self)
        setup.changed.connect(self._refresh)
        self.finished.connect(setup.cancel)
        setup.check()

    def _refresh(self) -> None:
        setup = self.setup
        findings = sorted(setup.findings, key=lambda finding: not setup.is_here(finding))
        self._notices.set_items(map(Notice.from_problem, setup.problems))
        self._summary.set_message(self._summarise(has_findings=bool(findings)))
        self._findings.set_items(findings)
        self._undos_heading.set_message("Changes made to this Mac" if setup.undos else None)
        self._undos.set_items(setup.undos)
        self._status.set_message(_STATUS_TEXT.get(setup.phase))
        self._again.setEnabled(setup.phase is None)
        for button in self._list.findChildren(Button):
            button.setEnabled(setup.phase is None)

    def _summarise(self, *, has_findings: bool) -> str:
        nodes = self._agent.status.nodes
        checked = ", ".join(node.name for node in nodes if node.online)
        offline = ", ".join(node.name for node in nodes if not node.online)
        sentences = [
            f"Nothing was found to change on {checked}." if checked and not has_findings else "",
            f"Offline, and so not checked: {offline}." if offline else "",
        ]
        return " ".join(filter(None, sentences))
