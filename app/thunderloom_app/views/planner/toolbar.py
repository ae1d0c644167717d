"""The Planner's toolbar, which adds a choice of precision and has no Apply."""

from functools import partial

from PySide6.QtWidgets import QMenu

from thunderloom.domain.model import ModelSpec
from thunderloom.models.catalogue import planning_models
from thunderloom.models.planner_inputs.config_only import BITS
from thunderloom_app.state.planner.planner import PlannerState
from thunderloom_app.views.commands import Command, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.menu_items import add_item
from thunderloom_app.views.placement.model_menu import add_other_sources
from thunderloom_app.views.placement.toolbar import BoardToolbar
from thunderloom_app.views.shared_commands import CommandScope


class PlannerToolbar(BoardToolbar):
    def __init__(self, planner: PlannerState, commands: CommandScope) -> None:
        super().__init__(planner.editor, commands, self._populate_models)
        self._planner = planner
        self.bits = Button(name="Precision").with_menu(self._populate_bits)
        self.model_tools.insertWidget(1, self.bits)
        # With the precision button, the upper row has no room for Advanced.
        self.model_tools.removeWidget(self.advanced)
        self.plan_tools.addWidget(self.advanced)
        self.verdict_tools.addWidget(Button.from_action(commands[Command.COPY_PLAN]))
        commands.bind_menus({Submenu.BITS: self._populate_bits})

    def refresh(self) -> None:
        super().refresh()
        bits, spec = self._planner.file.value.bits, self._plan_draft.spec
        self.bits.set_caption(_bits_title(bits or (_published_bits(spec) if spec else None)))

    def _populate_models(self, menu: QMenu) -> None:
        planner = self._planner
        for model in planning_models():
            choose = partial(planner.choose_model, model.name)
            add_item(menu, model.title, choose, checked=model.name == planner.file.value.model)
        add_other_sources(menu, self, planner.choose_model)

    def _populate_bits(self, menu: QMenu) -> None:
        planner = self._planner
        for bits in (None, *BITS):
            choose = partial(planner.choose_bits, bits)
            add_item(menu, _bits_title(bits), choose, checked=bits == planner.file.value.bits)


def _published_bits(spec: ModelSpec) -> str:
    if stored := spec.quantisation:
        return "fp8" if stored.mode == "mxfp8" else str(stored.bits)
    return "32" if spec.dtype == "float32" else "16"


def _bits_title(bits: str | None) -> str:
    return "As published" if bits is None else "FP8" if bits == "fp8" else f"{bits}-bit"
