"""The button that sets the context length, and how many full contexts the KV cache holds."""

from functools import partial

from PySide6.QtWidgets import QMenu

from thunderloom_app.state.draft import Draft
from thunderloom_app.state.wording import context_size
from thunderloom_app.views.commands import Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.shared_commands import Scope

_CONTEXT_SIZES = [1 << power for power in range(9, 21)]
_CONCURRENCIES = {1 << power for power in range(7)}
_FALLBACK_MAX_CONTEXT = 1 << 17


class ContextButton(Button):
    def __init__(self, draft: Draft, commands: Scope) -> None:
        super().__init__(kind="quiet", name="Context size", style="caption")
        self._draft = draft
        self._commands = commands
        self.with_menu(self._populate_workloads)
        commands.bind_menus(
            {
                Submenu.CONTEXT: self._populate_contexts,
                Submenu.CONCURRENCY: self._populate_concurrencies,
            }
        )
        draft.changed.connect(self._refresh)

    def _refresh(self) -> None:
        if placement := self._draft.placement:
            workload = placement.layout.workload
            times = f" × {workload.concurrency}" if workload.concurrency > 1 else ""
            self.set_caption(f"{context_size(workload.context_tokens)} context{times}")

    def _populate_workloads(self, menu: QMenu) -> None:
        self._populate_contexts(menu)
        self._commands.add_to(menu, Submenu.CONCURRENCY)

    def _populate_concurrencies(self, menu: QMenu) -> None:
        add_heading(menu, "Room for this many full-length chats, or more shorter ones")
        if placement := self._draft.placement:
            workload = placement.layout.workload
            for count in sorted(_CONCURRENCIES | {workload.concurrency}):
                resized = workload.model_copy(update={"concurrency": count})
                choose = partial(self._draft.edit, workload=resized)
                add_item(menu, str(count), choose, checked=count == workload.concurrency)

    def _populate_contexts(self, menu: QMenu) -> None:
        add_heading(menu, "The longest chat, in tokens")
        if placement := self._draft.placement:
            workload = placement.layout.workload
            longest = max(16, placement.spec.max_context or _FALLBACK_MAX_CONTEXT)
            sizes = {size for size in _CONTEXT_SIZES if size <= longest} | {workload.context_tokens}
            for size in sorted(sizes | {min(longest, _CONTEXT_SIZES[-1])}):
                resized = workload.model_copy(update={"context_tokens": size})
                choose = partial(self._draft.edit, workload=resized)
                add_item(menu, f"{size:,}", choose, checked=size == workload.context_tokens)
