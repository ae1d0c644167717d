"""The API server's settings: on or off, port, network access, key and default model."""

from functools import partial

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QLayout, QMenu, QWidget

from thunderloom.domain.api import ApiSettings, ApiState
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.formatting import UNKNOWN
from thunderloom_app.state.settings.api import ApiController, masked
from thunderloom_app.views.chat.code_block import CopyButton
from thunderloom_app.views.commands import Command, Commands, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask, ask_text
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import ElidedLabel, Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.controls.switch import Switch

_TITLE_PX = 124
_FIRST_MODEL = "The First Deployed"


class ServerCard(Surface):
    def __init__(self, api: ApiController, commands: Commands) -> None:
        super().__init__("card", radius=10, bordered=True)
        self._api = api
        self._commands = commands
        self.serve = Switch.from_action(commands[Command.SERVE_API])
        self._status = Label(style="caption")
        self._addresses = KeyedList[tuple[str, str], QWidget](_address, gap=2)
        self._port = Label()
        port = Button.from_action(commands[Command.API_PORT], "Change…", style="small")
        self.network = Switch.from_action(commands[Command.ALLOW_NETWORK])
        self._network_note = ElidedLabel(style="small", tone="muted")
        self._key = ElidedLabel()
        self.copy_key = CopyButton("Copy key", lambda: self._settings.key or "")
        self._renew = Button.from_action(commands[Command.NEW_KEY], "Renew…", style="small")
        self._remove = Button.from_action(commands[Command.REMOVE_KEY], "Remove", style="small")
        self._model = Button(name="Default model", style="small").with_menu(self._populate_models)
        self._names = KeyedList[str, QWidget](lambda name: _address(("Model name", name)), gap=2)
        self._origins = ElidedLabel(style="small", tone="muted")
        origins = Button.from_action(commands[Command.API_ORIGINS], "Allow…", style="small")
        title = Label("Serve the OpenAI, Anthropic and Ollama APIs", "strong")
        unknown = ElidedLabel("For requests that name none, or a hosted model", "small", "muted")
        lines = (
            row(title, STRETCH, self._status, self.serve),
            self._addresses,
            self._names,
            _labelled_row("Port", self._port, STRETCH, port),
            _labelled_row("Other computers", self._network_note, STRETCH, self.network),
            _labelled_row("Web pages", self._origins, STRETCH, origins),
            _labelled_row("Key", self._key, self.copy_key, STRETCH, self._remove, self._renew),
            _labelled_row("Default model", unknown, STRETCH, self._model),
        )
        self.setLayout(column(*lines, gap=5, margins=(12, 8, 10, 10)))
        self._bind_commands()
        api.changed.connect(self._refresh)
        self._refresh()

    @property
    def _settings(self) -> ApiSettings:
        return self._api.state.settings if self._api.state else ApiSettings()

    def _bind_commands(self) -> None:
        api, commands = self._api, self._commands
        serve, allow = commands[Command.SERVE_API], commands[Command.ALLOW_NETWORK]
        commands.bind(
            {
                Command.SERVE_API: lambda: api.change(enabled=serve.isChecked()),
                Command.ALLOW_NETWORK: lambda: api.change(on_network=allow.isChecked()),
                Command.API_PORT: self._ask_for_port,
                Command.API_ORIGINS: self._ask_for_origins,
                Command.COPY_ADDRESS: self._copy_address,
                Command.COPY_KEY: self.copy_key.click,
                Command.NEW_KEY: self._ask_to_renew,
                Command.REMOVE_KEY: lambda: api.change(key=None),
            }
        )
        commands.bind_menus({Submenu.DEFAULT_MODEL: self._populate_models})

    def _copy_address(self) -> None:
        if self._api.state and self._api.state.urls:
            QGuiApplication.clipboard().setText(f"{self._api.state.urls[0]}/v1")

    def _ask_for_port(self) -> None:
        detail = "Apps that use the old port will need their settings again."
        ask_text(self, "API Port", detail, "Set Port", self._api.set_port, self._port.text())

    def _ask_for_origins(self) -> None:
        detail = "Web pages and browser extensions at these origins may use the API."
        allowed = ", ".join(self._settings.allowed_origins)
        ask_text(self, "Allowed Origins", detail, "Allow", self._api.set_origins, allowed)

    def _ask_to_renew(self) -> None:
        if self._settings.key is None:
            self._api.renew_key()
        else:
            detail = "Apps that use the old key are refused until you give them the new one."
            ask(self, "Renew the API key?", detail, ("Renew", self._api.renew_key))

    def _populate_models(self, menu: QMenu) -> None:
        chosen = self._settings.default_model
        models = dict.fromkeys([None, *self._api.models, chosen])
        add_heading(menu, "A request that names no model is answered by")
        for model in models:
            choose = partial(self._api.change, default_model=model)
            item = add_item(menu, self._model_caption(model), choose, checked=model == chosen)
            item.setEnabled(self._api.state is not None)

    def _model_caption(self, model: str | None) -> str:
        if model is None:
            return _FIRST_MODEL
        return model_title(model) + ("" if model in self._api.models else " (not running)")

    def _refresh(self) -> None:
        state, settings = self._api.state, self._settings
        urls, key = state.urls if state else (), settings.key
        self._commands[Command.SERVE_API].setChecked(settings.enabled)
        self._commands[Command.ALLOW_NETWORK].setChecked(settings.on_network)
        always = Command.SERVE_API, Command.ALLOW_NETWORK, Command.API_PORT, Command.NEW_KEY
        self._commands.enable(
            {
                **dict.fromkeys((*always, Command.API_ORIGINS), state),
                Command.COPY_ADDRESS: urls,
                Command.COPY_KEY: key,
                Command.REMOVE_KEY: key and not settings.on_network,
            }
        )
        if urls:
            self._status.set_message("Serving", "good")
        else:
            self._status.set_message(
                *(("Failed", "danger") if settings.enabled else ("Off", "muted"))
            )
        self._addresses.set_items(_addresses(state) if state else ())
        self._port.setText(urls[0].rpartition(":")[2] if urls else str(settings.port or UNKNOWN))
        self._network_note.setText(
            "Allowed with the key. Traffic is not encrypted."
            if settings.on_network
            else "Not allowed: only apps on this Mac can connect"
        )
        self._key.setText(masked(key) if key else "None needed")
        self._origins.setText(", ".join(("This Mac's own", *settings.allowed_origins)))
        self._names.set_items(item.name for item in self._api.deployments)
        self.copy_key.setVisible(key is not None)
        self._remove.setVisible(key is not None and not settings.on_network)
        self._renew.set_caption("Renew…" if key else "Require a Key")
        self._model.set_caption(self._model_caption(settings.default_model))


def _addresses(state: ApiState) -> list[tuple[str, str]]:
    """OpenAI clients need /v1 in the base URL. The others append their own paths."""
    local, others = state.urls[:1], state.urls[1:]
    return [
        *(("OpenAI", f"{url}/v1") for url in local),
        *(("Anthropic, Ollama", url) for url in local),
        *(("Prometheus", f"{url}/metrics") for url in local),
        *(("On the network", url) for url in others),
    ]


def _address(entry: tuple[str, str]) -> QWidget:
    title, url = entry
    copy = CopyButton(f"Copy {url}", lambda: url)
    return as_widget(_labelled_row(title, Label(url).selectable(), copy, STRETCH))


def _labelled_row(title: str, *items: QWidget | None) -> QLayout:
    label = Label(title, tone="muted")
    label.setFixedWidth(_TITLE_PX)
    return row(label, *items, gap=6)
