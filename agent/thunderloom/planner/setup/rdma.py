"""Finds what keeps Thunderbolt 5 Macs from using RDMA, where only a person can fix it."""

from collections.abc import Iterator, Sequence

from thunderloom.domain.cables import Cable, CableEnd, find_cables
from thunderloom.domain.node import Node
from thunderloom.domain.rdma import FIRST_MACOS, why_cable_unready, why_mac_unready
from thunderloom.domain.setup import Finding

_UPDATE = ("Open System Settings > General > Software Update, and install the latest macOS.",)
_RECOVERY = (
    "Shut the Mac down. Hold its power button until it says “Loading startup options”.",
    "Choose Options, then Continue, and log in if it asks.",
    "Choose Utilities > Terminal from the menu bar.",
    "Type rdma_ctl enable and press Return.",
    "Restart from the Apple menu.",
)
_SWITCH_MACOS = (27, 0)
_SWITCH = (
    "In System Settings, search for RDMA, and turn on Enable RDMA over Thunderbolt.",
    "Restart from the Apple menu.",
    "If there is no such switch, run rdma_ctl enable in the Terminal of macOS Recovery.",
)
_REINSTALL = (
    "Replace the app with its macos26 variant, whose MLX is built for this macOS.",
    "If you run it from a clone instead, delete the .venv folder there and run make setup.",
)
_RECABLE = (
    "Join the two Macs directly, with a Thunderbolt 5 cable and no hub or display between.",
    "If they already are, unplug the cable and plug it in again, or restart both Macs.",
)


def wants_rdma(cable: Cable) -> bool:
    return all(
        end.thunderbolt.generation == 5 and end.node.settings.rdma == "auto" for end in cable.ends
    )


def rdma_findings(nodes: Sequence[Node]) -> Iterator[Finding]:
    cables = list(filter(wants_rdma, find_cables(nodes)))
    ends = {end.node.id: end for cable in cables for end in cable.ends}
    newest = max((end.thunderbolt.macos or FIRST_MACOS for end in ends.values()), default=None)
    of_macs = [f for end in ends.values() for f in _of_mac(end, is_mixed=newest != FIRST_MACOS)]
    yield from of_macs
    for cable in () if of_macs else cables:
        is_set_up = all(end.port.address and not why_mac_unready(end.node) for end in cable.ends)
        if is_set_up and (reason := why_cable_unready(cable)):
            yield _finding(cable.near, reason, "Until then, these Macs use TCP.", _RECABLE)


def _of_mac(end: CableEnd, *, is_mixed: bool) -> Iterator[Finding]:
    name, facts = end.node.name, end.thunderbolt
    if facts.macos and facts.macos < FIRST_MACOS:
        yield _finding(end, f"{name} needs macOS 26.2 or later for RDMA.", "Update it.", _UPDATE)
        return
    if facts.macos == FIRST_MACOS and is_mixed:
        cause = f"{name} has macOS 26.2, whose RDMA cannot talk to that of later versions."
        yield _finding(end, cause, "Update it.", _UPDATE)
    if facts.rdma_enabled is False and facts.macos and facts.macos >= _SWITCH_MACOS:
        yield _finding(end, f"RDMA is off on {name}.", "Turn it on in System Settings.", _SWITCH)
    elif facts.rdma_enabled is False:
        fix = "Only macOS Recovery can turn it on. There, rdma_ctl disable turns it off again."
        yield _finding(end, f"RDMA is off on {name}.", fix, _RECOVERY)
    if facts.rdma_enabled and end.node.hardware and end.node.hardware.jaccl is False:
        cause = f"The MLX on {name} was built for an older macOS, and has no RDMA."
        yield _finding(end, cause, "Install Thunderloom again.", _REINSTALL)


def _finding(end: CableEnd, cause: str, fix: str, steps: tuple[str, ...]) -> Finding:
    return Finding(node=end.node.name, topic="rdma", cause=cause, fix=fix, steps=steps)
