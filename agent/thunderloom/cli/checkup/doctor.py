"""The checks of `thunderloom doctor`. Each one exercises the thing that it reports on."""

import asyncio
import secrets
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator

from thunderloom.cli.checkup.setup import explain
from thunderloom.cli.checkup.state_files import damaged_files
from thunderloom.cli.output import out, printable
from thunderloom.cli.status import describe_device
from thunderloom.domain.doctor import DoctorCheck
from thunderloom.domain.node import Hardware, Node, NodeSettings
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.units import GB, format_bytes
from thunderloom.node import hardware
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.network.address import listen
from thunderloom.node.network.discovery import Discovery
from thunderloom.node.system import System, this_system
from thunderloom.planner.setup import findings as assistant
from thunderloom.protocol.bundle import Bundle
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home

_BONJOUR_S = 4.0
_LOW_DISK_BYTES = 5 * GB
_LOAD_QT = "from PySide6.QtWidgets import QApplication as A; A(['', '-platform', 'offscreen'])"
_TOPICS = {"local-network": "Local Network", "firewall": "Firewall", "firewall-prompt": "Firewall"}
_OPEN_FIREWALL = {"off": "It is off.", "allows": "It allows connections to Thunderloom."}
_STYLES = {"ok": "green", "note": "yellow", "fail": "red"}


async def run_checks(home: Home, host: str | None) -> AsyncIterator[DoctorCheck]:
    system = this_system()
    facts = hardware.probe_hardware(system)
    yield _machine(facts)
    yield _device(facts)
    yield _state_folder(home, system)
    for check in await asyncio.to_thread(_state_files, home):
        yield check
    yield _window()
    for check in await _network(system, host):
        yield check
    status = await _status(home)
    known = status or _this_mac_status(system, facts, host)
    for check in (*_permissions(known.this_mac), *_agent(status), *_setup(known)):
        yield check


async def show_checks(checks: AsyncIterator[DoctorCheck], *, as_json: bool = False) -> bool:
    """Print each check as it finishes. Returns False if any failed."""
    has_passed = True
    async for check in checks:
        if as_json:
            print(check.model_dump_json(), flush=True)
        else:
            out.print(f"{check.level:5}", style=_STYLES[check.level], end="")
            out.print(printable(f"{check.topic}: {check.text}"))
        has_passed &= check.level != "fail"
    return has_passed


def _machine(facts: Hardware) -> DoctorCheck:
    usable = format_bytes(hardware.usable_bytes(facts, NodeSettings()))
    memory = f"{usable} of {format_bytes(facts.memory_bytes)} usable for models"
    return DoctorCheck.of("ok", "Machine", ", ".join(filter(None, [facts.chip, facts.os, memory])))


def _device(facts: Hardware) -> DoctorCheck:
    choice, versions = facts.device, hardware.versions()
    if choice is None:
        command = shlex.join([sys.executable, "-m", "thunderloom.engine.device_facts"])
        fix = f"`{command}` shows why. Reinstall Thunderloom."
        return DoctorCheck.of("fail", "MLX", f"It does not run here. {fix}")
    text = f"mlx {versions.mlx} and mlx-lm {versions.mlx_lm} run on {describe_device(choice)}."
    if choice.device == "cpu" and sys.platform == "linux" and not choice.openblas:
        text += " Install libopenblas0, which is many times faster than MLX's own BLAS."
    return DoctorCheck.of(
        "note" if choice.fallback else "ok", "MLX", f"{text} {choice.fallback or ''}"
    )


def _state_folder(home: Home, system: System) -> DoctorCheck:
    try:
        home.create()
    except ThunderloomError as error:
        return DoctorCheck.of("fail", "State", str(error))
    free = hardware.probe_load(system, home.path).disk_free_bytes
    if free is not None and free < _LOW_DISK_BYTES:
        return DoctorCheck.of("note", "State", f"{home.path} has only {format_bytes(free)} free.")
    return DoctorCheck.of("ok", "State", str(home.path))


def _state_files(home: Home) -> list[DoctorCheck]:
    return [DoctorCheck.of("fail", "State", str(problem)) for problem in damaged_files(home)]


def _window() -> DoctorCheck:
    command = [sys.executable, "-P", "-c", _LOAD_QT]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        if Bundle.running():
            return DoctorCheck.of("fail", "Window", f"{reason}. Reinstall Thunderloom.")
        return DoctorCheck.of("note", "Window", f"{reason}. `make setup` names what Qt needs.")
    return DoctorCheck.of("ok", "Window", "Qt loads.")


async def _network(system: System, host: str | None) -> list[DoctorCheck]:
    try:
        listen(host, 0).close()
    except ThunderloomError as error:
        return [DoctorCheck.of("fail", "Network", str(error))]
    interfaces = hardware.probe_interfaces(system, host)
    listing = ", ".join(f"{item.name} {item.address} ({item.kind})" for item in interfaces)
    addresses = [item.address for item in interfaces]
    return [DoctorCheck.of("ok", "Network", listing), await _bonjour(host, addresses)]


async def _bonjour(host: str | None, addresses: list[str]) -> DoctorCheck:
    """A denied permission looks like an empty network, so listen for our own advertisement."""
    changes, key = ChangeNotifier(), secrets.token_hex(16)
    speaker = Discovery(key, host, changes.notify)
    listener = Discovery(secrets.token_hex(16), host, changes.notify)
    try:
        for discovery in (speaker, listener):
            await discovery.advertise("Thunderloom self-check", addresses, port=9)
        heard = await changes.until(lambda: key in listener.found, _BONJOUR_S)
    finally:
        await asyncio.gather(speaker.close(), listener.close())
    if heard:
        return DoctorCheck.of("ok", "Bonjour", "This Mac receives its own advertisement.")
    cause = speaker.problem.cause if speaker.problem else "This Mac cannot discover itself."
    fix = "Allow Thunderloom under Privacy & Security > Local Network, or add Macs by address."
    return DoctorCheck.of("note", "Bonjour", f"{cause} {fix}")


async def _status(home: Home) -> Status | None:
    async with Client(home) as client:
        return await client.status() if await client.is_running() else None


def _this_mac_status(system: System, facts: Hardware, host: str | None) -> Status:
    """A status with only this Mac, since other Macs and cables are unknown without an agent."""
    interfaces = hardware.probe_interfaces(system, host)
    node = Node(
        id="",
        name=system.computer_name() or "this Mac",
        online=True,
        this_mac=True,
        hardware=facts,
        local_network_denied=hardware.probe_local_network(system, interfaces),
        firewall=hardware.probe_firewall(system, interfaces),
    )
    return Status(nodes=(node,))


def _permissions(node: Node) -> Iterator[DoctorCheck]:
    """What is in order, or unknown. The set-up assistant reports what is wrong."""
    if not (node.hardware and node.hardware.os.startswith("macOS")):
        return
    unknown = "It was not checked, since there is no network or macOS gave no answer."
    if node.local_network_denied is None:
        yield DoctorCheck.of("note", "Local Network", unknown)
    elif not node.local_network_denied:
        yield DoctorCheck.of("ok", "Local Network", "macOS lets Thunderloom send to it.")
    if node.firewall is None:
        yield DoctorCheck.of("note", "Firewall", unknown)
    elif text := _OPEN_FIREWALL.get(node.firewall.state):
        yield DoctorCheck.of("ok", "Firewall", text)


def _setup(status: Status) -> list[DoctorCheck]:
    checks = []
    for item in assistant.setup_findings(status.nodes):
        is_here = item.node == status.this_mac.name
        text = "\n".join([f"{item.cause} {item.fix}", *explain(item, is_here=is_here)])
        topic = _TOPICS.get(item.topic, "Set-up")
        checks.append(DoctorCheck.of("fail" if item.is_urgent else "note", topic, text))
    checked = ", ".join(node.name for node in status.nodes if node.online)
    return checks or [DoctorCheck.of("ok", "Set-up", f"Nothing was found to change on {checked}.")]


def _agent(status: Status | None) -> list[DoctorCheck]:
    if status is None:
        return [DoctorCheck.of("ok", "Agent", "None is running. The app and `run` start one.")]
    setup_warnings = [finding.as_warning() for finding in assistant.setup_findings(status.nodes)]
    online = sum(node.online for node in status.nodes)
    return [
        DoctorCheck.of(
            "ok", "Agent", f"Running, with {online} of {len(status.nodes)} nodes online."
        ),
        *(
            DoctorCheck.of("note", n.name, n.offline_reason)
            for n in status.nodes
            if n.offline_reason
        ),
        *(
            DoctorCheck.of("note", "Cluster", str(w))
            for w in status.warnings
            if w not in setup_warnings
        ),
    ]
