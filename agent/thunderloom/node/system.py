"""Facts that only the operating system's own tools give. A failed probe returns None."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Protocol

import psutil

from thunderloom.domain.node import Firewall, LinkKind, Pressure
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.setup import SOCKETFILTERFW, Argv
from thunderloom.domain.thunderbolt import Thunderbolt
from thunderloom.node.macos import listings, local_network
from thunderloom.node.macos.administrator import run_as_administrator
from thunderloom.node.macos.thunderbolt import ThunderboltProbe
from thunderloom.protocol.bundle import Bundle

CAFFEINATE = "/usr/bin/caffeinate"

_TOOL_S = 20


class System(Protocol):
    def computer_name(self) -> str | None: ...

    def hardware_id(self) -> str | None:
        """An id that is fixed for the computer, and is not copied with its files."""

    def kept_awake(self) -> AbstractContextManager[None]: ...

    def chip(self) -> str | None: ...

    def release(self) -> str: ...

    def pressure(self) -> Pressure | None: ...

    def available_bytes(self) -> int:
        """What a new process can take without compressing or swapping any other."""

    def is_on_battery(self) -> bool | None:
        """None if the computer has no battery of its own."""

    def firewall(self) -> Firewall | None: ...

    def gpu_percent(self) -> int | None: ...

    def interface_kinds(self) -> dict[str, LinkKind]: ...

    def thunderbolt(self, *, afresh: bool = False) -> Thunderbolt | None: ...

    def wired_limit_mb(self) -> int | None: ...

    def denies_local_network(self, addresses: Sequence[str]) -> bool | None: ...

    async def run_as_administrator(self, commands: Sequence[Argv]) -> None: ...


def this_system() -> System:
    return MacOS() if sys.platform == "darwin" else Linux()


def run_tool(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TOOL_S, check=True)
    except (OSError, ValueError, subprocess.SubprocessError):
        return ""
    return done.stdout


class MacOS:
    def __init__(self, run: Callable[..., str] = run_tool) -> None:
        self._run = run
        self._thunderbolt = ThunderboltProbe(run)

    def computer_name(self) -> str | None:
        return self._run("/usr/sbin/scutil", "--get", "ComputerName").strip() or None

    def hardware_id(self) -> str | None:
        registry = self._run("/usr/sbin/ioreg", "-r", "-d", "1", "-c", "IOPlatformExpertDevice")
        match = re.search(r'"IOPlatformUUID"\s*=\s*"([^"]+)"', registry)
        return match[1] if match else None

    @contextmanager
    def kept_awake(self) -> Iterator[None]:
        """Prevent idle sleep, at most while this process lives. Closing the lid still sleeps."""
        with ExitStack() as stack:
            with suppress(OSError):
                command = [CAFFEINATE, "-i", "-w", str(os.getpid())]
                stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
            yield

    def chip(self) -> str | None:
        return self._sysctl("machdep.cpu.brand_string").removeprefix("Apple ") or None

    def release(self) -> str:
        return f"macOS {self._sysctl('kern.osproductversion')}".strip()

    def pressure(self) -> Pressure | None:
        levels: dict[str, Pressure] = {"1": "normal", "2": "warning", "4": "critical"}
        return levels.get(self._sysctl("kern.memorystatus_vm_pressure_level"))

    def available_bytes(self) -> int:
        """psutil counts only free and inactive pages, and so misses the active file cache."""
        memory, used = (
            psutil.virtual_memory(),
            listings.parse_used_bytes(self._run("/usr/bin/vm_stat")),
        )
        return memory.available if used is None else max(0, memory.total - used)

    def is_on_battery(self) -> bool | None:
        return listings.parse_on_battery(self._run("/usr/bin/pmset", "-g", "batt"))

    def firewall(self) -> Firewall | None:
        bundle = Bundle.running()
        program = str(bundle.path) if bundle else psutil.Process().exe()
        match listings.parse_firewall_level(self._run(SOCKETFILTERFW, "--getglobalstate")):
            case 0:
                return Firewall(state="off", program=program)
            case 2:
                return Firewall(state="blocks-all", program=program)
            case 1:
                verdict = self._run(SOCKETFILTERFW, "--getappblocked", program)
                state = listings.parse_firewall_rule(verdict)
                return Firewall(state=state, program=program) if state else None
        return None

    def gpu_percent(self) -> int | None:
        registry = self._run("/usr/sbin/ioreg", "-r", "-d", "1", "-w", "0", "-c", "IOAccelerator")
        match = re.search(r'"Device Utilization %"\s*=\s*(\d+)', registry)
        return int(match[1]) if match else None

    def interface_kinds(self) -> dict[str, LinkKind]:
        listing = self._run("/usr/sbin/networksetup", "-listallhardwareports")
        ports = listings.parse_hardware_ports(listing)
        return {device: _port_kind(port) for device, port in ports.items()}

    def thunderbolt(self, *, afresh: bool = False) -> Thunderbolt | None:
        return self._thunderbolt.read(afresh=afresh)

    def wired_limit_mb(self) -> int | None:
        limit = self._sysctl("iogpu.wired_limit_mb")
        return int(limit) if limit.isdecimal() else None

    def denies_local_network(self, addresses: Sequence[str]) -> bool | None:
        return local_network.is_denied(addresses)

    async def run_as_administrator(self, commands: Sequence[Argv]) -> None:
        await run_as_administrator(commands)

    def _sysctl(self, name: str) -> str:
        return self._run("/usr/sbin/sysctl", "-n", name).strip()


def _port_kind(port: str) -> LinkKind:
    if re.search("Wi-?Fi|WLAN|AirPort", port):  # the name is translated
        return "wifi"
    if "Ethernet" in port or "LAN" in port:  # for "Thunderbolt Ethernet" adapters
        return "ethernet"
    return "thunderbolt" if "Thunderbolt" in port else "other"


class Linux:
    def computer_name(self) -> str | None:
        return platform.node().partition(".")[0] or None

    def hardware_id(self) -> str | None:
        try:
            return Path("/etc/machine-id").read_text().strip() or None
        except OSError:
            return None

    def kept_awake(self) -> AbstractContextManager[None]:
        return nullcontext()

    def chip(self) -> str | None:
        match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return match[1] if match else None

    def release(self) -> str:
        return f"Linux {platform.release().partition('-')[0]}"

    def pressure(self) -> Pressure | None:
        used = psutil.virtual_memory().percent
        return "normal" if used < 90 else "warning" if used < 97 else "critical"

    def available_bytes(self) -> int:
        return psutil.virtual_memory().available

    def is_on_battery(self) -> bool | None:
        """A battery whose state is unknown counts as plugged in."""
        try:
            battery = psutil.sensors_battery()
        except OSError:
            return None
        return None if battery is None else battery.power_plugged is False

    def firewall(self) -> Firewall | None:
        return None

    def gpu_percent(self) -> int | None:
        return None

    def interface_kinds(self) -> dict[str, LinkKind]:
        return {
            card.name: "wifi" if (card / "wireless").exists() else "ethernet"
            for card in Path("/sys/class/net").glob("*")
            if (card / "device").exists()
        }

    def thunderbolt(self, *, afresh: bool = False) -> Thunderbolt | None:
        return None

    def wired_limit_mb(self) -> int | None:
        return None

    def denies_local_network(self, addresses: Sequence[str]) -> bool | None:
        return False

    async def run_as_administrator(self, commands: Sequence[Argv]) -> None:
        raise ThunderloomError.of("input", "This is not a Mac.", "Make the change by hand.")
