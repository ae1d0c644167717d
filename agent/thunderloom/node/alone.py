"""This Mac as a cluster of one, for planning while no agent runs."""

from thunderloom.domain.node import Node
from thunderloom.domain.status import Status
from thunderloom.node.changes import Changes
from thunderloom.node.machine import Machine
from thunderloom.node.profiler import Profiler
from thunderloom.protocol.home import Home


def this_mac_alone(home: Home) -> Status:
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
        speeds=Profiler(home, machine, Status, Changes()).speeds,
    )
    return Status(nodes=(node,))
