"""This Mac as a node: its settings, and its hardware and load, which are probed regularly."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Literal

from thunderloom.domain.base import Frozen
from thunderloom.domain.node import NodeName, NodeSettings, clean_name
from thunderloom.domain.setup import Argv, SetupSnapshot
from thunderloom.node import hardware
from thunderloom.node.power import PressureMonitor
from thunderloom.node.system import this_system
from thunderloom.protocol.home import Home
from thunderloom.protocol.prefix_folder import PrefixFolder
from thunderloom.protocol.stored import read_stored, stored_as, write_stored

_PERMISSION_POLL_S = 1.0


@stored_as("node.json")
class _Stored(Frozen):
    version: Literal[1] = 1
    name: NodeName | None = None  # None: the computer's own
    settings: NodeSettings = NodeSettings()


class Machine:
    def __init__(self, home: Home, host: str | None, on_change: Callable[[], None]) -> None:
        self._home = home
        self.prefix_folder = PrefixFolder.of(home)
        self._host = host
        self._on_change = on_change
        self.system = this_system()
        self._path = home.path / "node.json"
        self._stored = read_stored(self._path, _Stored) or _Stored()
        self.computer_name = clean_name(self.system.computer_name() or "")
        self.versions = hardware.versions()
        self.hardware = hardware.probe_hardware(self.system)
        self.load = hardware.probe_load(self.system, home.path)
        self.pressure_monitor = PressureMonitor()
        self.pressure_monitor.observe(self.load, time.monotonic())
        self.interfaces = hardware.probe_interfaces(self.system, host)
        self.thunderbolt = self.system.thunderbolt()
        self.local_network_denied = hardware.probe_local_network(self.system, self.interfaces)
        self.firewall = hardware.probe_firewall(self.system, self.interfaces)
        self._wired_limit_mb = self.system.wired_limit_mb()
        self._probing = asyncio.Lock()

    @property
    def name(self) -> str:
        return self._stored.name or self.computer_name

    @property
    def settings(self) -> NodeSettings:
        return self._stored.settings

    @property
    def usable_bytes(self) -> int:
        return hardware.usable_bytes(self.hardware, self.settings)

    def configure(self, settings: NodeSettings, name: str | None = None) -> None:
        stored = _Stored(name=name or self._stored.name, settings=settings)
        if stored != self._stored:
            write_stored(self._path, stored)
            self._stored = stored
            self._on_change()

    async def refresh(self, worker_bytes: int) -> None:
        system = self.system
        self.load = await asyncio.to_thread(
            hardware.probe_load, system, self._home.path, worker_bytes
        )
        self.pressure_monitor.observe(self.load, time.monotonic())
        await self._probe_setup(afresh=False)

    async def watch_local_network(self) -> None:
        """macOS announces no change of the permission. Poll it apart from the slow probes."""
        while True:
            await asyncio.sleep(_PERMISSION_POLL_S)
            is_denied = hardware.probe_local_network(self.system, self.interfaces)
            if is_denied != self.local_network_denied:
                self.local_network_denied = is_denied
                self._on_change()

    async def snapshot(self) -> SetupSnapshot:
        """What the set-up assistant can change, as it is at this moment."""
        await self._probe_setup(afresh=True)
        return SetupSnapshot(thunderbolt=self.thunderbolt, wired_limit_mb=self._wired_limit_mb)

    async def run_as_administrator(self, commands: Sequence[Argv]) -> None:
        await self.system.run_as_administrator(commands)

    async def _probe_setup(self, *, afresh: bool) -> None:
        system, in_thread = self.system, asyncio.to_thread
        async with self._probing:
            self.interfaces = await in_thread(hardware.probe_interfaces, system, self._host)
            self.thunderbolt = await in_thread(system.thunderbolt, afresh=afresh)
            self.local_network_denied = hardware.probe_local_network(system, self.interfaces)
            self.firewall = await in_thread(hardware.probe_firewall, system, self.interfaces)
            limit_mb = await in_thread(system.wired_limit_mb)
            if limit_mb != self._wired_limit_mb:  # only a new process sees the new GPU memory limit
                self.hardware = await in_thread(hardware.probe_hardware, system)
                self._wired_limit_mb = limit_mb
        self._on_change()
