"""The menu that marks one network as trusted, so that tensors cross it unencrypted."""

from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.node import Network
from thunderloom.domain.privacy import trustable_networks
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import ignore
from thunderloom_app.views.controls.dialogs import ask, show_problems
from thunderloom_app.views.controls.menu_items import add_heading, add_item

_WARNING = (
    "Tensors then cross it unencrypted, which is faster, above all for tensor parallelism. "
    "Anyone on that network could read or change your prompts and replies."
)


def populate_trusted_network(parent: QWidget, agent: AgentState, menu: QMenu) -> None:
    def trust(network: Network | None) -> None:
        failed = partial(show_problems, parent)
        agent.call(lambda client: client.trust_network(network), ignore, failed)

    nodes = agent.status.nodes
    marks = [node.settings.trusted_network for node in nodes if node.online]
    add_heading(menu, "Send tensors unencrypted on")
    add_item(menu, "Thunderbolt Cables Only", partial(trust, None), checked=not any(marks))
    for network in dict.fromkeys([*filter(None, marks), *trustable_networks(nodes)]):
        confirm = partial(
            ask, parent, f"Trust {network}?", _WARNING, ("Trust", partial(trust, network))
        )
        add_item(menu, f"{network}…", confirm, checked=network in marks)
