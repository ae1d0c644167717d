"""The placement board: the layer strip, with a card for each Mac below it."""

from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.units import format_bytes
from thunderloom_app.state.formatting import counted, join_with_dots, layers_title
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.views.commands import Command, Submenu
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import ElidedLabel, Label
from thunderloom_app.views.controls.layouts import STRETCH, column, row, scroll_area
from thunderloom_app.views.placement.card_grid import CardGrid
from thunderloom_app.views.placement.context_button import ContextButton
from thunderloom_app.views.placement.drag import DragOverlay
from thunderloom_app.views.placement.layer_strip import LayerStrip
from thunderloom_app.views.placement.running_strip import RunningStrip
from thunderloom_app.views.placement.share_bar import ShareBar, tensor_stages
from thunderloom_app.views.shared_commands import CommandScope


class Board(QWidget):
    def __init__(self, editor: PlanEditor, commands: CommandScope) -> None:
        super().__init__()
        self.content = content = QWidget()
        scroller = scroll_area(content)
        self.drag: DragOverlay = DragOverlay(
            editor, scroller, lambda pointer: self.grid.target_at(pointer)
        )
        self.strip = LayerStrip(editor, self.drag)
        self.grid: CardGrid = CardGrid(editor, self.drag)
        self.share_bars = KeyedList[tuple[int, int], ShareBar](
            lambda place: ShareBar(editor, self.drag, *place), gap=3
        )
        self.context = ContextButton(editor.plan_draft, commands)
        self._editor = editor
        self._size = Label(style="caption")
        self._hint = ElidedLabel(style="small", tone="muted")
        self._cuts = Label(style="small", tone="muted", wrap=True)
        self._cuts.setIndent(4)

        heading = row(self._size, self.context, STRETCH, self._hint, gap=4, margins=(4, 0, 4, 0))
        running = RunningStrip(editor.plan_draft)
        cards = column(self.grid, margins=(4, 4, 4, 0))
        parts = heading, self.strip, self.share_bars, running, self._cuts, cards, STRETCH
        content.setLayout(column(*parts, gap=4, margins=(12, 0, 12, 10)))
        self.setLayout(column(scroller))

        self.menu = QMenu(self)
        commands.add_to(self.menu, Submenu.MOVE, Submenu.SHARE)
        commands.add_to(self.menu, Command.PIN, Command.UNPIN)
        commands.add_to(self.menu, Command.BOUNDARY_LEFT, Command.BOUNDARY_RIGHT)
        commands.add_to(self.menu, Command.SET_SHARES, Submenu.REMOVE)
        for widget in (self.strip, self.grid):
            self._attach_context_menu(widget)
        editor.changed.connect(self._refresh)

    def content_height(self) -> int:
        wrapped_px = self.content.heightForWidth(self.content.width())  # -1 if no label wraps
        return max(wrapped_px, self.content.minimumSizeHint().height())

    def _attach_context_menu(self, widget: QWidget) -> None:
        def open_at(point: QPoint) -> None:
            self.menu.popup(widget.mapToGlobal(point))

        widget.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        widget.customContextMenuRequested.connect(open_at)

    def _refresh(self) -> None:
        placement, selection = self._editor.plan_draft.placement, self._editor.selection
        if placement is None:
            return
        spec, splitting = placement.spec, placement.spec.splitting
        size = join_with_dots(counted(spec.layer_count, "layer"), format_bytes(spec.weight_bytes))
        self._size.setText(size)
        if selection:
            held = format_bytes(sum(spec.layers[layer].weight_bytes for layer in selection.layers))
            self._hint.setText(f"{layers_title(selection.layers)}, {held}. Drag them to a Mac.")
        else:
            self._hint.setText("Drag layers to a Mac, or drag a boundary.")
        note = f"Layers joined by a white line stay together. {splitting.cut_reason}"
        self._cuts.set_message(note if splitting.forbidden_cuts else None)
        self.share_bars.set_items(tensor_stages(placement.plan))
