"""Collects the set-up assistant's findings. Every Mac derives the same ones from one status."""

from collections.abc import Iterable, Iterator

from thunderloom.domain.node import Node
from thunderloom.domain.setup import SOCKETFILTERFW, Finding, GpuCeiling, format_sudo_commands
from thunderloom.domain.units import GB, MB, format_bytes
from thunderloom.planner.setup.commands import make_remedy
from thunderloom.planner.setup.network import network_findings
from thunderloom.planner.setup.rdma import rdma_findings

_LEAST_LEFT_BYTES, _FRACTION_LEFT = 8 * GB, 1 / 16  # for macOS and other apps
_WORTHWHILE_BYTES = 2 * GB

_ALLOW = (
    "Open System Settings > Privacy & Security > Local Network.",
    "Turn on Thunderloom, or the app that started it. If it is on, turn it off and on again.",
    "It reconnects by itself. If not, choose Stop Agent and Quit, and open Thunderloom again.",
    "On a Mac with no screen, run `thunderloom daemon on` instead, which needs no permission.",
)


def setup_findings(nodes: Iterable[Node]) -> list[Finding]:
    """All findings, Mac by Mac, and for each Mac in the order in which to act."""
    online = [node for node in nodes if node.online]
    findings = [
        *(_denied(node) for node in online if node.local_network_denied),
        *(finding for node in online for finding in _firewall(node)),
        *network_findings(online),
        *rdma_findings(online),
        *(finding for node in online for finding in _low_ceiling(node)),
    ]
    return [finding for node in online for finding in findings if finding.node == node.name]


def raised_ceiling_bytes(memory_bytes: int) -> int:
    return memory_bytes - max(_LEAST_LEFT_BYTES, int(memory_bytes * _FRACTION_LEFT))


def _denied(node: Node) -> Finding:
    cause = f"macOS keeps Thunderloom on {node.name} off the local network."
    fix = "Other Macs can reach it, but it cannot find or reach them."
    return Finding(node=node.name, topic="local-network", cause=cause, fix=fix, steps=_ALLOW)


def _firewall(node: Node) -> Iterator[Finding]:
    """Other Macs must reach the agent, and on a private link also its workers: one program."""
    firewall, name = node.firewall, node.name
    if firewall is None or firewall.state in ("off", "allows"):
        return
    commands = [(SOCKETFILTERFW, flag, firewall.program) for flag in ("--add", "--unblockapp")]
    cause = f"The firewall of {name} blocks connections to Thunderloom."
    if firewall.state == "blocks-all":
        cause = f"The firewall of {name} blocks all incoming connections."
        commands.insert(0, (SOCKETFILTERFW, "--setblockall", "off"))
    elif firewall.state == "asks":
        cause = f"The firewall of {name} has no rule for Thunderloom, so macOS may ask first."
    yield Finding(
        node=name,
        topic="firewall-prompt" if firewall.state == "asks" else "firewall",
        cause=cause,
        fix="Other Macs cannot connect to it until it allows them.",
        steps=(
            "Allow Thunderloom in System Settings > Network > Firewall > Options.",
            f"Or run: {' && '.join(format_sudo_commands(commands).splitlines())}",
        ),
    )


def _low_ceiling(node: Node) -> Iterator[Finding]:
    hardware = node.hardware
    if not (hardware and hardware.device and hardware.device.device == "metal"):
        return
    memory, ceiling = hardware.memory_bytes, hardware.gpu_ceiling_bytes
    wanted = raised_ceiling_bytes(memory)
    left = memory - wanted
    usable = min(wanted, node.settings.memory_limit_bytes or wanted)
    if ceiling and usable - ceiling >= _WORTHWHILE_BYTES:
        yield Finding(
            node=node.name,
            topic="gpu-ceiling",
            cause=f"The GPU of {node.name} may use only {format_bytes(ceiling)} "
            f"of its {format_bytes(memory)}.",
            fix=f"Raise that to {format_bytes(wanted)} if a model does not fit. "
            f"This leaves {format_bytes(left)} for macOS and other apps.",
            remedies=(make_remedy([GpuCeiling(megabytes=wanted // MB)], None, lasting=False),),
        )
