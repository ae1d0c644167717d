"""This Mac as a cluster of one, for planning while no agent runs."""

from thunderloom.domain.node import Node
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.machine import Machine
from thunderloom.node.profiling.profiler import Profiler
from thunderloom.protocol.home import Home


def single_node_status(home: Home) -> Status:
    """Blocks. Uses the agent's settings and profiles, and makes no connections."""
    machine = Machine(home, "127.0.0.1", on_change=lambda: None)
    node = Node(
        id=machine.name,
        name=machine.name,
        online=True,
        this_mac=True,
        hardware=machine.hardware,
        load=machine.load,
        settings=machine.settings,
        usable_bytes=machine.usable_bytes,
        speeds=Profiler(home, machine, Status, ChangeNotifier()).speeds,
    )
    return Status(nodes=(node,))
