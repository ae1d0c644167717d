"""Which revision of a model the cluster uses, and which Mac a download goes to. Pure."""

from collections.abc import Collection

from thunderloom.domain.inventory import Inventory, NodeInventory
from thunderloom.domain.model import ModelSource
from thunderloom.protocol.model_files import FileListing


def choose_revision(listings: Collection[FileListing]) -> tuple[ModelSource, bool] | None:
    """The revision that the Macs hold most of, and whether together they hold all of it.

    On a tie, a user's own folder wins over earlier copies of it, and then the latest wins.
    """

    def score(listing: FileListing) -> tuple[float, bool, float]:
        copies = [other for other in listings if other.source == listing.source]
        held = set().union(*(copy.held for copy in copies))
        return (
            min(1.0, len(held) / listing.total_files),
            listing.place == "folder",
            min(copy.stored_s for copy in copies),  # copying an old revision does not renew it
        )

    best = max(listings, key=score, default=None)
    return (best.source, score(best)[0] == 1) if best else None


def node_with_most_space(inventory: Inventory, source: ModelSource) -> str:
    """The Mac with the most free space. Files of this model that it holds count as free."""
    online = [node_inventory for node_inventory in inventory.shelves if node_inventory.online]
    return max(
        online,
        key=lambda node_inventory: (
            (node_inventory.free_bytes or 0) + held_bytes(node_inventory, source)
        ),
    ).node


def held_bytes(node_inventory: NodeInventory, source: ModelSource) -> int:
    return sum(model.held_bytes for model in node_inventory.models if model.source == source)
