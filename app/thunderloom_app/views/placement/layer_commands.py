"""The menu and keyboard equivalents of each drag on the board."""

import re
from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.plan import MAX_SHARE
from thunderloom.domain.problem import ThunderloomError
from thunderloom.planner import edits
from thunderloom_app.state.formatting import layer_span, layers_title
from thunderloom_app.state.placement.placement import Placement
from thunderloom_app.state.placement.plan_editor import DropAction, PlanEditor
from thunderloom_app.views.commands import Command, Submenu
from thunderloom_app.views.controls.dialogs import ask_text
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.placement.share_bar import tensor_stages
from thunderloom_app.views.shared_commands import CommandScope


class LayerCommands:
    def __init__(self, parent: QWidget, editor: PlanEditor, commands: CommandScope) -> None:
        self._parent = parent
        self._editor = editor
        self._commands = commands
        commands.bind(
            {
                Command.NEXT_STAGE: editor.select_next_stage,
                Command.SELECT_LAYERS: self._ask_for_layers,
                Command.BOUNDARY_LEFT: lambda: editor.nudge_boundary(-1),
                Command.BOUNDARY_RIGHT: lambda: editor.nudge_boundary(1),
                Command.SET_SHARES: self._ask_for_shares,
                Command.PIN: editor.pin,
                Command.UNPIN: editor.unpin,
            }
        )
        commands.bind_menus(
            {
                Submenu.MOVE: partial(self._populate_targets, "move"),
                Submenu.SHARE: partial(self._populate_targets, "share"),
                Submenu.REMOVE: self._populate_removals,
            }
        )
        editor.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        placement, selected = self._editor.plan_draft.placement, self._editor.selected_stage
        stages = placement.plan.replicas[selected[0]].stages if placement and selected else ()
        self._commands.enable(
            {
                Command.NEXT_STAGE: placement,
                Command.SELECT_LAYERS: placement,
                Command.BOUNDARY_LEFT: len(stages) > 1,
                Command.BOUNDARY_RIGHT: len(stages) > 1,
                Command.SET_SHARES: placement and tensor_stages(placement.plan),
                Command.PIN: self._editor.can_pin,
                Command.UNPIN: self._editor.can_unpin,
            }
        )

    def _populate_targets(self, drop: DropAction, menu: QMenu) -> None:
        placement = self._editor.plan_draft.placement
        if placement is None or self._editor.selection is None:
            add_heading(menu, "Select Layers First")
            return
        for node in placement.constraints.nodes:
            plan = self._editor.plan_after_drop(drop, node.name)
            item = add_item(menu, node.name, partial(self._editor.commit, plan))
            item.setEnabled(plan is not None and node.online)

    def _populate_removals(self, menu: QMenu) -> None:
        placement = self._editor.plan_draft.placement
        if placement is None or len(placement.plan.nodes) < 2:
            add_heading(menu, "No Mac Can Be Left Out")
            return
        for node in placement.plan.nodes:
            plan = edits.nearest_ring(placement.spec, edits.remove_node(placement.plan, node))
            add_item(menu, node, partial(self._editor.commit, plan))

    def _ask_for_layers(self) -> None:
        def select(text: str) -> None:
            placement, selection = self._editor.plan_draft.placement, self._editor.selection
            last = placement.spec.layer_count - 1 if placement else 0
            ends = _numbers(text)
            if len(ends) not in (1, 2) or max(ends) > last:
                cause = f"{text!r} is not a range of this model's layers."
                raise ThunderloomError.of("input", cause, f"They run from 0 to {last}.")
            self._editor.select(
                selection.replica if selection else 0, range(min(ends), max(ends) + 1)
            )

        detail = "Give the first and the last, such as 4-11. Then move or share them from the menu."
        shown = layer_span(self._editor.selection.layers) if self._editor.selection else ""
        ask_text(self._parent, "Select Layers", detail, "Select", select, shown)

    def _ask_for_shares(self) -> None:
        placement = self._editor.plan_draft.placement
        if placement is None:
            return
        stages, selected = tensor_stages(placement.plan), self._editor.selected_stage
        place = selected if selected and selected in stages else next(iter(stages))
        stage = stages[place]
        ask_text(
            self._parent,
            f"Shares of {layers_title(stage.layers)}",
            f"In the order {' : '.join(stage.nodes)}. A share of 2 is twice as much as one of 1.",
            "Set Shares",
            partial(self._set_shares, placement, place),
            " : ".join(map(str, stage.shares)),
        )

    def _set_shares(self, placement: Placement, place: tuple[int, int], text: str) -> None:
        shares, count = _numbers(text), len(tensor_stages(placement.plan)[place].members)
        if len(shares) != count or not all(1 <= share <= MAX_SHARE for share in shares):
            fix = f"Give {count} whole numbers from 1 to {MAX_SHARE}."
            raise ThunderloomError.of("input", f"{text!r} does not give each Mac a share.", fix)
        self._editor.commit(edits.set_shares(placement.plan, *place, shares))


def _numbers(text: str) -> list[int]:
    """Parse integers separated by colons, commas, dashes or spaces. Other text gives []."""
    words = re.split(r"[\s:,–-]+", text)
    return (
        [int(word) for word in words] if all(re.fullmatch("[0-9]{1,6}", w) for w in words) else []
    )
