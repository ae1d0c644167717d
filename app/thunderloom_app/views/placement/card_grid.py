"""A card for each Mac, in as many columns as fit."""

from math import ceil

from PySide6.QtCore import QPoint, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QWidget

from thunderloom.planner.memory_model.footprint import Footprint
from thunderloom_app.state.placement.mac_summary import as_running, summarise_mac
from thunderloom_app.state.placement.placement import Placement
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.views.controls.layouts import discard
from thunderloom_app.views.placement.drag import DragOverlay, DropTarget
from thunderloom_app.views.placement.mac_card import MacCard
from thunderloom_app.views.theme.colours import mac_colour

_GAP_PX = 10
_MIN_CARD_PX = 172
_MAX_CARD_PX = 420


class CardGrid(QWidget):
    card_added = Signal(object)

    def __init__(self, editor: PlanEditor, drag: DragOverlay) -> None:
        super().__init__()
        self.cards: dict[str, MacCard] = {}
        self._editor = editor
        self._drag = drag
        editor.changed.connect(self._refresh)

    def target_at(self, pointer: QPoint) -> DropTarget | None:
        point = self.mapFromGlobal(pointer)
        if self.visibleRegion().contains(point):
            for name, card in self.cards.items():
                if card.geometry().contains(point):
                    bottom_px = card.mapToGlobal(card.rect().bottomLeft()).y()
                    return DropTarget(name, card.drop_at(point - card.pos()), bottom_px)
        return None

    def resizeEvent(self, _: QResizeEvent) -> None:
        self._arrange()

    def _refresh(self) -> None:
        plan_draft, status = self._editor.plan_draft, self._editor.plan_draft.macs.status
        shown = self._editor.preview or plan_draft.placement
        if shown is None or plan_draft.placement is None:
            return
        pins = plan_draft.placement.config.pins
        stale, self.cards = self.cards, {}
        for node in status.nodes:
            need = shown.footprints.get(node.name, Footprint())
            summary = summarise_mac(node, status, shown.plan, need, plan_draft.running, pins)
            if isinstance(shown, Placement) and plan_draft.is_applied:
                stored = shown.stored_footprints.get(node.name, Footprint())
                summary = as_running(summary, shown.spec, stored)
            card = stale.pop(node.name, None) or MacCard(self._editor, self._drag, summary)
            card.present(summary, mac_colour(status, node.name))
            self.cards[node.name] = card
        for card in stale.values():
            discard(card)
        if self._editor.preview is None:  # do not move cards during a drag
            self._arrange()

    def _arrange(self) -> None:
        if not self.cards:
            return
        across = self.width() + _GAP_PX
        rows = ceil(len(self.cards) / max(1, across // (_MIN_CARD_PX + _GAP_PX)))
        columns = ceil(len(self.cards) / rows)
        pitch = min(across // columns, _MAX_CARD_PX)
        height = max(card.preferred_height(pitch - _GAP_PX) for card in self.cards.values())
        for index, card in enumerate(self.cards.values()):
            row, column = divmod(index, columns)
            if card.parentWidget() is not self:
                card.setParent(self)
                self.card_added.emit(card)
                card.show()
            card.setGeometry(column * pitch, row * (height + _GAP_PX), pitch - _GAP_PX, height)
        self.setFixedHeight(rows * (height + _GAP_PX) - _GAP_PX)
