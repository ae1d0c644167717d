"""The menus, buttons and confirmations for Free This Mac and Share This Mac Again."""

from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.node import Node
from thunderloom_app.state.background import Problems
from thunderloom_app.state.cluster.sharing import MacSharing
from thunderloom_app.views.commands import Command, Commands, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask, show_problems
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.controls.menu_items import add_heading, add_item

_FREE_DETAIL = (
    "Its layers move to the other Macs while replies continue. It stays paired, and no model uses "
    "it until you share it again."
)


class FreeButton(Button):
    """Frees a Mac or shares it again. Without `with_caption` it shows only an icon."""

    def __init__(self, sharing: MacSharing, mac: str = "", *, with_caption: bool = False) -> None:
        super().__init__(
            "", self._on_click, kind="normal" if with_caption else "quiet", style="small"
        )
        self._sharing = sharing
        self._has_caption = with_caption
        sharing.changed.connect(self._refresh)
        self.present(mac)

    def present(self, mac: str) -> None:
        self._mac = mac
        self._refresh()

    def _on_click(self) -> None:
        _toggle(self, self._sharing, self._mac)

    def _refresh(self) -> None:
        node = self._sharing.macs.get(self._mac)
        is_freed = bool(node and node.settings.paused)
        self.setEnabled(node is not None)
        if self._has_caption:
            action = "Share Again" if is_freed else "Free This Mac…"
            self.set_caption("Freeing…" if self._mac in self._sharing.freeing else action)
        elif (name := _title(node) if node else f"Free {self._mac}…") != self.accessibleName():
            self.icon_name = "play" if is_freed else "eject"
            self.setAccessibleName(name)
            self.setToolTip(plain_tooltip(name))
            self.update()


def bind_free_commands(parent: QWidget, sharing: MacSharing, commands: Commands) -> None:
    def this_mac() -> Node | None:
        return next((node for node in sharing.macs.values() if node.this_mac), None)

    def refresh() -> None:
        own = this_mac()
        commands.enable(
            {
                Command.FREE_MAC: own and not own.settings.paused,
                Command.SHARE_MAC: own and own.settings.paused,
            }
        )

    def toggle_own() -> None:
        if own := this_mac():
            _toggle(parent, sharing, own.name)

    def populate(menu: QMenu) -> None:
        if not sharing.macs:
            add_heading(menu, "No Mac Is Online")
        for name, node in sharing.macs.items():
            add_item(menu, _title(node), partial(_toggle, parent, sharing, name))

    commands.bind({Command.FREE_MAC: toggle_own, Command.SHARE_MAC: toggle_own})
    commands.bind_menus({Submenu.SHARING: populate})
    sharing.changed.connect(refresh)
    sharing.refused.connect(partial(_explain_refusal, parent, sharing))
    refresh()


def _title(node: Node) -> str:
    return f"Share {node.name} Again" if node.settings.paused else f"Free {node.name}…"


def _toggle(parent: QWidget, sharing: MacSharing, name: str) -> None:
    if (node := sharing.macs.get(name)) and node.settings.paused:
        sharing.share(name)
    else:
        ask(parent, f"Free {name}?", _FREE_DETAIL, ("Free", partial(sharing.free, name)))


def _explain_refusal(parent: QWidget, sharing: MacSharing, name: str, problems: Problems) -> None:
    first = problems[0]
    if first.code == "memory":
        ask(parent, first.cause, first.fix, ("Free Anyway", partial(sharing.free, name, True)))
    else:
        show_problems(parent, problems)
