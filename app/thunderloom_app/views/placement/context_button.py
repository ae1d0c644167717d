"""The button that sets the context length, and how many full contexts the KV cache holds."""

from functools import partial

from PySide6.QtWidgets import QMenu

from thunderloom_app.state.formatting import context_size
from thunderloom_app.state.placement.plan_draft import PlanDraft
from thunderloom_app.views.commands import Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.shared_commands import CommandScope

_CONTEXT_SIZES = [1 << power for power in range(9, 21)]
_CONCURRENCIES = {1 << power for power in range(7)}
_FALLBACK_MAX_CONTEXT = 1 << 17


class ContextButton(Button):
    def __init__(self, plan_draft: PlanDraft, commands: CommandScope) -> None:
        super().__init__(kind="quiet", name="Context size", style="caption")
        self._plan_draft = plan_draft
        self._commands = commands
        self.with_menu(self._populate_workloads)
        commands.bind_menus(
            {
                Submenu.CONTEXT: self._populate_contexts,
                Submenu.CONCURRENCY: self._populate_concurrencies,
            }
        )
        plan_draft.changed.connect(self._refresh)

    def _refresh(self) -> None:
        if placement := self._plan_draft.placement:
            workload = placement.config.workload
            times = f" × {workload.concurrency}" if workload.concurrency > 1 else ""
            self.set_caption(f"{context_size(workload.context_tokens)} context{times}")

    def _populate_workloads(self, menu: QMenu) -> None:
        self._populate_contexts(menu)
        self._commands.add_to(menu, Submenu.CONCURRENCY)

    def _populate_concurrencies(self, menu: QMenu) -> None:
        add_heading(menu, "Room for this many full-length chats, or more shorter ones")
        if placement := self._plan_draft.placement:
            workload = placement.config.workload
            for count in sorted(_CONCURRENCIES | {workload.concurrency}):
                resized = workload.model_copy(update={"concurrency": count})
                choose = partial(self._plan_draft.edit, workload=resized)
                add_item(menu, str(count), choose, checked=count == workload.concurrency)

    def _populate_contexts(self, menu: QMenu) -> None:
        add_heading(menu, "The longest chat, in tokens")
        if placement := self._plan_draft.placement:
            workload = placement.config.workload
            longest = max(16, placement.spec.max_context or _FALLBACK_MAX_CONTEXT)
            sizes = {size for size in _CONTEXT_SIZES if size <= longest} | {workload.context_tokens}
            for size in sorted(sizes | {min(longest, _CONTEXT_SIZES[-1])}):
                resized = workload.model_copy(update={"context_tokens": size})
                choose = partial(self._plan_draft.edit, workload=resized)
                add_item(menu, f"{size:,}", choose, checked=size == workload.context_tokens)
