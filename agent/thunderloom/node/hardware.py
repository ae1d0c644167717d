"""Probes of this machine's hardware, load and network interfaces. They all block."""

import hashlib
import ipaddress
import os
import shutil
import socket
import subprocess
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

from thunderloom import __version__
from thunderloom.domain.node import Firewall, Hardware, Interface, Load, NodeSettings, Versions
from thunderloom.domain.units import GB, MB
from thunderloom.node.installation import python_command
from thunderloom.node.system import System
from thunderloom.protocol.worker import DeviceFacts

USABLE_FRACTION = 0.75  # of memory, where no GPU reports a ceiling
LOCAL_NODES_VARIABLE = "THUNDERLOOM_LOCAL_NODES"

_PROBE_TIMEOUT_S = 60


def probe_hardware(system: System) -> Hardware:
    facts = _device_facts()
    return Hardware(
        chip=system.chip(),
        memory_bytes=psutil.virtual_memory().total,
        gpu_ceiling_bytes=facts.gpu_ceiling_bytes if facts else None,
        jaccl=facts.jaccl if facts else None,
        cores=os.cpu_count(),
        laptop=system.is_on_battery() is not None,
        local_nodes=_local_nodes(),
        machine=_machine_id(),
        os=system.release(),
        device=facts.device if facts else None,
    )


def usable_bytes(hardware: Hardware, settings: NodeSettings) -> int:
    ceiling = hardware.gpu_ceiling_bytes or int(hardware.memory_bytes * USABLE_FRACTION)
    return min(ceiling, settings.memory_limit_bytes or ceiling)


def probe_load(system: System, state_folder: Path, worker_bytes: int = 0) -> Load:
    """The sizes are rounded, so that an idle Mac has no change to report."""
    try:
        disk_free_bytes = _floor(shutil.disk_usage(state_folder).free, GB // 2)
    except OSError:
        disk_free_bytes = None
    return Load(
        available_bytes=_floor(system.available_bytes() // (_local_nodes() or 1), 256 * MB),
        worker_bytes=_floor(worker_bytes, 256 * MB),
        pressure=system.pressure(),
        gpu_percent=system.gpu_percent(),
        disk_free_bytes=disk_free_bytes,
        on_battery=bool(system.is_on_battery()),
    )


def probe_interfaces(system: System, host: str | None) -> tuple[Interface, ...]:
    """The interfaces that the agent listens on. Loopback counts only if there is no other."""
    kinds, stats = system.interface_kinds(), psutil.net_if_stats()
    found = [
        Interface(
            name=name,
            address=item.address,
            prefix=ipaddress.IPv4Network(f"0.0.0.0/{item.netmask or 32}").prefixlen,
            kind="loopback" if item.address.startswith("127.") else kinds.get(name, "other"),
            negotiated_bytes_per_s=(stats[name].speed * 1e6 / 8 or None) if name in stats else None,
        )
        for name, items in psutil.net_if_addrs().items()
        for item in items
        if item.family == socket.AF_INET and (name not in stats or stats[name].isup)
    ]
    if host and host.startswith("127."):
        loopback = (item for item in found if item.kind == "loopback")
        return tuple(item.model_copy(update={"address": host}) for item in loopback)[:1]
    if host:
        return tuple(item for item in found if item.address == host)
    return tuple(item for item in found if item.kind != "loopback") or tuple(found)


def probe_local_network(system: System, interfaces: Sequence[Interface]) -> bool | None:
    """Whether macOS denies Local Network access. Only physical networks need the permission."""
    return system.denies_local_network(_physical_addresses(interfaces))


def probe_firewall(system: System, interfaces: Sequence[Interface]) -> Firewall | None:
    """The firewall does not filter loopback, so an agent that listens only there has none."""
    return system.firewall() if _physical_addresses(interfaces) else None


def versions() -> Versions:
    return Versions(
        thunderloom=__version__, mlx=_installed_version("mlx"), mlx_lm=_installed_version("mlx-lm")
    )


def _device_facts() -> DeviceFacts | None:
    command = python_command("thunderloom.engine.device_facts")
    try:
        done = subprocess.run(command, capture_output=True, timeout=_PROBE_TIMEOUT_S, check=True)
        return DeviceFacts.model_validate_json(done.stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _local_nodes() -> int:
    return int(os.environ.get(LOCAL_NODES_VARIABLE) or 0)


def _machine_id() -> str:
    return hashlib.sha256(f"{socket.gethostname()} {psutil.boot_time()}".encode()).hexdigest()[:12]


def _physical_addresses(interfaces: Sequence[Interface]) -> list[str]:
    return [item.address for item in interfaces if item.kind in ("thunderbolt", "ethernet", "wifi")]


def _installed_version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _floor(value: int, step: int) -> int:
    return value // step * step
