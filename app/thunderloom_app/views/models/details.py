"""The selected model's card: whether it loads and fits, which Macs store it, and its actions."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu

from thunderloom.domain.manifest import is_on_hub
from thunderloom.domain.model import ModelSource
from thunderloom.domain.model_check import ModelCheck
from thunderloom.domain.problem import Problem
from thunderloom.planner.fit import Fit
from thunderloom_app.state.formatting import counted
from thunderloom_app.state.models.checks import ModelChecks, badges_of
from thunderloom_app.state.models.fits import ModelFits
from thunderloom_app.state.models.rows import explain_fit
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.views.commands import Command, Commands, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import ElidedLabel, Label, plain_tooltip
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.models.badges import BadgeRow
from thunderloom_app.views.models.dialogs import ask_to_delete

_COPIES_SHOWN = 3


class ModelDetails(Surface):
    use_requested = Signal(str)

    def __init__(
        self, model_store: ModelStoreState, fits: ModelFits, checks: ModelChecks, commands: Commands
    ) -> None:
        super().__init__("card", radius=10, bordered=True)
        self._model_store = model_store
        self._fits = fits
        self._checks = checks
        self._commands = commands
        self._ref: str | None = None
        self._name = ElidedLabel(style="strong")
        self.badges = BadgeRow()
        self._check = Button("Check Its Files", self._check_files, style="small")
        self._check_note = Label(style="small", tone="muted", wrap=True).selectable()
        self._fit_note = Label(style="small", wrap=True).selectable()
        self._copies = Label(style="small", tone="muted", wrap=True)
        self._token = Button.from_action(commands[Command.HUB_TOKEN], "Add Token…")
        self._retry = Button("Try Again", fits.retry)
        self.delete = Button.from_action(commands[Command.DELETE_MODEL])
        self.download = Button.from_action(commands[Command.DOWNLOAD], "Download")
        self._update = Button.from_action(commands[Command.UPDATE_MODEL], "Update")
        self._targets = Button(icon="down", name="Download to").with_menu(self._populate_targets)
        self.use = Button.from_action(commands[Command.USE_MODEL], "Use", "primary")
        buttons = (
            self._token,
            self._retry,
            self.delete,
            self._update,
            self.download,
            self._targets,
            self.use,
        )
        title = row(self._name, *buttons, gap=6, grow=self._name)
        badges = row(self.badges, self._check, STRETCH, gap=6)
        notes = self._check_note, self._fit_note, self._copies
        self.setLayout(column(title, badges, *notes, gap=3, margins=(12, 8, 8, 10)))
        commands.bind(
            {
                Command.USE_MODEL: lambda: self.use_requested.emit(self._ref),
                Command.DOWNLOAD: self._download,
                Command.UPDATE_MODEL: lambda: model_store.update_model(self._ref or ""),
                Command.DELETE_MODEL: self._ask_to_delete,
            }
        )
        commands.bind_menus({Submenu.DOWNLOAD_TO: self._populate_targets})
        self.present(None)

    def present(self, ref: str | None) -> None:
        self._ref, model_store = ref, self._model_store
        finding, holding = self._fits.results.get(ref or ""), model_store.copies.get(ref or "")
        problem = finding if isinstance(finding, Problem) else None
        outcome = self._checks.outcome(ref) if ref else "checking"
        refusals = outcome.problems if isinstance(outcome, ModelCheck) else ()
        failure = outcome if isinstance(outcome, Problem) and outcome != problem else None
        problem = refusals[0] if refusals else problem
        is_readable = ref and (problem is None or problem.code in ("token", "plan", "embedding"))
        is_embedding = problem is not None and problem.code == "embedding"
        can_fetch = bool(is_readable and model_store.inventory and ref not in model_store.requested)
        is_here = bool((ref and ModelSource(ref=ref).is_folder) or (holding and holding.whole_on))
        has_revisions = bool(holding and any(is_on_hub(c.model.source) for c in holding.copies))
        self._commands.enable(
            {
                Command.USE_MODEL: is_readable and not is_embedding,
                Command.DOWNLOAD: can_fetch and not is_here and model_store.progress(ref) is None,
                Command.UPDATE_MODEL: has_revisions and ref not in model_store.requested,
                Command.DELETE_MODEL: holding and holding.deletable,
            }
        )
        self._commands.submenu(Submenu.DOWNLOAD_TO).setEnabled(can_fetch)
        self.setVisible(ref is not None)
        self._name.setText(ref or "")
        self.badges.present(badges_of(outcome))
        self._check.setVisible(outcome == "unchecked" or failure is not None)
        self._check_note.set_message(str(failure or ""))
        causes = "\n".join(map(str, refusals))
        self.download.setToolTip(plain_tooltip(causes))
        if refusals:
            self._fit_note.set_message(causes, "danger")
        elif isinstance(finding, Fit):
            self._fit_note.set_message(explain_fit(finding), "text")
        else:
            self._fit_note.set_message(
                str(problem or "Reading its size…"),
                "danger" if problem and not is_embedding else "muted",
            )
        self._show_copies([str(copy) for copy in holding.copies] if holding else [])
        self._token.setVisible(any(each and each.code == "token" for each in (problem, failure)))
        self._retry.setVisible(not is_readable)
        self.delete.setVisible(bool(holding and holding.deletable))
        self._update.setVisible(has_revisions)
        self.download.setVisible(bool(is_readable or refusals))
        self._targets.setVisible(can_fetch and len(self._macs()) > 1)

    def _check_files(self) -> None:
        if self._ref:
            self._checks.check(self._ref)

    def _show_copies(self, copies: list[str]) -> None:
        shown, others = copies[:_COPIES_SHOWN], len(copies) - _COPIES_SHOWN
        more = [f"and in {counted(others, 'other place')}"] if others > 0 else []
        self._copies.set_message("\n".join(shown + more))
        self._copies.setToolTip(plain_tooltip("\n".join(copies)) if more else "")

    def _macs(self) -> list[str]:
        stores = self._model_store.inventory.shelves if self._model_store.inventory else ()
        return [store.node for store in stores if store.online]

    def _populate_targets(self, menu: QMenu) -> None:
        if (ref := self._ref) is None:
            return
        finding, holding = self._fits.results.get(ref), self._model_store.copies.get(ref)
        download = partial(self._model_store.download, ref)
        if isinstance(finding, Fit) and finding.plan and len(finding.plan.nodes) > 1:
            add_item(menu, "Each Mac Its Share", partial(download, plan=finding.plan))
        add_heading(menu, "The whole model to")
        for mac in self._macs():
            has_it = holding is not None and mac in holding.whole_on
            add_item(menu, mac, partial(download, [mac]), checked=has_it).setEnabled(not has_it)

    def _download(self) -> None:
        if self._ref:
            self._model_store.download(self._ref)

    def _ask_to_delete(self) -> None:
        if holding := self._model_store.copies.get(self._ref or ""):
            ask_to_delete(self, self._model_store, holding)
