"""The menu of a Mac's advanced settings: RDMA, memory and fast synchronisation."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.node import Node
from thunderloom_app.views.controls.dialogs import ask
from thunderloom_app.views.controls.menu_items import add_heading, add_item

_FAST_SYNC_WARNING = (
    "It shortens each wait between the GPU and the processor, which speeds up tensor parallelism. "
    "But it can lock the GPU until the Mac is restarted, and MLX advises against it."
)


def populate_advanced_settings(
    menu: QMenu, parent: QWidget, node: Node, configure: Callable[..., object]
) -> None:
    settings = node.settings
    uses_rdma = settings.rdma == "auto"
    toggle_rdma = partial(configure, rdma="off" if uses_rdma else "auto")
    toggle_wired = partial(configure, wired_memory=not settings.wired_memory)
    toggle_spare = partial(configure, spare_other_apps=not settings.spare_other_apps)
    toggle_sync = partial(configure, fast_sync=not settings.fast_sync)
    question = f"Use fast synchronisation on {node.name}?"
    warn = partial(ask, parent, question, _FAST_SYNC_WARNING, ("Turn On", toggle_sync))

    add_heading(menu, f"From the next Apply, on {node.name}")
    add_item(menu, "Use RDMA When Ready", toggle_rdma, checked=uses_rdma)
    add_item(menu, "Keep Weights in Wired Memory", toggle_wired, checked=settings.wired_memory)
    add_item(menu, "Leave Memory to Other Apps", toggle_spare, checked=settings.spare_other_apps)
    if settings.fast_sync:
        add_item(menu, "Fast Synchronisation", toggle_sync, checked=True)
    else:
        add_item(menu, "Fast Synchronisation…", warn)
