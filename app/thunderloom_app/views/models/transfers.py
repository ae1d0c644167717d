"""The list of active downloads and copies, with a row for each model and Mac."""

from functools import partial

from PySide6.QtWidgets import QWidget

from thunderloom.domain.inventory import Transfer
from thunderloom.domain.model_copies import describe_progress
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.formatting import join_with_dots
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import ElidedLabel, Label
from thunderloom_app.views.controls.layouts import column, row, scroll_area
from thunderloom_app.views.controls.progress_bar import ProgressBar
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.models.dialogs import ask_for_token, ask_to_cancel
from thunderloom_app.views.theme.colours import Tone

_MAX_HEIGHT_PX = 168
_HALTED = ("paused", "failed")
_PURPOSES = {"deployment": "its share, to", "download": "to", "whole": "a second copy, to"}
_TONES: dict[str, Tone] = {"paused": "muted", "waiting": "warning", "failed": "danger"}


class TransferRow(QWidget):
    def __init__(self, model_store: ModelStoreState, transfer: Transfer) -> None:
        super().__init__()
        self._model_store = model_store
        self._transfer = transfer
        title = f"{model_title(transfer.source.ref)}: {_PURPOSES[transfer.purpose]} {transfer.node}"
        self._progress = ElidedLabel(style="small", tone="muted")
        self._problem = Label(style="small", wrap=True).selectable()
        self._meter = ProgressBar(title)
        pause = partial(model_store.control_transfers, [transfer], "pause")
        cancel = partial(ask_to_cancel, self, model_store, [transfer])
        self.pause = Button("", pause, kind="quiet", icon="pause", name=f"Pause {title}")
        self.resume = Button("", self._resume, kind="quiet", icon="play", name=f"Resume {title}")
        self.cancel = Button("", cancel, kind="quiet", icon="close", name=f"Cancel {title}")
        body = column(
            ElidedLabel(title, "caption"), self._meter, self._progress, self._problem, gap=3
        )
        self.setLayout(row(body, 6, self.pause, self.resume, self.cancel, gap=0, grow=body))

    def present(self, transfer: Transfer) -> None:
        self._transfer, tone = transfer, _TONES.get(transfer.state, "accent")
        self._progress.setText(join_with_dots(*describe_progress(transfer)))
        self._problem.set_message(str(transfer.problem or ""), tone)
        self._meter.show_fraction(transfer.fraction, tone)
        shown, hidden = (self.pause, self.resume)[:: -1 if transfer.state in _HALTED else 1]
        shown.show()
        if hidden.hasFocus():
            shown.setFocus()
        hidden.hide()

    def _resume(self) -> None:
        resume = partial(self._model_store.control_transfers, [self._transfer], "resume")
        if (problem := self._transfer.problem) and problem.code == "token":
            ask_for_token(self, self._model_store, problem, resume)
        else:
            resume()


class TransferList(Surface):
    def __init__(self, model_store: ModelStoreState, commands: Commands) -> None:
        super().__init__("card", radius=10, bordered=True)
        self._model_store = model_store
        self._commands = commands
        self.list = KeyedList[tuple[str, str], TransferRow](
            lambda key: TransferRow(model_store, self._by_key()[key]), gap=8
        )
        self.list.setContentsMargins(11, 7, 5, 7)
        self.setLayout(column(scroll_area(self.list), margins=1))
        commands.bind(
            {
                Command.PAUSE_DOWNLOADS: lambda: model_store.control_transfers(
                    self._matching(halted=False), "pause"
                ),
                Command.RESUME_DOWNLOADS: lambda: model_store.control_transfers(
                    self._matching(halted=True), "resume"
                ),
                Command.CANCEL_DOWNLOADS: lambda: ask_to_cancel(
                    self, model_store, model_store.transfers
                ),
            }
        )
        model_store.changed.connect(self._refresh)
        self._refresh()

    def _by_key(self) -> dict[tuple[str, str], Transfer]:
        return {(transfer.node, transfer.id): transfer for transfer in self._model_store.transfers}

    def _matching(self, *, halted: bool) -> list[Transfer]:
        return [each for each in self._model_store.transfers if (each.state in _HALTED) == halted]

    def _refresh(self) -> None:
        transfers, transfer_list = self._by_key(), self.list
        transfer_list.set_items(transfers)
        for key, transfer in transfers.items():
            transfer_list.rows[key].present(transfer)
        width = self.width() - 30
        rows = transfer_list.rows.values()
        heights = (
            max(each.heightForWidth(width), each.minimumSizeHint().height()) for each in rows
        )
        self.setFixedHeight(min(_MAX_HEIGHT_PX, 8 + sum(height + 8 for height in heights)))
        self.setVisible(bool(transfers))
        self._commands.enable(
            {
                Command.PAUSE_DOWNLOADS: self._matching(halted=False),
                Command.RESUME_DOWNLOADS: self._matching(halted=True),
                Command.CANCEL_DOWNLOADS: transfers,
            }
        )
