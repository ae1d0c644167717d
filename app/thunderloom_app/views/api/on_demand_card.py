"""Loading on demand: the switch, the idle time, and the models that are loaded that way."""

from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.api import ApiSettings
from thunderloom.domain.units import format_duration
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.settings.api import ApiController
from thunderloom_app.views.commands import Command, Commands, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import ElidedLabel, Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.controls.switch import Switch

_IDLE_CHOICES_S = (60, 5 * 60, 15 * 60, 3600, 4 * 3600, None)


class OnDemandCard(Surface):
    def __init__(self, api: ApiController, commands: Commands) -> None:
        super().__init__("card", radius=10, bordered=True)
        self._api = api
        self._commands = commands
        switch = commands[Command.LOAD_ON_DEMAND]
        self.switch = Switch.from_action(switch)
        self._note = Label(style="small", tone="muted", wrap=True)
        self.idle = Button(name="Unload when idle", style="small").with_menu(self._populate_times)
        self.loaded = KeyedList[tuple[str, str], QWidget](self._loaded_row, gap=2)
        idle = ElidedLabel("Unload a model that a request or the chat loaded", tone="muted")
        lines = (
            row(Label("Load models on demand", "strong"), STRETCH, self.switch),
            self._note,
            row(idle, STRETCH, self.idle),
            self.loaded,
        )
        self.setLayout(column(*lines, gap=5, margins=(12, 8, 10, 10)))
        commands.bind({Command.LOAD_ON_DEMAND: lambda: api.change(on_demand=switch.isChecked())})
        commands.bind_menus(
            {Submenu.IDLE_UNLOAD: self._populate_times, Submenu.UNLOAD: self._populate_loaded}
        )
        api.changed.connect(self._refresh)
        self._refresh()

    @property
    def _settings(self) -> ApiSettings:
        return self._api.state.settings if self._api.state else ApiSettings()

    def _populate_times(self, menu: QMenu) -> None:
        chosen = self._settings.idle_unload_s
        for idle_s in dict.fromkeys((*_IDLE_CHOICES_S, chosen)):
            choose = partial(self._api.change, idle_unload_s=idle_s)
            item = add_item(menu, _idle_caption(idle_s), choose, checked=idle_s == chosen)
            item.setEnabled(self._api.state is not None)

    def _populate_loaded(self, menu: QMenu) -> None:
        for model, _ in self._api.loaded_on_demand:
            add_item(menu, model_title(model), partial(self._api.unload, model))
        if not self._api.loaded_on_demand:
            add_heading(menu, "No Model Was Loaded on Demand")

    def _loaded_row(self, entry: tuple[str, str]) -> QWidget:
        model, where = entry
        title = model_title(model)
        unload = Button("Unload", partial(self._api.unload, model), style="small")
        unload.setAccessibleName(f"Unload {title}")
        return as_widget(row(ElidedLabel(f"{title}: {where}"), STRETCH, unload, gap=6))

    def _refresh(self) -> None:
        settings = self._settings
        self._commands[Command.LOAD_ON_DEMAND].setChecked(settings.on_demand)
        self._commands.enable({Command.LOAD_ON_DEMAND: self._api.state})
        self._note.setText(
            "A request can name any downloaded model. Models that you applied are never unloaded."
            if settings.on_demand
            else "Off: only running models answer. Embedding models need this."
        )
        self.idle.set_caption(_idle_caption(settings.idle_unload_s))
        self.loaded.set_items(self._api.loaded_on_demand)


def _idle_caption(idle_s: float | None) -> str:
    if idle_s is None:
        return "Only for Room"
    return f"After {format_duration(idle_s).removesuffix(' 0 min')} Idle" if idle_s else "At Once"
