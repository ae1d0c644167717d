"""Settings to copy into each coding agent."""

from collections.abc import Iterator
from functools import partial

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.coding_agents import AGENT_CONTEXT_TOKENS, CODING_AGENTS, CodingAgentConfig
from thunderloom.domain.model import ModelSource
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.chat.markdown import Code
from thunderloom_app.state.settings.api import ApiController, masked
from thunderloom_app.views.chat.code_block import CodeBlock
from thunderloom_app.views.commands import Commands, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.menu_items import add_item
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.controls.segmented_control import SegmentedControl

_LONG_CONTEXT = f"Coding agents need a long context: {AGENT_CONTEXT_TOKENS:,} tokens or more."


class CodingAgents(QWidget):
    def __init__(self, api: ApiController, commands: Commands) -> None:
        super().__init__()
        self._api = api
        self._chosen_url: str | None = None
        names = {name: name for name in CODING_AGENTS}
        self.agents = SegmentedControl[str]("Coding agent", names, next(iter(names)))
        self._notices = NoticeList()
        self._where = Label(tone="muted", wrap=True)
        self._address = Button(name="Address", style="small").with_menu(self._populate_addresses)
        self.code = CodeBlock()
        heading = row(Label("Coding agents", "strong"), STRETCH, self.agents)
        where = row(self._where, self._address, grow=self._where)
        self.setLayout(column(heading, self._notices, where, self.code))
        commands.bind_menus({Submenu.AGENT_SETTINGS: self._populate_agents})
        self.agents.changed.connect(self._refresh)
        api.changed.connect(self._refresh)
        self._refresh()

    @property
    def _urls(self) -> tuple[str, ...]:
        return self._api.state.urls if self._api.state else ()

    @property
    def _url(self) -> str:
        return min(self._urls, key=lambda url: url != self._chosen_url, default="")

    def _setup(self, agent: str, masks_key: bool = False) -> CodingAgentConfig | None:
        state, deployment = self._api.state, self._api.default
        if state is None or deployment is None or not state.urls:
            return None
        model, tokens = ModelSource(ref=deployment.model).name, deployment.workload.context_tokens
        key = state.settings.key
        return CODING_AGENTS[agent](
            self._url, masked(key) if key and masks_key else key, model, tokens
        )

    def _populate_agents(self, menu: QMenu) -> None:
        for agent in CODING_AGENTS:
            setup = self._setup(agent)
            copy = partial(QGuiApplication.clipboard().setText, setup.text if setup else "")
            add_item(menu, agent, copy).setEnabled(setup is not None)

    def _populate_addresses(self, menu: QMenu) -> None:
        for url in self._urls:
            choose = partial(self._choose_address, url)
            add_item(menu, self._address_title(url), choose, checked=url == self._url)

    def _choose_address(self, url: str) -> None:
        self._chosen_url = url
        self._refresh()

    def _address_title(self, url: str) -> str:
        return "For This Mac" if (url,) == self._urls[:1] else f"Via {url.partition('//')[2]}"

    def _refresh(self) -> None:
        setup, shown = (self._setup(self.agents.value, masks) for masks in (False, True))
        self._notices.set_items(self._collect_notices())
        self._address.setVisible(setup is not None and len(self._urls) > 1)
        self._address.set_caption(self._address_title(self._url))
        self.code.setVisible(setup is not None)
        if setup and shown:
            self._where.setText(setup.where)
            self.code.show_code(Code(shown.text, shown.language), copied=setup.text)
        else:
            missing = "a model is deployed" if self._urls else "the APIs are served"
            self._where.setText(f"Settings to copy appear here once {missing}.")

    def _collect_notices(self) -> Iterator[Notice]:
        deployment = self._api.default
        if deployment is None:
            yield Notice("accent", _LONG_CONTEXT, "No model is running. Choose one in Placement.")
            return
        tokens = deployment.workload.context_tokens
        deployed = f"{model_title(deployment.model)} is deployed with {tokens:,}."
        if tokens < AGENT_CONTEXT_TOKENS:
            fix = "In Placement, choose a longer context, or a model that has one, and apply."
            yield Notice("warning", _LONG_CONTEXT, f"{deployed} {fix}")
        else:
            yield Notice("accent", _LONG_CONTEXT, deployed)
