"""The routes by which agents find out why they cannot meet."""

from thunderloom.domain.base import Frozen
from thunderloom.protocol.peer import Addresses
from thunderloom.protocol.route import Call


class Whereabouts(Frozen):
    id: str
    addresses: Addresses


MOVED = Call[Whereabouts, None]("moved", Whereabouts, None)
